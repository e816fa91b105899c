package pipeline

import (
	"context"
	"fmt"

	"troupe/codecs/stored"
)

// The values of RebuildStatus.State.
const (
	RebuildWaiting    = "waiting"
	RebuildBuilding   = "building"
	RebuildTakingOver = "taking_over"
)

// RebuildStatus is the progress of the build that is replacing a pipeline's.
type RebuildStatus struct {
	Build           string `json:"build"`
	State           string `json:"state"`
	To              string `json:"to"`
	ReplacesResults bool   `json:"replaces_results"`
	// WaitingFor is the upstream pipeline whose own rebuild must complete first.
	WaitingFor string `json:"waiting_for,omitempty"`
	// Progress is the share of the retained input that it has committed, from 0 to 1. Lag counts the other offsets.
	Progress float64  `json:"progress"`
	Lag      int64    `json:"lag"`
	Problems []string `json:"problems"`
}

// Describe returns the status of the rebuild of a serving stage, or nil if there is none.
// Next is the summary of the stage that builds beside it, or nil if this node has none.
func (r *Rebuilder) Describe(ctx context.Context, serving *Pipeline, next *Summary) *RebuildStatus {
	state := r.Catalog.GetState()
	entry := state.Get(serving.Plan.Name)
	target := entry.GetTarget()
	isServing := target.GetBegan() == 0 || serving.Generation == target.Generation
	if entry.GetPhase() == stored.Phase_LIVE && isServing {
		return nil
	}
	status := &RebuildStatus{Build: target.Generation, To: target.To, ReplacesResults: target.ReplacesResults, Problems: []string{}}
	failure, hasFailed := r.failures.Load(serving.Plan.Name)
	if hasFailed {
		status.Problems = append(status.Problems, failure.(string))
	}
	switch target.Phase {
	case stored.Phase_WAITING:
		status.State = RebuildWaiting
		status.WaitingFor = findChangingUpstream(state, target.Settings)
	case stored.Phase_BUILDING:
		status.State = RebuildBuilding
		status.WaitingFor = findChangingUpstream(state, target.Settings)
		if next != nil && next.Build == target.Generation {
			status.addSummary(next, target.InputFrom)
		}
		isBlocked, _ := needsApproval(ctx, r.Log, entry) // the pipeline's own problems report an outage
		if isBlocked {
			status.Problems = append(status.Problems, fmt.Sprintf("the old version has written results to %s since the reload; "+
				"to replace them, run `troupe reload --replace`", target.To))
		}
	default:
		status.State, status.Progress = RebuildTakingOver, 1
	}
	return status
}

func (s *RebuildStatus) addSummary(next *Summary, inputFrom []int64) {
	s.Problems = append(s.Problems, next.Problems...)
	total := countOffsets(inputFrom, next.ends)
	s.Lag = total
	if next.Complete && len(next.ends) > 0 {
		s.Lag, s.Progress = min(next.Lag, total), 1
	}
	if next.Complete && next.Lag == 0 && next.Watermark == nil && !next.hasWrittenDueWindows() {
		s.Problems = append(s.Problems, "the new build has written no window yet, since a partition with no events holds its watermark until it is `idle`")
	}
	if total > 0 {
		s.Progress = 1 - float64(s.Lag)/float64(total)
	}
}

// String returns the status as one line.
func (s *RebuildStatus) String() string {
	switch {
	case s.WaitingFor != "":
		return "waiting for " + s.WaitingFor
	case s.State == RebuildBuilding && (s.Progress > 0 || s.Lag > 0): // both are 0 until its stage has started
		return fmt.Sprintf("building: %d%%, %d records behind", int(100*s.Progress), s.Lag)
	case s.State == RebuildTakingOver:
		return "taking over"
	}
	return s.State
}

package pipeline

import (
	"context"
	"fmt"
	"slices"

	"troupe/cluster/catalog"
	"troupe/codecs/stored"
	"troupe/codecs/wire"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// This file turns an operator's requests into changes of the catalog. A Rebuilder carries those out.

// ProposeSettings stores the settings of p if they need no rebuild, that is, if the target build has its definition.
// It reports whether that is so.
func ProposeSettings(transaction *catalog.Transaction, p *plan.Plan) bool {
	entry := transaction.Get(p.Name)
	if entry.GetTarget().GetDefinition() != p.Definition {
		return false
	}
	transaction.Put(p.Name, entry.WithEdit(func(build *stored.Pipeline) {
		if build.Definition == p.Definition {
			build.Settings = p.Encode()
		}
	}))
	return true
}

// ProposeDefinition makes p the target of a pipeline whose settings are in the catalog. It supersedes any rebuild
// of another definition. Unless replace is true, it refuses a result topic that has records.
func ProposeDefinition(ctx context.Context, l log.Log, transaction *catalog.Transaction, p *plan.Plan, replace bool) error {
	entry := transaction.Get(p.Name)
	replace = replace && findLastWriter(transaction.State, p.To) == p.Name
	if ProposeSettings(transaction, p) {
		if replace && entry.Next != nil && !entry.IsTakingOver() {
			transaction.Put(p.Name, transaction.Get(p.Name).WithTargetEdit(func(next *stored.Pipeline) { next.ReplacesResults = true }))
		}
		return nil
	}
	err := checkNotTakingOver(p.Name, entry)
	if err != nil {
		return err
	}
	if entry.Build.Definition == p.Definition { // back to the active build
		transaction.Put(p.Name, entry.WithNext(nil))
		ProposeSettings(transaction, p)
		if getUpstream(transaction.State, p.Encode()).wasReset {
			putReset(transaction, p.Name, true)
		}
		return nil
	}
	// The active build of a roll-up whose input has been replaced is to lose its results already.
	replace = replace || (entry.Next != nil && p.To == entry.Build.To && getUpstream(transaction.State, entry.Build.Settings).wasReset)
	if !replace {
		err = checkNoResults(ctx, l, transaction.State, p)
	}
	if err != nil {
		return err
	}
	transaction.Put(p.Name, entry.WithNext(catalog.NewRebuild(entry.Build, p.Definition, p.Encode(), replace)))
	return nil
}

// ProposeReset has a pipeline computed again from its retained input, to replace its results.
// A rebuild that is under way starts again.
func ProposeReset(transaction *catalog.Transaction, name string) error {
	entry := transaction.Get(name)
	if entry.Build.GetSettings() == nil {
		return wire.Errorf(wire.Conflict, "the catalog has no definition of %s yet; it gets one once an upgraded node runs the pipeline", name)
	}
	err := checkNotTakingOver(name, entry)
	if err == nil {
		putReset(transaction, name, true)
	}
	return err
}

// putReset gives the entry a new rebuild of its target definition. Replace lets it delete the active build's results.
func putReset(transaction *catalog.Transaction, name string, replace bool) {
	entry := transaction.Get(name)
	target := entry.GetTarget()
	replace = entry.Next.GetReplacesResults() || (replace && target.To == entry.Build.To)
	transaction.Put(name, entry.WithNext(catalog.NewRebuild(entry.Build, target.Definition, target.Settings, replace)))
}

// ProposeCancel ends a pipeline's rebuild, and those of its roll-ups that wait for it. It returns their names.
func ProposeCancel(transaction *catalog.Transaction, name string) (cancelled []string, err error) {
	entry := transaction.Get(name)
	err = checkNotTakingOver(name, entry)
	if err != nil {
		return nil, err
	} else if entry.Next == nil {
		return nil, wire.Errorf(wire.Conflict, "pipeline %s is not being rebuilt", name)
	}
	u := getUpstream(transaction.State, entry.Build.Settings)
	if u.wasReset {
		return nil, wire.Errorf(wire.Conflict, "the active build of %s cannot go on, since the results of %s that it has counted were replaced", name, u.name)
	}
	cancelled = []string{name}
	for _, rollUp := range listRollUps(transaction.State, entry.Next.To, true) {
		other := transaction.Get(rollUp)
		if other.GetPhase() == stored.Phase_WAITING && !getUpstream(transaction.State, other.Build.Settings).wasReset {
			cancelled = append(cancelled, rollUp)
		}
	}
	for _, each := range cancelled {
		transaction.Put(each, transaction.Get(each).WithNext(nil))
	}
	return cancelled, nil
}

// ListAffected returns name and then its roll-ups at every level: the pipelines that a takeover of name rebuilds.
func ListAffected(state *catalog.State, name string) []string {
	return slices.Insert(listRollUps(state, state.Get(name).GetTarget().GetTo(), true), 0, name)
}

func checkNotTakingOver(name string, entry catalog.Entry) error {
	if entry.IsTakingOver() {
		return wire.Errorf(wire.Conflict, "a new build of pipeline %s is taking over; try again once it has", name)
	}
	return nil
}

func checkNoResults(ctx context.Context, l log.Log, state *catalog.State, p *plan.Plan) error {
	found, err := hasRecords(ctx, l, p.To)
	if err != nil || !found {
		return err
	} else if findLastWriter(state, p.To) != p.Name {
		return fmt.Errorf("pipeline %s would write to %s, which has other records; set `to:` to a new topic", p.Name, p.To)
	}
	return fmt.Errorf("pipeline %s has changed, and %s has the results of an earlier definition. "+
		"To keep them, set `to:` to a new topic. To replace them, and those of its roll-ups, run `troupe reload --replace`. "+
		"Either way the old version serves until the new one has been computed from the retained input", p.Name, p.To)
}

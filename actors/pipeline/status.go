package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"troupe/actors/shard"
	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/executor"
	"troupe/engine/operator"
	"troupe/engine/plan"
)

// Owned is a partition that a node works on.
type Owned struct {
	Node      string `json:"node"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Window    bool   `json:"window"`
	// Generation is that of the stage's Config.
	Generation string `json:"generation,omitempty"`
	// Status is nil for a source, and for a shard that is still restoring.
	Status *shard.Status `json:"status,omitempty"`
	// Restoring tells how far a shard has come.
	Restoring string `json:"restoring,omitempty"`
	Failure   string `json:"failure,omitempty"`
}

// Local lists the partitions that this node works on.
func (p *Pipeline) Local() []Owned {
	p.mu.Lock()
	defer p.mu.Unlock()
	var list []Owned
	for lease, o := range p.owned {
		entry := Owned{Node: p.Transport.Node(), Topic: lease.Topic(), Partition: lease.Partition(), Window: o.window, Status: o.status, Restoring: o.ref.Note()}
		entry.Generation = p.Generation
		if err := o.ref.Failure(); errors.Is(err, executor.ErrInputLost) {
			entry.Failure = fmt.Sprintf("%v. To go on with what is left, run `troupe reset %s`", err, p.Plan.Name)
		} else if err != nil {
			entry.Failure = err.Error()
		}
		list = append(list, entry)
	}
	return list
}

// Ready returns why the pipeline cannot serve, or nil. A node that is alone must have every shard;
// in a cluster, it serves clients while shards move.
func (p *Pipeline) Ready(alone bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.hasJoined.Load() || p.pollErr != nil {
		return cmp.Or(p.pollErr, p.ref.Failure(), errors.New("it is starting"))
	}
	restored, windows := 0, int(p.build.Shards)
	for _, o := range p.owned {
		if o.status != nil {
			restored++
		}
	}
	if alone && restored < windows {
		return fmt.Errorf("%d of %d shards are restored", restored, windows)
	}
	return nil
}

// Joined reports whether the log knows which input the pipeline has read.
func (p *Pipeline) Joined() bool { return p.hasJoined.Load() }

// Summary is a pipeline's accounting, from its shards' last commits.
type Summary struct {
	Name string `json:"name"`
	// Kind is "pipeline", or that of a keyed stage.
	Kind       string           `json:"kind"`
	Key        []string         `json:"key"`
	Aggregates []string         `json:"aggregates"`
	From       string           `json:"from"`
	To         string           `json:"to"`
	Read       int64            `json:"read"`
	Counted    int64            `json:"counted"`
	Filtered   int64            `json:"filtered"`
	SetAside   map[string]int64 `json:"set_aside"`
	Written    int64            `json:"written"`
	// Lag counts the input's offsets that are not yet in these numbers.
	Lag int64 `json:"lag"`
	// DelayMS is from an event's own time until the slowest shard has it.
	DelayMS   int64      `json:"delay_ms"`
	Watermark *time.Time `json:"watermark"`
	// WrittenTo is the time up to which every window is written.
	WrittenTo *time.Time     `json:"written_to"`
	HeldBy    *Partition     `json:"held_by"`
	WholeFrom *time.Time     `json:"whole_from,omitempty"`
	Lateness  []LatenessBin  `json:"lateness"`
	State     operator.Usage `json:"state"`
	// Complete is false while a shard's numbers are missing.
	Complete bool     `json:"complete"`
	Problems []string `json:"problems"`
	// InputProblems are those of Problems that are about the records, and do not make results stale.
	InputProblems []string `json:"input_problems"`
	// Verifying is the progress of a verification that is running on the node that answers.
	Verifying *string `json:"verifying,omitempty"`
	Shards    []Shard `json:"-"`
	// Build is the generation that these numbers are of, and Rebuild the one that is to replace it.
	Build   string         `json:"build"`
	Rebuild *RebuildStatus `json:"rebuild,omitempty"`
	// StaleFile means that the file of the node that answers has another version of the pipeline than the catalog.
	StaleFile bool `json:"stale_file,omitempty"`

	isStaged    bool    // some results may not be in the result topic yet
	ends        []int64 // of the input partitions
	checkpoints []*stored.CheckpointMetadata
	nextOffsets []int64 // by input partition: what every shard has had
	writtenTo   int64
	cleanupTime int64
}

// Final returns the time up to which every window has its last revision.
func (s *Summary) Final() int64 {
	if !s.Complete || s.isStaged {
		return eventtime.Never
	}
	return min(s.writtenTo, s.cleanupTime)
}

// Partition names one of a topic's partitions.
type Partition struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Node      string `json:"node,omitempty"`
}

// LatenessBin counts events by how far they were behind the pipeline's clock. The last has no bound.
type LatenessBin struct {
	UpTo   *float64 `json:"up_to_seconds"`
	Events int64    `json:"events"`
}

// Shard is where a partition is worked on.
type Shard struct {
	Pipeline string `json:"pipeline"`
	// Stage is "source" or "window".
	Stage string `json:"stage"`
	Partition
	// Lag counts the input's offsets that a source's partition, or a shard, is behind by.
	Lag int64 `json:"lag"`
}

// Summarize adds up what the nodes report. It ignores the partitions of the pipeline's other builds.
func (p *Pipeline) Summarize(partitions []Owned) *Summary {
	partitions = slices.DeleteFunc(slices.Clone(partitions), func(o Owned) bool { return o.Generation != p.Generation })
	p.refresh()
	p.mu.Lock()
	build, ends, failure := p.build, p.ends.Offsets, cmp.Or(p.pollErr, p.ref.Failure(), p.describeReplacedInput(p.replacedUpstream))
	p.mu.Unlock()
	s := newSummary(p.Plan, ends)
	s.Build, s.ends = cmp.Or(p.Generation, build.GetGeneration()), ends
	s.isStaged = build.GetPhase() != stored.Phase_LIVE
	if s.Kind = p.kind(); failure != nil {
		s.Problems = append(s.Problems, failure.Error())
	}
	if build != nil {
		s.WholeFrom = asTime(build.WholeFrom)
	}
	shards := make([]*shard.Status, build.GetShards())
	for _, o := range partitions {
		if problem := cmp.Or(o.Failure, o.Restoring); problem != "" {
			s.Problems = append(s.Problems, fmt.Sprintf("%s partition %d on %s: %s", o.Topic, o.Partition, o.Node, problem))
		}
		if n := int(o.Partition); o.Status != nil && n < len(shards) && (shards[n] == nil || o.Status.Generation > shards[n].Generation) {
			shards[n] = o.Status
		}
	}
	s.Complete = build != nil && !slices.Contains(shards, nil)
	watermark := eventtime.Forever
	for n, status := range shards {
		if status == nil {
			s.Problems = append(s.Problems, fmt.Sprintf("window shard %d is not running on any node that answered", n))
			continue
		}
		s.add(status)
		if status.Metadata.Watermark < watermark {
			if watermark, s.HeldBy = status.Metadata.Watermark, nil; status.HeldBy >= 0 {
				s.HeldBy = &Partition{Topic: p.Plan.From, Partition: status.HeldBy}
			}
		}
	}
	s.Watermark, s.WrittenTo = asTime(watermark), asTime(s.writtenTo)
	for partition, end := range ends {
		s.Lag += max(end-s.nextOffsets[partition], 0)
	}
	s.place(partitions, ends)
	s.InputProblems = append([]string{}, p.describeInputProblems(build, s.checkpoints)...)
	s.Problems = append(s.Problems, s.InputProblems...)
	s.Verifying = p.verifyProgress.Load()
	slices.Sort(s.Problems)
	return s
}

// describeInputProblems names the input that the results do not reflect as its sender would expect.
func (p *Pipeline) describeInputProblems(build *stored.Pipeline, checkpoints []*stored.CheckpointMetadata) []string {
	since := time.Now().Add(-plan.ProblemLifetime).UnixNano()
	problems := append(p.Plan.DescribeRejects(since, checkpoints...), p.Plan.DescribeMissingFields(checkpoints...)...)
	if build != nil && build.WholeFrom > eventtime.Never && build.Made > since && p.Plan.IgnoresWholeFrom() && !p.Plan.Polled {
		problems = append(problems, fmt.Sprintf("retention had deleted part of %s before the pipeline started, so windows before %s "+
			"may lack rows; send every row again, as a new snapshot does", p.Plan.From, asTime(build.WholeFrom).Format(time.RFC3339)))
	}
	return problems
}

func (s *Summary) place(partitions []Owned, ends []int64) {
	for _, o := range partitions {
		shard := Shard{Pipeline: s.Name, Stage: "source", Partition: Partition{o.Topic, int(o.Partition), o.Node}}
		for p, end := range ends {
			if o.Window && o.Status != nil {
				shard.Lag += max(end-getNextOffset(o.Status, p), 0)
			} else if !o.Window && p == int(o.Partition) {
				shard.Lag = max(end-s.nextOffsets[p], 0)
			}
		}
		if o.Window {
			shard.Stage = "window"
		} else if s.HeldBy != nil && s.HeldBy.Partition == int(o.Partition) {
			s.HeldBy.Node = o.Node
		}
		s.Shards = append(s.Shards, shard)
	}
	slices.SortFunc(s.Shards, func(a, b Shard) int {
		return cmp.Or(cmp.Compare(a.Stage, b.Stage), cmp.Compare(a.Partition.Partition, b.Partition.Partition))
	})
}

func getNextOffset(status *shard.Status, partition int) int64 {
	if partition < len(status.Metadata.Sources) {
		return status.Metadata.Sources[partition].NextOffset
	}
	return 0
}

func newSummary(plan *plan.Plan, ends []int64) *Summary {
	s := &Summary{
		Name: plan.Name, From: plan.From, To: plan.To, Key: append([]string{}, plan.Key...), Aggregates: []string{}, SetAside: map[string]int64{}, Problems: []string{},
		nextOffsets: slices.Repeat([]int64{eventtime.Forever}, len(ends)), writtenTo: eventtime.Forever, cleanupTime: eventtime.Forever,
	}
	for _, a := range plan.Aggregates {
		s.Aggregates = append(s.Aggregates, a.Name)
	}
	for _, reason := range stored.Reason_name {
		s.SetAside[reason] = 0
	}
	for _, bound := range executor.LatenessBounds {
		s.Lateness = append(s.Lateness, LatenessBin{UpTo: new(bound.Seconds())})
	}
	s.Lateness = append(s.Lateness, LatenessBin{})
	return s
}

func (s *Summary) add(status *shard.Status) {
	counts := status.Metadata.Counts
	s.checkpoints = append(s.checkpoints, status.Metadata)
	s.Read, s.Counted, s.Filtered, s.Written = s.Read+counts.Read, s.Counted+counts.Counted, s.Filtered+counts.Filtered, s.Written+counts.Written
	for reason, n := range counts.SetAside {
		s.SetAside[stored.Reason(reason).String()] += n
	}
	for bin, n := range counts.Lateness {
		s.Lateness[bin].Events += n
	}
	for partition := range s.nextOffsets {
		s.nextOffsets[partition] = min(s.nextOffsets[partition], getNextOffset(status, partition))
	}
	s.writtenTo, s.cleanupTime = min(s.writtenTo, status.WrittenTo), min(s.cleanupTime, status.Metadata.CleanupTime)
	s.DelayMS = max(s.DelayMS, status.Delay.Milliseconds())
	s.State.Buckets += status.Usage.Buckets
	s.State.Keys += status.Usage.Keys
	s.State.Bytes += status.Usage.Bytes
	s.State.DiskBytes += status.Usage.DiskBytes
	s.State.Spilled += status.Usage.Spilled
}

func asTime(nanos int64) *time.Time {
	if nanos <= eventtime.Never || nanos >= eventtime.Forever {
		return nil
	}
	return new(time.Unix(0, nanos).UTC())
}

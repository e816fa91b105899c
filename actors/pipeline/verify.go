package pipeline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"troupe/codecs/stored"
	"troupe/codecs/wire"
	"troupe/engine/exchange"
	"troupe/engine/replay"
	"troupe/engine/state"
	"troupe/storage/log"
	"troupe/storage/statedb"
)

// Verify computes the retained windows again in one batch, and compares them with what was written.
//
// It works under load. The summary, taken first, says which input the results must reflect. Input
// that came after it may or may not be in the results, so the windows that it touches are skipped.
func (p *Pipeline) Verify(ctx context.Context, s *Summary) (report replay.Report, err error) {
	if p.Function != nil {
		return report, wire.Errorf(wire.BadRequest, "%s has no windows", p.Plan.Name)
	} else if !s.Complete || len(s.nextOffsets) == 0 {
		return report, errors.New("not all of the pipeline's shards are running")
	}
	p.mu.Lock()
	v := &verification{Pipeline: p, build: p.build, nextOffsets: s.nextOffsets}
	p.mu.Unlock()
	config := replay.VerifierConfig{Plan: p.Plan, To: s.writtenTo, Progress: v.setProgress}
	if config.From, err = p.verifiableFrom(ctx, v.build); err != nil {
		return report, err
	}
	if config.SpillDir, err = os.MkdirTemp(p.SpillDir, ""); err != nil {
		return report, err
	}
	defer os.RemoveAll(config.SpillDir)
	var disks []*statedb.Disk
	config.NewDisk = func() state.Disk {
		disks = append(disks, p.StateDB.NewDisk())
		return disks[len(disks)-1]
	}
	defer func() {
		for _, disk := range disks {
			disk.Close()
		}
	}()
	defer p.verifyProgress.Store(nil)
	report, err = v.run(ctx, config)
	report.Problems = slices.Concat([]string{}, p.Plan.DescribeRejects(0, s.checkpoints...), p.Plan.DescribeMissingFields(s.checkpoints...))
	return report, err
}

type verification struct {
	*Pipeline
	build       *stored.Pipeline
	nextOffsets []int64 // by input partition: what the results must reflect
	step        string
}

func (v *verification) setProgress(share float64) {
	v.verifyProgress.Store(new(fmt.Sprintf("%s: %.0f%%", v.step, 100*share)))
}

func (v *verification) run(ctx context.Context, config replay.VerifierConfig) (report replay.Report, err error) {
	resultStarts, resultEnds, err := log.Bounds(ctx, v.Log, v.Plan.To)
	if err != nil {
		return report, err
	}
	// After the ends of the results, so that these cover all the input that those reflect.
	starts, ends, err := log.Bounds(ctx, v.Log, v.Plan.From)
	if err != nil {
		return report, err
	}
	if config.Exclude, err = v.loadSetAside(ctx, v.build); err != nil {
		return report, err
	}
	config.RecordCount = max(countOffsets(resultStarts, resultEnds), countOffsets(starts, ends))
	verifier := replay.NewVerifier(config)
	addInput := func(partition int32, r *log.Record) error {
		verifier.Input(partition, r.Offset, r.Arrival, r.Entry, r.Sender)
		return nil
	}
	v.step = "reading the results"
	err = v.scan(ctx, v.Plan.To, resultStarts, resultEnds, func(partition int32, r *log.Record) error {
		return verifier.Written(partition, r.Offset, r.Value)
	})
	if err != nil {
		return report, err
	}
	v.step = "reading the input"
	nextOffsets := slices.Clone(starts)
	for partition := range nextOffsets {
		nextOffsets[partition] = max(starts[partition], offsetIn(v.nextOffsets, int32(partition)))
	}
	if err := v.scan(ctx, v.Plan.From, starts, nextOffsets, addInput); err != nil {
		return report, err
	}
	v.step = "computing the windows"
	if err := verifier.Recompute(ctx); err != nil {
		return report, err
	}
	v.step = "reading the newest input"
	if err := v.scan(ctx, v.Plan.From, nextOffsets, ends, addInput); err != nil {
		return report, err
	}
	v.step = "comparing"
	return verifier.Finish(ctx)
}

func countOffsets(starts, ends []int64) (count int64) {
	for partition, end := range ends {
		count += max(end-offsetIn(starts, int32(partition)), 0)
	}
	return count
}

// scan visits the records in [starts, ends) of each partition in turn, and reports its progress.
func (v *verification) scan(ctx context.Context, topic string, starts, ends []int64, visit func(int32, *log.Record) error) error {
	const progressInterval = 10_000
	total, visited := countOffsets(starts, ends), 0
	for partition := range int32(len(ends)) {
		err := log.ScanKept(ctx, v.Log, topic, partition, offsetIn(starts, partition), ends[partition], func(r *log.Record) error {
			if visited%progressInterval == 0 {
				v.setProgress(float64(visited) / float64(total))
			}
			visited++
			return visit(partition, r)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// loadSetAside returns a test for the events whose outcome depended on when they were read, which a replay cannot repeat.
func (p *Pipeline) loadSetAside(ctx context.Context, build *stored.Pipeline) (func(exchange.Position) bool, error) {
	var positions []exchange.Position
	err := log.ScanAll(ctx, p.Log, p.Plan.Rejects(), func(partition int32, r *log.Record) error {
		var reject exchange.Reject
		if r.Offset >= offsetIn(build.RejectsFrom, partition) && json.Unmarshal(r.Value, &reject) == nil && reject.Reason != stored.Reason_malformed.String() {
			positions = append(positions, exchange.Position{Partition: reject.Partition, Element: reject.Element, Offset: reject.Offset})
		}
		return nil
	})
	compare := func(a, b exchange.Position) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Element, b.Element))
	}
	slices.SortFunc(positions, compare)
	return func(position exchange.Position) bool {
		_, found := slices.BinarySearchFunc(positions, position, compare)
		return found
	}, err
}

// verifiableFrom returns the event time from which the input, the results and the rejects are all retained.
func (p *Pipeline) verifiableFrom(ctx context.Context, build *stored.Pipeline) (int64, error) {
	input, err := p.Log.Ensure(ctx, log.Topic{Name: p.Plan.From})
	if err != nil {
		return 0, err
	}
	from, err := wholeFrom(ctx, p.Log, p.Plan, input)
	if err != nil {
		return 0, err
	}
	trimmed := map[string][]int64{p.Plan.To: build.ResultsFrom, p.Plan.Rejects(): build.RejectsFrom}
	if p.Plan.Window.DefaultKeep { // history counts in any order, so what is left says nothing of what was deleted
		u, err := findUpstream(ctx, p.Log, p.Plan)
		if err != nil {
			return 0, err
		}
		trimmed[p.Plan.From] = u.build.GetResultsFrom()
	}
	for topic, first := range trimmed {
		output, err := p.Log.Ensure(ctx, log.Topic{Name: topic})
		if err != nil {
			return 0, err
		}
		err = eachTrimmed(ctx, p.Log, output, first, func(deletedBefore int64, _ []log.Record) {
			from = max(from, deletedBefore+int64(p.Plan.Window.Future))
		})
		if err != nil {
			return 0, err
		}
	}
	return max(from, build.WholeFrom), nil
}

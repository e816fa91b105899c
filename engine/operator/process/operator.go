package process

import (
	"bytes"
	"errors"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/accumulator"
	"troupe/engine/exchange"
	"troupe/engine/operator"
)

const (
	// A commit starts early at this many changed keys, and takes no more timers at this many records.
	maxDirtyKeys, maxOutputRecords = 50_000, 5000
	// A shard that was last known to run this long ago has been away.
	outageThreshold = 30 * time.Second
	// A commit starts early at this many bytes of held events.
	maxUnsavedHeldBytes = 2 << 20
)

// ErrLate marks the error of a State for an event that came too late, and is not malformed.
var ErrLate = errors.New("it is older than its key's newest record")

// Operator implements operator.View and operator.Observer.
type Operator struct {
	operator.Context
	function *KeyedProcessFunction
	keys     keyCache
	merger   *merger
	turn     Turn
	dirty    []*entry
	// flushed waits for its commit, and showing has its rows if the view does too.
	flushed []*entry
	showing [][]byte
	watches []*watch
	running time.Time // when it was last known to be
	out     operator.Collector
}

// New restores the operator.
func New(context operator.Context, function *KeyedProcessFunction, now time.Time) *Operator {
	o := &Operator{Context: context, function: function, merger: openMerger(context.State)}
	o.keys.open(o.State, function)
	if o.keys.count() > 0 || !o.merger.isEmpty() {
		o.running = time.Unix(0, o.Metadata.Made)
	}
	o.runAt(now)
	return o
}

// runAt starts the grace if the shard, or its log, has been away.
func (o *Operator) runAt(now time.Time) {
	if now.IsZero() {
		return
	} else if !o.running.IsZero() && now.Sub(o.running) > outageThreshold && o.function.Grace > 0 {
		o.turn.NotBefore = now.Add(o.function.Grace).UnixNano()
	}
	o.running, o.turn.Now = now, now.UnixNano()
}

// ProcessBatch implements operator.Operator.
func (o *Operator) ProcessBatch(batch *exchange.Batch, progress operator.Progress, out operator.Collector) error {
	o.runAt(progress.Now)
	o.out = out
	var event accumulator.Event
	for i := range batch.Rows {
		key := batch.Read(i, &event)
		if !o.merger.isEmpty() || o.mustMerge(progress) {
			o.merger.add(key, &event)
		} else {
			o.account(event.Origin, o.take(key, &event))
		}
	}
	return nil
}

// ObserveProgress releases held events. It comes several times a second for as long as the log answers.
func (o *Operator) ObserveProgress(progress operator.Progress, out operator.Collector) {
	if !progress.IsReplay {
		o.runAt(progress.Now)
	}
	if o.out = out; o.merger.isEmpty() {
		return
	}
	released := o.merger.advance(progress.CaughtUpAt, progress.Now, o.takeHeld)
	if progress.IsFinished || ((released || o.function.Partitioning == Together) && !o.mustMerge(progress)) {
		o.merger.drain(o.takeHeld)
	}
}

// mustMerge reports whether an earlier event of some key may be unread in another partition.
func (o *Operator) mustMerge(progress operator.Progress) bool {
	switch o.function.Partitioning {
	case Scattered:
		return true
	case MaybeScattered:
		return o.Metadata.ForeignKeys || progress.IsBacklogged
	}
	return false
}

func (o *Operator) takeHeld(held *stored.HeldEvent) {
	err := o.take(held.Key, &accumulator.Event{Time: held.Time, Origin: held.Origin, Inputs: held.Inputs, Texts: held.Texts})
	if held.Uncounted {
		o.account(held.Origin, err)
	}
}

// account counts the event with this origin or, if err is not nil, rejects it.
func (o *Operator) account(origin int64, err error) {
	if err == nil {
		o.out.Account(1, 0)
		return
	}
	partition, offset := accumulator.SplitOrigin(origin)
	reject := &stored.Reject{Offset: offset, Detail: err.Error()}
	if errors.Is(err, ErrLate) {
		reject.Reason = stored.Reason_late
	}
	o.out.Reject(partition, reject)
}

func (o *Operator) take(key []byte, event *accumulator.Event) error {
	e, err := o.keys.load(key)
	if err != nil {
		return err
	}
	partition, _ := accumulator.SplitOrigin(event.Origin)
	if e.partition != 0 && e.partition != partition+1 && o.function.Partitioning == MaybeScattered {
		o.Metadata.ForeignKeys = true
	}
	o.turn.Key, o.turn.Due, e.partition = key, e.due, partition+1
	err = e.state.Event(&o.turn, event)
	o.touch(e)
	return err
}

func (o *Operator) touch(e *entry) {
	o.keys.timers.set(e, o.turn.Due)
	if !e.isDirty {
		e.isDirty, o.dirty = true, append(o.dirty, e)
	}
	if !o.function.ShowCommitted {
		o.note(e)
	}
}

func (o *Operator) isInGrace(limit int64) bool {
	return o.turn.NotBefore != 0 && limit < o.turn.NotBefore
}

// GetCommitPriority implements operator.Operator.
func (o *Operator) GetCommitPriority(progress operator.Progress) operator.CommitPriority {
	if len(o.turn.output) > 0 || o.hasManyDirty() || o.merger.unsavedBytes > maxUnsavedHeldBytes {
		return operator.Urgent
	}
	// The next owner must see that the shard was running.
	needsHeartbeat := o.function.Grace > 0 && o.keys.hasTimers() && progress.Now.Sub(time.Unix(0, o.Metadata.Made)) > outageThreshold/3
	if needsHeartbeat || len(o.dirty) > 0 || o.merger.isDirty() || (!o.isInGrace(progress.FireTime) && o.keys.mayBeDue(progress.FireTime)) {
		return operator.Pending
	}
	return operator.NotNeeded
}

// hasManyDirty also bounds memory, since a key cannot be evicted until it is committed.
func (o *Operator) hasManyDirty() bool {
	return len(o.dirty) > min(maxDirtyKeys, o.State.MemoryLimit()/(4*entryOverhead))
}

// AdvanceTime fires the timers that are due.
func (o *Operator) AdvanceTime(progress operator.Progress, out operator.Collector) (more bool) {
	isLogDown := !progress.IsReplay && !o.running.IsZero() && progress.Now.Sub(o.running) > outageThreshold // so the clock says nothing
	if !isLogDown && !o.isInGrace(progress.FireTime) {
		more = o.fireTimers(progress.FireTime)
	}
	out.Write(o.turn.output...)
	o.turn.output = nil
	return more
}

func (o *Operator) fireTimers(limit int64) (more bool) {
	for count := 0; ; count++ {
		e := o.keys.findDue(limit)
		if e == nil || len(o.turn.output) >= maxOutputRecords || count == maxDirtyKeys || (count > 0 && o.hasManyDirty()) {
			return e != nil
		}
		o.turn.Key, o.turn.Due = []byte(e.key), e.due
		fired := e.due
		e.state.Timer(&o.turn)
		if o.turn.Due <= fired {
			o.turn.Due = 0
		}
		o.touch(e)
	}
}

// Checkpoint implements operator.Operator.
func (o *Operator) Checkpoint() {
	for _, e := range o.dirty {
		o.keys.save(e)
		e.isDirty, e.isCommitting = false, true
		if o.function.ShowCommitted {
			o.showing = append(o.showing, e.state.Row([]byte(e.key)))
		}
	}
	o.merger.save()
	o.flushed, o.dirty = append(o.flushed, o.dirty...), nil
}

// NotifyCommitted shows what the last commit has stored, and forgets the keys that have nothing left.
func (o *Operator) NotifyCommitted() {
	for i, e := range o.flushed {
		if o.showing != nil && !bytes.Equal(e.shown, o.showing[i]) {
			e.shown = o.showing[i]
			o.note(e)
		}
		e.isCommitting = false
		if e.size == 0 && !e.isDirty {
			o.keys.remove(e)
		}
	}
	o.flushed, o.showing = nil, nil
	o.State.Evict()
}

// GetUsage implements operator.View.
func (o *Operator) GetUsage() operator.Usage { return operator.Usage{Keys: o.keys.count()} }

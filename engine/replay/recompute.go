package replay

import (
	"bytes"
	"cmp"

	"troupe/codecs/stored"
	"troupe/engine/exchange"
	"troupe/engine/plan"
	"troupe/engine/rowkey"
	"troupe/engine/spill"
	"troupe/engine/state"
)

// recomputation is a Replay in bounded memory. It routes the input to partitions on disk, as if to that many shards,
// and then computes one at a time. An upsert has one partition, since a row may change its key.
type recomputation struct {
	plan    *plan.Plan
	config  *VerifierConfig
	upserts *Replay
	routers map[int32]*exchange.Router
	batches *spill.Partitions
	encoded []byte
	err     error
}

func newRecomputation(config *VerifierConfig, partitionCount int) *recomputation {
	r := &recomputation{plan: config.Plan, config: config}
	if r.plan.Upserts() {
		r.upserts = r.newReplay()
	} else {
		r.routers, r.batches = map[int32]*exchange.Router{}, spill.NewPartitions(config.SpillDir, partitionCount)
	}
	return r
}

func (r *recomputation) newReplay() *Replay {
	resources := state.Options{Memory: func() int { return verifierStateBytes }, Disk: r.config.NewDisk()}
	return New(r.plan, Options{State: resources, WholeFrom: r.config.From, Exclude: r.config.Exclude})
}

func (r *recomputation) add(partition int32, offset, arrival int64, record stored.Entry, sender []byte) {
	const batchBytes = 1 << 20
	if r.upserts != nil {
		r.upserts.Add(partition, offset, arrival, record, sender)
		return
	}
	router := r.routers[partition]
	if router == nil {
		r.drain() // the input comes one partition after another, so the last one's router is done
		router = exchange.NewRouter(r.plan, r.batches.Count(), partition, 0, true)
		router.Exclude = r.config.Exclude
		router.SpreadsWindows = r.plan.Window.Gap == 0 && r.plan.Grid.Size == r.plan.Grid.Every
		r.routers = map[int32]*exchange.Router{partition: router}
	}
	router.Route(offset, arrival, record, sender)
	if router.Bytes() > batchBytes {
		r.drain()
	}
}

func (r *recomputation) drain() {
	for _, router := range r.routers {
		router.Drain(false, func(shard int, b *stored.Batch) {
			r.encoded = stored.Append(r.encoded[:0], b)
			r.err = cmp.Or(r.err, r.batches.Add(shard, r.encoded))
		})
	}
}

// finish gives each row to emit, and tells progress which share of them it has given.
func (r *recomputation) finish(emit func(row []byte) error, progress func(share float64)) error {
	emitEntry := func(row stored.Entry) error { return emit(row.Value) }
	if r.upserts != nil {
		_, err := r.upserts.Finish(emitEntry)
		return err
	}
	r.drain()
	for partition := 0; partition < r.batches.Count() && r.err == nil; partition++ {
		progress(float64(partition) / float64(r.batches.Count()))
		replay := r.newReplay()
		r.err = r.batches.Drain(partition, func(encoded []byte) error {
			b, err := stored.DecodeBatch(encoded)
			if err == nil {
				replay.apply(b)
			}
			return err
		})
		if r.err == nil {
			_, r.err = replay.Finish(emitEntry)
		}
	}
	return r.err
}

// watchChanges tells touched of the first window of each cell that an upsert's further records change,
// in the version before them too.
func (r *recomputation) watchChanges(touched func(rowID)) {
	r.upserts.getNormalize().OnChange = func(key []byte, t int64) {
		first, _ := r.plan.Grid.WindowsOf(r.plan.Grid.FindBucket(t))
		start, end := r.plan.Grid.WindowBounds(first)
		if len(key) > 0 {
			key = append(bytes.ReplaceAll(key, []byte{rowkey.Separator}, []byte{' '}), ' ')
		}
		touched(rowID{string(key), start, end})
	}
}

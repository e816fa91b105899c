package device

import (
	"cmp"
	"context"
	"slices"
	"time"

	"troupe/actors/tree"
	"troupe/codecs/stored"
	"troupe/codecs/tracker"
	"troupe/storage/log"
)

const (
	// A node knows a repeat among this many of a device's last reports, or all of a larger batch.
	remembered, mostRemembered = 32, 1024
	// A device that has sent nothing but repeats for this long has a clock that stands still, and is no less alive.
	stuckAfter = 2 * time.Minute
	// It forgets a device that has been silent for one to two of these.
	rememberFor = 30 * time.Minute
	// Added partitions are used after at most this long.
	refreshEvery = 10 * time.Second
)

// writer is the actor that stores reports, leaves out those that it has stored before, and then acknowledges.
type writer struct {
	*store
	tree.Idle
	batch       batch
	writes      []log.Write
	partitioner log.Partitioner
	refreshed   time.Time

	recent, older map[string]*memory // by device
	rotated       time.Time
}

// memory is the ids of a device's last reports.
type memory struct {
	ids      []uint64
	inBatch  int   // of the ids, the last
	storedAt int64 // epoch ns
}

func (w *writer) Start(c *tree.Context) error {
	w.recent, w.rotated = map[string]*memory{}, time.Now()
	c.Go(func() (err error) {
		for err == nil {
			select {
			case <-w.wake:
				err = c.Self().Call(c, struct{}{})
			case <-c.Done():
				err = c.Err()
			}
		}
		return err
	})
	return w.refresh(c)
}

func (w *writer) refresh(ctx context.Context) error {
	topic, err := w.hub.Log.Ensure(ctx, w.hub.Telemetry)
	for p := len(w.writes); err == nil && p < topic.Partitions; p++ {
		w.writes = append(w.writes, log.Write{Topic: tracker.Topic, Partition: int32(p)})
	}
	if w.refreshed = time.Now(); time.Since(w.rotated) > rememberFor {
		w.recent, w.older, w.rotated = map[string]*memory{}, w.recent, w.refreshed
	}
	return err
}

func (w *writer) Receive(c *tree.Context, _ any) error {
	w.batch = w.swap(w.batch)
	fresh, repeats := w.sort()
	if err := w.hub.Log.Append(c, w.writes...); err != nil {
		w.forget()
		w.batch = batch{} // the log's client may still hold its bytes
		c.Note("the last reports were not stored: " + err.Error())
		return nil // the devices send them again
	}
	w.hub.Stored.Add(fresh)
	w.hub.Repeated.Add(repeats)
	w.acknowledge()
	if w.batch.clear(); time.Since(w.refreshed) > refreshEvery {
		c.Note("")
		_ = w.refresh(c) // the partitions that it knows will do
	}
	return nil
}

func (w *writer) sort() (fresh, repeats int64) {
	for p := range w.writes {
		w.writes[p].Entries = w.writes[p].Entries[:0]
	}
	start, now := 0, time.Now().UnixNano()
	for _, item := range w.batch.items {
		data := w.batch.data[start:item.end]
		if start = item.end; item.id == 0 {
			continue
		}
		m := w.memoryOf(item.session.id)
		stuck := m.storedAt > item.session.opened && now-m.storedAt > int64(stuckAfter)
		if m.note(item.id) && !stuck {
			repeats++
			continue
		}
		m.storedAt, fresh = now, fresh+1
		key := data[len(`{"device":"`):][:len(item.session.id)]
		write := &w.writes[w.partitioner.Of(key, len(w.writes))]
		write.Entries = append(write.Entries, stored.Entry{Key: key, Value: data})
	}
	for _, item := range w.batch.items {
		if item.id != 0 {
			w.recent[item.session.id].trim()
		}
	}
	return fresh, repeats
}

// note makes an id the newest, and reports whether it was known.
func (m *memory) note(id uint64) bool {
	searched := max(len(m.ids)-2*mostRemembered, 0)
	i := slices.Index(m.ids[searched:], id)
	if i >= 0 {
		m.ids = slices.Delete(m.ids, searched+i, searched+i+1)
	}
	m.ids, m.inBatch = append(m.ids, id), m.inBatch+1
	return i >= 0
}

func (m *memory) trim() {
	if kept := min(max(m.inBatch+remembered/2, remembered-1), mostRemembered); m.inBatch > 0 && len(m.ids) > kept {
		if m.ids = slices.Delete(m.ids, 0, len(m.ids)-kept); cap(m.ids) > 4*kept {
			m.ids = slices.Clone(m.ids)
		}
	}
	m.inBatch = 0
}

func (w *writer) memoryOf(device string) *memory {
	m := w.recent[device]
	if m == nil {
		m = cmp.Or(w.older[device], &memory{})
		w.recent[device] = m
	}
	return m
}

// forget undoes sort, so that a report which may not be stored is no repeat when it comes again.
func (w *writer) forget() {
	for _, item := range w.batch.items {
		if m := w.recent[item.session.id]; m != nil && item.id != 0 {
			if i := slices.Index(m.ids, item.id); i >= 0 {
				m.ids[i] = 0
			}
		}
	}
}

// acknowledge makes one write of what one read has brought.
func (w *writer) acknowledge() {
	var pending []byte
	start := 0
	for i, item := range w.batch.items {
		if item.id == 0 {
			pending = append(pending, w.batch.data[start:item.end]...)
		}
		if start = item.end; len(pending) > 0 && (i+1 == len(w.batch.items) || w.batch.items[i+1].session != item.session) {
			item.session.Reply(pending)
			pending = pending[:0]
		}
	}
}

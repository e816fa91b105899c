package channel

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"troupe/actors/tree"
	"troupe/codecs/peer"
	"troupe/codecs/wire"
	"troupe/engine/access"
)

const (
	// The history has at most this many updates, and no more row ids than this plus twice the rows.
	historyUpdates = 4096
	historyIDs     = 10_000
	// The first snapshot waits this long after the last rows for the view to be whole, rather than start stale.
	firstWait = time.Second
	// It waits this long after the last rows if a shard's rows are still to come. Reading a large shard takes seconds.
	firstLoadTimeout = 5 * time.Second
)

// view is a live view's rows, and which of them each recent update changed.
type view struct {
	parts    parts
	overlay  Overlay           // or nil
	plain    map[string][]byte // the shards' rows, if there is an overlay
	isOpen   bool              // the first snapshot may go out
	loadedAt time.Time         // when a shard last sent some of its first rows, or else when the view started
	rows     map[string]row
	stale    bool
	seq      int64
	staleSeq int64          // of the last update that changed stale
	changed  map[string]row // since seq
	history  [][]row        // without values; the last is that of seq
	ids      int            // in history
}

type row struct {
	id, key string
	value   []byte
}

func (v *view) start(c *tree.Context, epoch string) error {
	v.parts.path, v.parts.epoch = c.Self().Path(), epoch
	v.rows, v.changed, v.loadedAt = map[string]row{}, map[string]row{}, time.Now()
	if v.overlay != nil {
		v.plain = map[string][]byte{}
		context.AfterFunc(c, v.overlay.Watch(func(ids []string) { c.Self().Send(redraw(ids)) }))
	}
	return nil
}

// redraw lists the rows for which the overlay has changed, or if nil, says that any may have.
type redraw []string

func (v *view) receive(_ *tree.Context, message any, now time.Time) bool {
	switch message := message.(type) {
	case *peer.Part:
		if len(message.Rows) > 0 && v.parts.isLoading() {
			v.loadedAt = now
		}
		v.parts.take(message, v, now)
	case redraw:
		if message == nil {
			message = slices.Collect(maps.Keys(v.rows))
		}
		for _, id := range message {
			v.set(id, v.overlay.Draw(id, v.plain[id]))
		}
	case tick:
		v.parts.probe(now)
	}
	whole := v.parts.whole(now)
	if v.stale == whole {
		v.stale, v.staleSeq = !whole, v.seq+1
	}
	if !v.isOpen {
		timeout := firstWait
		if v.parts.isLoading() {
			timeout = firstLoadTimeout
		}
		v.isOpen = whole || now.Sub(v.loadedAt) >= timeout
	}
	return v.isOpen
}

// take is given a shard's row, with no value if it has gone.
func (v *view) take(id string, value []byte) {
	if v.overlay != nil {
		if v.plain[id] = bytes.Clone(value); len(value) == 0 {
			delete(v.plain, id)
		}
		value = v.overlay.Draw(id, v.plain[id])
	}
	v.set(id, value)
}

func (v *view) set(id string, value []byte) {
	r, known := v.rows[id]
	if len(value) == 0 {
		if known {
			v.changed[id] = row{id: id, key: r.key}
			delete(v.rows, id)
		}
		return
	} else if !known {
		r = row{id: id, key: access.KeyOfRow(id)}
	}
	if !bytes.Equal(r.value, value) {
		v.rows[id], v.changed[id] = row{r.id, r.key, bytes.Clone(value)}, row{id: r.id, key: r.key} // value is part of a large block
	}
}

func (v *view) pending() bool { return len(v.changed) > 0 || v.staleSeq > v.seq }

func (v *view) seal() int64 {
	if !v.pending() {
		return v.seq
	}
	rows := make([]row, 0, len(v.changed))
	for _, r := range v.changed {
		rows = append(rows, r)
	}
	v.seq, v.changed = v.seq+1, map[string]row{}
	v.history, v.ids = append(v.history, rows), v.ids+len(rows)
	for len(v.history) > historyUpdates || (len(v.history) > 1 && v.ids > historyIDs+2*len(v.rows)) {
		v.ids -= len(v.history[0])
		v.history[0], v.history = nil, v.history[1:]
	}
	return v.seq
}

func (v *view) origin() int64 { return -1 }

func (v *view) remembers(seq int64) bool { return seq >= max(0, v.seq-int64(len(v.history))) }

func (v *view) since(seq int64, filter *access.Filter) (m *wire.Message, news bool) {
	m = &wire.Message{Type: "snapshot", Stale: v.stale}
	if seq < 0 {
		for _, r := range v.rows {
			add(m, r, filter)
		}
		return m, true
	}
	m.Type = "update"
	missed := v.history[len(v.history)-int(v.seq-seq):]
	var added map[string]bool
	if len(missed) > 1 {
		added = map[string]bool{}
	}
	for _, rows := range slices.Backward(missed) {
		for _, r := range rows {
			if filter.Shows(r.key) && !added[r.id] {
				add(m, row{r.id, r.key, v.rows[r.id].value}, filter)
				if added != nil {
					added[r.id] = true
				}
			}
		}
	}
	return m, len(m.Rows)+len(m.Removed) > 0 || v.staleSeq > seq
}

// add puts a row in a message, as removed if it has no value.
func add(m *wire.Message, r row, filter *access.Filter) {
	if !filter.Shows(r.key) {
		return
	}
	if r.value == nil {
		m.Removed = append(m.Removed, r.id)
	} else {
		m.Rows = append(m.Rows, wire.Row{ID: r.id, Value: filter.Project(r.key, r.value)})
	}
}

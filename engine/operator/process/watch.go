package process

import (
	"slices"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/operator"
)

type watch struct {
	operator *Operator
	changed  map[string]struct{} // nil before the first reading
}

// Watch starts following the view.
func (o *Operator) Watch(bool) operator.Watcher {
	o.watches = append(o.watches, &watch{operator: o})
	return o.watches[len(o.watches)-1]
}

func (o *Operator) note(e *entry) {
	for _, w := range o.watches {
		if w.changed != nil {
			w.changed[e.key] = struct{}{}
		}
	}
}

func (w *watch) Changed(time.Time) bool { return w.changed == nil || len(w.changed) > 0 }
func (w *watch) Until() time.Time       { return time.Unix(0, eventtime.Forever) }

func (w *watch) Close() {
	w.operator.watches = slices.DeleteFunc(w.operator.watches, func(other *watch) bool { return other == w })
}

func (w *watch) Read(time.Time) (rows []stored.Entry, isSnapshot bool, err error) {
	o := w.operator
	isSnapshot = w.changed == nil
	addRow := func(key string, e *entry) {
		row := stored.Entry{Key: []byte(key + o.function.RowSuffix)}
		if e != nil && o.function.ShowCommitted {
			row.Value = e.shown
		} else if e != nil {
			row.Value = e.state.Row(row.Key[:len(key)])
		}
		if row.Value != nil || !isSnapshot {
			rows = append(rows, row)
		}
	}
	if isSnapshot {
		o.keys.each(func(e *entry) { addRow(e.key, e) })
	}
	for key := range w.changed {
		addRow(key, o.keys.peek([]byte(key)))
	}
	w.changed = map[string]struct{}{}
	return rows, isSnapshot, o.State.Err()
}

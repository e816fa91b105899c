package table

import "sync"

// Watchers is the part of a view's overlay that tells channels of changes.
type Watchers struct {
	mu  sync.Mutex
	all map[*func([]string)]bool
}

// Add tells changed of changes until stop is called.
func (w *Watchers) Add(changed func(ids []string)) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.all == nil {
		w.all = map[*func([]string)]bool{}
	}
	w.all[&changed] = true
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.all, &changed)
	}
}

// Tell names the rows that have changed, or with none, says that any may have.
func (w *Watchers) Tell(ids ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for changed := range w.all {
		(*changed)(ids)
	}
}

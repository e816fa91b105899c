package tree

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// Search selects actors from the whole tree.
type Search struct {
	// Text is in the path, the kind or the note, in any letter case.
	Text  string
	Limit int
	// Busiest puts first those with the fullest mailboxes, and then those with the most messages a second.
	Busiest bool
}

// Found is the first actors that match, and the number of them all.
type Found struct {
	Actors []Info `json:"actors"`
	Count  int    `json:"count"`
}

// Search sends no message, like Describe. A rate is that since the search before.
func (t *Tree) Search(s Search) (found Found) {
	t.searching.Lock()
	defer t.searching.Unlock()
	elapsed, text := time.Since(t.searched).Seconds(), strings.ToLower(s.Text)
	if elapsed > 0.5 {
		t.searched = time.Now()
	}
	var visit func(r *Ref, path string)
	visit = func(r *Ref, path string) {
		info := r.describe(path, Query{}, new(int))
		if elapsed > 0.5 {
			r.rate, r.counted = float32(float64(uint32(info.Processed)-r.counted)/elapsed), uint32(info.Processed)
		}
		if info.Rate = new(r.rate); text == info.Kind || strings.Contains(strings.ToLower(path), text) || strings.Contains(strings.ToLower(info.Note), text) {
			if found.Actors, found.Count = append(found.Actors, info), found.Count+1; len(found.Actors) > 4*s.Limit {
				found.Cut(s)
			}
		}
		if info.ChildCount > 0 {
			r.mu.Lock()
			children := maps.Clone(r.children)
			r.mu.Unlock()
			for name, child := range children {
				visit(child, path+"/"+name)
			}
		}
	}
	visit(t.Root, t.Root.Path())
	found.Cut(s)
	return found
}

// Cut puts the actors in order, and keeps the first.
func (f *Found) Cut(s Search) {
	slices.SortFunc(f.Actors, func(a, b Info) int {
		if s.Busiest && (a.Mailbox != b.Mailbox || *a.Rate != *b.Rate) {
			return cmp.Or(cmp.Compare(b.Mailbox, a.Mailbox), cmp.Compare(*b.Rate, *a.Rate))
		}
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Node, b.Node))
	})
	f.Actors = f.Actors[:min(len(f.Actors), s.Limit)]
}

package tree

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// Info is one actor as the admin endpoint shows it.
type Info struct {
	Path      string `json:"path"`
	Kind      string `json:"kind"`
	Node      string `json:"node"`
	Mailbox   int    `json:"mailbox"`
	Processed uint64 `json:"processed"`
	// Rate, in messages a second, is only in a search's answer.
	Rate        *float32  `json:"rate,omitempty"`
	Restarts    int       `json:"restarts"`
	Down        bool      `json:"down,omitempty"`
	LastFailure string    `json:"last_failure,omitempty"`
	FailedAt    time.Time `json:"failed_at,omitzero"`
	Note        string    `json:"note,omitempty"`
	ChildCount  int       `json:"child_count"`
	Children    []Info    `json:"children"`
	// Next is the `after` that lists the following children, if not all are shown.
	Next string `json:"next,omitempty"`
}

// Query selects part of the tree.
type Query struct {
	Path  string
	Depth int    // levels of children
	Limit int    // children of each actor
	After string // the name after which the first level starts
}

// MaxListed bounds one answer. Past it, actors are shown without their children.
const MaxListed = 50_000

// Find returns the actor at a path, or nil.
func (t *Tree) Find(path string) *Ref {
	r := t.Root
	for name := range strings.SplitSeq(strings.TrimPrefix(path, r.Path()), "/") {
		if name != "" && r != nil {
			r = r.Child(name)
		}
	}
	return r
}

// Describe reads the index and the counters, and sends no message, so it answers even when actors are stuck.
func (t *Tree) Describe(q Query) (Info, bool) {
	r := t.Find(q.Path)
	if r == nil {
		return Info{}, false
	}
	budget := MaxListed
	return r.describe(r.Path(), q, &budget), true
}

func (r *Ref) describe(path string, q Query, budget *int) Info {
	info := Info{Path: path, Kind: r.spec.Kind, Node: r.tree.node, Children: []Info{}}
	info.Mailbox, info.Processed, info.Down = r.mailbox.counts()
	var children map[string]*Ref
	r.mu.Lock()
	info.Restarts, info.Note, info.ChildCount = r.restarts, r.note, len(r.children)
	if r.failure != nil {
		info.LastFailure, info.FailedAt = r.failure.err.Error(), r.failure.at.UTC()
	}
	if q.Depth > 0 && *budget > 0 {
		children = maps.Clone(r.children)
	}
	r.mu.Unlock()

	names := slices.DeleteFunc(slices.Collect(maps.Keys(children)), func(name string) bool { return CompareNames(name, q.After) <= 0 })
	slices.SortFunc(names, CompareNames)
	if len(names) > q.Limit {
		names = names[:q.Limit]
		info.Next = names[q.Limit-1]
	}
	*budget -= len(names)
	for _, name := range names {
		info.Children = append(info.Children, children[name].describe(path+"/"+name, Query{Depth: q.Depth - 1, Limit: q.Limit}, budget))
	}
	return info
}

// CompareNames orders names as the index does: numbers by size, and then the rest alphabetically.
func CompareNames(a, b string) int {
	rank := func(name string) int {
		for i := range len(name) {
			if name[i]-'0' > 9 {
				return 1 << 30
			}
		}
		return len(name)
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b))
}

package channel

import (
	"slices"
	"time"

	"troupe/actors/tree"
	"troupe/codecs/peer"
)

const (
	// A shard that has been quiet this long is asked whether it is still there.
	probeAfter = 400 * time.Millisecond
	// One that has not answered for this long is missing, and is looked for on every node.
	missingAfter = 1200 * time.Millisecond
)

// parts gathers a pipeline's live view from its shards, wherever they are.
// Each shard has one credit: it sends a part only when the last has been taken.
type parts struct {
	post    tree.Transport
	path    string // the channel's
	epoch   string
	buckets bool
	paths   func() []string
	shards  []*shardPart
}

type shardPart struct {
	number               int32
	path, node           string
	generation, sequence int64
	heard, asked         time.Time
	behind               bool
	ids                  map[string]struct{} // nil until the shard has sent its rows whole
	replacement          []*peer.Row
	replacing            bool
}

func (p *parts) pull(s *shardPart, node string, probe bool) {
	p.post.Deliver(node, s.path, &peer.Pull{
		Node: p.post.Node(), Path: p.path, Channel: p.epoch, Generation: s.generation, Sequence: s.sequence, Probe: probe, Buckets: p.buckets, Shard: s.number,
	})
}

func (p *parts) probe(now time.Time) {
	if p.shards == nil {
		for i, path := range p.paths() {
			p.shards = append(p.shards, &shardPart{number: int32(i), path: path})
		}
	}
	for _, s := range p.shards {
		if now.Sub(s.heard) < probeAfter {
			continue
		}
		node := s.node
		if s.asked.After(s.heard) { // it may have moved
			node = ""
		}
		s.asked = now
		p.pull(s, node, true)
	}
}

func (p *parts) take(part *peer.Part, into *view, now time.Time) {
	if part.Channel != p.epoch || int(part.Shard) >= len(p.shards) {
		return
	}
	s := p.shards[part.Shard]
	if part.Generation < s.generation || (part.Generation == s.generation && part.Sequence <= s.sequence) {
		return // from an owner that has been replaced, or a repeat
	}
	if part.Generation > s.generation { // the rest of a replacement will never come
		s.replacement, s.replacing = nil, false
	}
	s.node, s.generation, s.sequence, s.heard, s.behind = part.Node, part.Generation, part.Sequence, now, part.Behind
	if part.Gone {
		s.heard, s.replacement = time.Time{}, nil
		return
	}
	p.pull(s, s.node, false)
	if part.IsSnapshot {
		s.replacement, s.replacing = nil, true
	}
	rows := part.Rows
	if s.replacing {
		if s.replacement = append(s.replacement, rows...); part.More {
			return
		}
		old := s.ids
		rows, s.replacement, s.replacing, s.ids = s.replacement, nil, false, make(map[string]struct{}, len(old))
		defer func() {
			for id := range old {
				if _, kept := s.ids[id]; !kept {
					into.take(id, nil)
				}
			}
		}()
	}
	for _, row := range rows {
		id := rowID(row.Id)
		if s.ids[id] = struct{}{}; len(row.Value) == 0 {
			delete(s.ids, id)
		}
		into.take(id, row.Value)
	}
}

func rowID(key []byte) string {
	if len(key) == 0 {
		return "all" // the one row of a pipeline with no key
	}
	return string(key)
}

// isLoading reports whether some shard has yet to send its rows, and has not said that it is behind.
func (p *parts) isLoading() bool {
	return slices.ContainsFunc(p.shards, func(s *shardPart) bool { return s.ids == nil && (s.replacing || !s.behind) })
}

// whole reports whether every shard's rows are up to date.
func (p *parts) whole(now time.Time) bool {
	for _, s := range p.shards {
		if s.ids == nil || s.behind || now.Sub(s.heard) > missingAfter {
			return false
		}
	}
	return len(p.shards) > 0
}

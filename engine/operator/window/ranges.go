package window

import "slices"

// rangeSet is a set of integers, as sorted pairs [from, to) that neither overlap nor meet.
type rangeSet []int64

// add returns the set with [from, to) added. It may reuse r's memory.
func (r rangeSet) add(from, to int64) rangeSet {
	i, _ := slices.BinarySearch(r, from)
	j, _ := slices.BinarySearch(r, to+1)
	if i%2 == 1 {
		i--
		from = r[i]
	}
	if j%2 == 1 {
		to = r[j]
		j++
	}
	return slices.Replace(r, i, j, from, to)
}

// union returns the set with other added, in linear time. It may reuse r's memory.
func (r rangeSet) union(other rangeSet) rangeSet {
	if len(other) == 0 {
		return r
	}
	if len(other) == 2 {
		return r.add(other[0], other[1])
	}
	merged := make(rangeSet, 0, len(r)+len(other))
	for len(r)+len(other) > 0 {
		if len(r) == 0 || (len(other) > 0 && other[0] < r[0]) {
			r, other = other, r
		}
		merged, r = merged.add(r[0], r[1]), r[2:]
	}
	return merged
}

// overlaps reports whether the set has any of [from, to).
func (r rangeSet) overlaps(from, to int64) bool {
	i, _ := slices.BinarySearch(r, from+1)
	return i%2 == 1 || (i < len(r) && r[i] < to)
}

// coarsen fills the narrowest gaps, the lowest first, until at most `limit` ranges are left.
func (r rangeSet) coarsen(limit int) rangeSet {
	excess := len(r)/2 - limit
	if excess <= 0 {
		return r
	}
	var gaps []int64
	for i := 2; i < len(r); i += 2 {
		gaps = append(gaps, r[i]-r[i-1])
	}
	slices.Sort(gaps)
	widest := gaps[excess-1]
	narrower, _ := slices.BinarySearch(gaps, widest)
	ties := excess - narrower
	kept := r[:2]
	for pair := range slices.Chunk(r[2:], 2) {
		gap := pair[0] - kept[len(kept)-1]
		if gap == widest {
			ties--
		}
		if gap < widest || (gap == widest && ties >= 0) {
			kept[len(kept)-1] = pair[1]
		} else {
			kept = append(kept, pair...)
		}
	}
	return kept
}

package window

import (
	"encoding/binary"

	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
	"troupe/engine/rowkey"
	"troupe/engine/state"
)

// seenIDs remembers the event times at which each id was counted for each key.
//
// An entry's key starts with its period, which is two spans, so that lookups stay within the newest part of the disk.
type seenIDs struct {
	*Operator
	span       int64 // two events with one id are the same event if they are closer than this
	times      *state.Map
	key, value []byte

	// The first release stored a table for each span.
	legacy     *state.Series
	legacyTime accumulator.Column
}

func newSeenIDs(o *Operator) *seenIDs {
	w, layout := o.Plan.Window, &accumulator.Layout{}
	s := &seenIDs{Operator: o, span: int64(w.Size + w.Gap + w.Keep), times: o.State.OpenMap(seenIDsTag)}
	s.legacyTime = layout.Mark(accumulator.Greatest)
	s.legacy = o.State.OpenSeries(legacySeenIDsTag, layout)
	s.times.CompactionFilter = func(key, times []byte) []byte {
		if s.isExpired(int64(binary.BigEndian.Uint64(key))) {
			return nil
		}
		return times
	}
	return s
}

func (s *seenIDs) setPeriod(t int64) {
	binary.BigEndian.PutUint64(s.key, uint64(eventtime.FloorDiv(t, 2*s.span)))
}

// isDuplicate reports whether the id was counted already, and if not, notes that it now is. A marker such as "NA" is no id.
func (s *seenIDs) isDuplicate(key, id []byte, t int64) bool {
	if value.IsNullMarker(string(rowkey.UnquotePart(id))) {
		return false
	}
	s.key = binary.BigEndian.AppendUint64(s.key[:0], 0)
	s.key = append(append(append(s.key, key...), rowkey.Separator), id...)
	neighbour := t + s.span
	if eventtime.FloorDiv(t, s.span)%2 == 0 {
		neighbour = t - s.span
	}
	s.setPeriod(neighbour)
	if s.hasTimeNear(s.times.GetUncached(s.key), t) {
		return true
	}
	return !s.addTime(t)
}

// addTime adds t to the entry of s.key, unless that has a time near it, and reports whether it did.
func (s *seenIDs) addTime(t int64) bool {
	s.setPeriod(t)
	times := s.times.Get(s.key)
	if s.hasTimeNear(times, t) {
		return false
	}
	s.value = binary.AppendVarint(append(s.value[:0], times...), t)
	s.times.Put(s.key, s.value)
	s.times.NoteExpiring(len(s.key) + len(s.value))
	return true
}

func (s *seenIDs) hasTimeNear(times []byte, t int64) bool {
	for next := 0; next < len(times); {
		var seen int64
		seen, next = stored.Varint(times, next)
		if max(seen-t, t-seen) < s.span {
			return true
		}
	}
	return false
}

// isExpired reports whether every event that could repeat an id of this period is late.
func (s *seenIDs) isExpired(period int64) bool {
	from, to := (2*period-1)*s.span, (2*period+3)*s.span
	if to <= s.findOldestTime() {
		return true
	}
	grid := &s.Plan.Grid
	return s.Plan.Window.DefaultKeep && len(s.buckets.Between(grid.FindBucket(from), grid.FindBucket(to)+1)) == 0
}

func (s *seenIDs) isMigrating() bool { return s != nil && len(s.legacy.All()) > 0 }

// migrateTable moves one table of the first release's format to the map.
func (s *seenIDs) migrateTable() {
	table := s.legacy.All()[0]
	ids, _ := table.Page(0)
	for row := range ids.Len() {
		s.key = append(binary.BigEndian.AppendUint64(s.key[:0], 0), ids.Keys().Key(row)...)
		s.addTime(ids.Marked(row, s.legacyTime))
		s.State.Evict()
	}
	table.Drop()
}

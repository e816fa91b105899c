package accumulator

import (
	"maps"
	"slices"
	"strings"

	"troupe/codecs/stored"
	"troupe/codecs/value"
)

// histogram counts numbers rounded to three significant digits, so a percentile is within 0.5%.
// It uses no floating point, so every machine gives the same answer.
type histogram struct {
	counts map[int32]int64 // by bin; bins order as their numbers do
	// minimum and maximum are exact, and bound every percentile. They are null while counts is empty.
	minimum, maximum value.Value
}

const (
	histogramDigits = 3
	binsPerDecade   = 1000
	exponentBias    = 1 << 20
)

func binOf(number value.Value) int32 {
	coef, exponent := number.Significant(histogramDigits)
	switch decade := (exponent + exponentBias) * binsPerDecade; {
	case coef > 0:
		return decade + int32(coef)
	case coef < 0:
		return int32(coef) - decade
	}
	return 0
}

func valueOfBin(bin int32) value.Value {
	if bin == 0 {
		return value.OfInt(0)
	}
	return value.OfInt(int64(bin % binsPerDecade)).Shift(max(bin, -bin)/binsPerDecade - exponentBias)
}

func (h *histogram) add(e *Event, input value.Word) {
	number := e.value(input)
	h.counts[binOf(number)]++
	h.extendBounds(number)
}

func (h *histogram) extendBounds(number value.Value) {
	switch {
	case h.minimum.Kind() == value.Null:
		h.minimum, h.maximum = number, number
	case value.Compare(number, h.minimum) < 0:
		h.minimum = number
	case value.Compare(number, h.maximum) > 0:
		h.maximum = number
	}
}

func (h *histogram) merge(c collection) {
	other := c.(*histogram)
	for bin, count := range other.counts {
		h.counts[bin] += count
	}
	h.extendBounds(other.minimum)
	h.extendBounds(other.maximum)
}

// result is the least number with at least that share of all at or below it: SQL's percentile_disc.
func (h *histogram) result(rank value.Value) value.Value {
	var total int64
	for _, count := range h.counts {
		total += count
	}
	share := value.Multiply(rank, value.OfInt(total))
	position, _ := share.Truncate()
	if value.Compare(share, value.OfInt(position)) > 0 {
		position++
	}
	if position <= 1 {
		return h.minimum
	}
	if position == total {
		return h.maximum
	}
	var rounded value.Value
	for _, bin := range slices.Sorted(maps.Keys(h.counts)) {
		position -= h.counts[bin]
		if position <= 0 {
			rounded = valueOfBin(bin)
			break
		}
	}
	switch {
	case value.Compare(rounded, h.minimum) < 0:
		return h.minimum
	case value.Compare(rounded, h.maximum) > 0:
		return h.maximum
	}
	return rounded
}

func (h *histogram) size() int { return 264 + 24*len(h.counts) }

func (h *histogram) encode() *stored.Box {
	pairs := make([]int64, 0, 2*len(h.counts))
	for bin, count := range h.counts {
		pairs = append(pairs, int64(bin), count)
	}
	return &stored.Box{Numbers: pairs, Data: h.maximum.AppendJSON(append(h.minimum.AppendJSON(nil), ' '))}
}

// decode takes the bounds from the bins if the box has none, as in state of the first release.
func (h *histogram) decode(b *stored.Box) error {
	for pair := range slices.Chunk(b.Numbers, 2) {
		h.counts[int32(pair[0])] = pair[1]
		if len(b.Data) == 0 {
			h.extendBounds(valueOfBin(int32(pair[0])))
		}
	}
	for bound := range strings.FieldsSeq(string(b.Data)) {
		h.extendBounds(value.ParseStored(bound))
	}
	return nil
}

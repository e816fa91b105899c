package accumulator

import (
	"troupe/codecs/value"
)

// Table has a row of partial aggregates for each key.
type Table struct {
	layout           *Layout
	keys             Keys
	words            []int64
	accumulators     []accumulator // what words refer to
	accumulatorBytes int
	vacant           []int // indexes in accumulators
}

// NewTable returns an empty table.
func NewTable(layout *Layout) *Table { return &Table{layout: layout} }

// Len returns the number of rows.
func (t *Table) Len() int { return t.keys.Len() }

// Keys returns the keys, numbered as the rows are. The caller must not change them.
func (t *Table) Keys() *Keys { return &t.keys }

// Size estimates the table's memory in bytes.
func (t *Table) Size() int { return 200 + t.keys.Size() + 8*cap(t.words) + t.accumulatorBytes }

// Clear removes all rows.
func (t *Table) Clear() {
	if t.keys.Clear(); t.keys.slots == nil {
		t.words = nil
	}
	t.words, t.accumulators, t.accumulatorBytes, t.vacant = t.words[:0], nil, 0, nil
}

// Row returns key's row, adding a blank one if there is none.
func (t *Table) Row(key []byte) int {
	row, added := t.keys.Add(key)
	if added {
		t.words = append(t.words, t.layout.blank...)
	}
	return row
}

func (t *Table) row(row int) []int64 {
	stride := len(t.layout.blank)
	return t.words[row*stride:][:stride]
}

// Mark folds n into a Least or Greatest column.
func (t *Table) Mark(row int, c Column, n int64) {
	if word := &t.words[row*len(t.layout.blank)+c.word]; c.Op == Least {
		*word = min(*word, n)
	} else {
		*word = max(*word, n)
	}
}

// Marked reads a Least, Greatest or Count column.
func (t *Table) Marked(row int, c Column) int64 { return t.words[row*len(t.layout.blank)+c.word] }

// Add folds one event into a row.
func (t *Table) Add(row int, e *Event) { t.addColumns(row, e, t.layout.columns) }

func (t *Table) addColumns(row int, e *Event, columns []Column) {
	words := t.row(row)
	for i := range columns {
		c := &columns[i]
		if c.Input == NoInput {
			if c.Op == Count {
				words[c.word]++
			}
			continue
		}
		switch input, word := e.Inputs[c.Input], &words[c.word]; {
		case input == 0:
		case c.Op == Count:
			*word++
		case c.Op <= Max:
			if !foldWords(c.Op, word, input) {
				t.foldNumber(c.Op, word, e.value(input))
			}
		case c.Op <= Last:
			if replaces(c.Op, words[c.word:], e.Time, e.Origin) {
				t.set(word, e.value(input))
			}
		default:
			set := t.collection(c, word)
			t.accumulatorBytes -= set.size()
			set.add(e, input)
			t.accumulatorBytes += set.size()
		}
	}
}

// Merge folds every row of src into t.
func (t *Table) Merge(src *Table) {
	for row := range src.Len() {
		t.MergeRow(src, row)
	}
}

// MergeRow folds one row of src into t's row for the same key, and returns that row.
func (t *Table) MergeRow(src *Table, srcRow int) int {
	from := src.row(srcRow)
	row, added := t.keys.Add(src.keys.Key(srcRow))
	if added && len(src.accumulators) == 0 {
		t.words = append(t.words, from...)
		return row
	} else if added {
		t.words = append(t.words, t.layout.blank...)
	}
	t.MergeInto(row, src, srcRow)
	return row
}

// MergeInto folds one row of src into a row of t, whatever their keys.
func (t *Table) MergeInto(row int, src *Table, srcRow int) {
	words, from := t.row(row), src.row(srcRow)
	for i := range t.layout.columns {
		c := &t.layout.columns[i]
		switch input, word := from[c.word], &words[c.word]; {
		case c.Op == Least:
			*word = min(*word, input)
		case c.Op == Greatest:
			*word = max(*word, input)
		case c.Op == Count:
			*word += input
		case input == 0:
		case c.Op <= Max:
			if !foldWords(c.Op, word, input) {
				t.foldNumber(c.Op, word, src.get(input))
			}
		case c.Op <= Last:
			if replaces(c.Op, words[c.word:], from[c.word+1], from[c.word+2]) {
				t.set(word, src.get(input))
			}
		default:
			set := t.collection(c, word)
			t.accumulatorBytes -= set.size()
			set.merge(src.accumulator(input).(collection))
			t.accumulatorBytes += set.size()
		}
	}
}

// Reset makes a row blank.
func (t *Table) Reset(row int) {
	t.resetColumns(row, t.layout.columns)
}

func (t *Table) resetColumns(row int, columns []Column) {
	words := t.row(row)
	for _, c := range columns {
		if index, ok := value.Deref(words[c.word]); ok && c.Op > Count {
			t.accumulatorBytes -= t.accumulators[index].size()
			t.accumulators[index], t.vacant = nil, append(t.vacant, index)
		}
		words[c.word] = t.layout.blank[c.word]
	}
}

// Value returns a column's result. Only a Percentile reads the rank, a number from 0 to 1.
func (t *Table) Value(row int, c Column, rank value.Value) value.Value {
	switch word := t.row(row)[c.word]; {
	case c.Op <= Count:
		return value.OfInt(word)
	case c.Op <= Last:
		return t.get(word)
	case word != 0:
		return t.accumulator(word).(collection).result(rank)
	case c.Op >= Percentile:
		return value.Value{}
	}
	return value.OfInt(0)
}

// foldWords is foldNumber for the common case, which needs no unpacking.
func foldWords(op Op, word *int64, input value.Word) bool {
	switch {
	case !value.SameScale(*word, input):
		return false
	case op == Min:
		*word = min(*word, input)
	case op == Max:
		*word = max(*word, input)
	default:
		sum, ok := value.AddWords(*word, input)
		if !ok {
			return false
		}
		*word = sum
	}
	return true
}

func (t *Table) foldNumber(op Op, word *int64, v value.Value) {
	switch held := t.get(*word); {
	case *word == 0:
		t.set(word, v)
	case op == Sum:
		t.set(word, value.Add(held, v))
	case (op == Min) == (value.Compare(v, held) < 0):
		t.set(word, v)
	}
}

// replaces reports whether an event takes the place of a First or Last value, and if so notes its place.
func replaces(op Op, words []int64, time, origin int64) bool {
	earlier := time < words[1] || (time == words[1] && origin < words[2])
	if words[0] != 0 && earlier != (op == First) {
		return false
	}
	words[1], words[2] = time, origin
	return true
}

func (t *Table) get(word value.Word) value.Value {
	if index, ok := value.Deref(word); ok {
		return t.accumulators[index].(*scalar).Value
	}
	return value.Unpack(word)
}

func (t *Table) set(word *int64, v value.Value) {
	if index, ok := value.Deref(*word); ok {
		t.accumulators[index].(*scalar).Value = v
	} else if packed, ok := v.Pack(); ok {
		*word = packed
	} else {
		*word = t.keep(&scalar{v})
	}
}

func (t *Table) collection(c *Column, word *int64) collection {
	if *word == 0 {
		*word = t.keep(newAccumulator(c))
	}
	return t.accumulator(*word).(collection)
}

func (t *Table) accumulator(word value.Word) accumulator {
	index, _ := value.Deref(word)
	return t.accumulators[index]
}

func (t *Table) keep(b accumulator) value.Word {
	t.accumulatorBytes += b.size()
	if n := len(t.vacant); n > 0 {
		index := t.vacant[n-1]
		t.accumulators[index], t.vacant = b, t.vacant[:n-1]
		return value.Ref(index)
	}
	t.accumulators = append(t.accumulators, b)
	return value.Ref(len(t.accumulators) - 1)
}

package accumulator

import (
	"slices"

	"troupe/codecs/value"
)

// Counts and sums are invertible: a deleted row is subtracted, exactly. Any other column is computed again from the
// remaining rows, unless the deletion cannot have changed it.

// AllowRetractions must follow the layout's last column.
func (l *Layout) AllowRetractions() {
	for _, c := range l.columns {
		if c.Op == Count || c.Op == Sum {
			l.invertible = append(l.invertible, c)
		} else if c.Op > Sum {
			l.nonInvertible = append(l.nonInvertible, c)
		}
	}
	if l.nonInvertible != nil {
		l.recomputed = l.Mark(Greatest)
	}
}

// NonInvertibleInputs returns the inputs that a recomputation reads, and whether it reads Event.Time and Event.Origin.
func (l *Layout) NonInvertibleInputs() (inputs []int, needsOrder bool) {
	for _, c := range l.nonInvertible {
		inputs = append(inputs, c.Input)
		needsOrder = needsOrder || c.Op == First || c.Op == Last
	}
	slices.Sort(inputs)
	return slices.Compact(inputs), needsOrder
}

// AddInvertible is Add for the invertible columns alone.
func (t *Table) AddInvertible(row int, e *Event) { t.addColumns(row, e, t.layout.invertible) }

// AddNonInvertible is Add for the other columns.
func (t *Table) AddNonInvertible(row int, e *Event) { t.addColumns(row, e, t.layout.nonInvertible) }

// SubtractInvertible is the reverse of AddInvertible.
func (t *Table) SubtractInvertible(row int, e *Event) {
	words := t.row(row)
	for _, c := range t.layout.invertible {
		switch {
		case c.Input != NoInput && e.Inputs[c.Input] == 0:
		case c.Op == Count:
			words[c.word]--
		default:
			t.foldNumber(Sum, &words[c.word], value.Subtract(value.OfInt(0), e.value(e.Inputs[c.Input])))
		}
	}
}

// DependsOn reports whether a row's non-invertible columns may change when the events in a row of deleted are removed.
func (t *Table) DependsOn(row int, deleted *Table, deletedRow int) bool {
	words, deletedWords := t.row(row), deleted.row(deletedRow)
	return slices.ContainsFunc(t.layout.nonInvertible, func(c Column) bool {
		switch {
		case deletedWords[c.word] == 0:
			return false
		case c.Op == Min || c.Op == Max:
			return value.Compare(t.get(words[c.word]), deleted.get(deletedWords[c.word])) == 0
		case c.Op == First || c.Op == Last:
			return slices.Equal(words[c.word+1:][:2], deletedWords[c.word+1:][:2])
		}
		return true
	})
}

// MarkRecomputed makes Apply replace the non-invertible columns with this row's.
func (t *Table) MarkRecomputed(row int) { t.Mark(row, t.layout.recomputed, 1) }

// IsRecomputed reports whether MarkRecomputed was called for a row.
func (t *Table) IsRecomputed(row int) bool {
	return t.layout.nonInvertible != nil && t.Marked(row, t.layout.recomputed) == 1
}

// Apply is Merge for a later delta of the same table, in which rows may be recomputed.
func (t *Table) Apply(delta *Table) {
	for row := range delta.Len() {
		t.ApplyRow(delta, row)
	}
}

// ApplyRow is Apply for one row.
func (t *Table) ApplyRow(delta *Table, deltaRow int) {
	if delta.IsRecomputed(deltaRow) {
		t.resetColumns(t.Row(delta.keys.Key(deltaRow)), t.layout.nonInvertible)
	}
	t.MergeRow(delta, deltaRow)
}

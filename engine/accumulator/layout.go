// Package accumulator holds partial aggregates by key, in tables that merge to the same result in any order.
package accumulator

import (
	"math"
	"slices"

	"troupe/codecs/value"
)

// Op is how a column folds its inputs.
type Op uint8

// The columns. Least and Greatest hold plain integers that the table's owner sets through Table.Mark.
const (
	Least Op = iota
	Greatest
	Count // of events, or of those whose input is true
	Sum
	Min
	Max
	First
	Last
	Distinct
	ApproxDistinct
	Percentile
	Custom
)

// NoInput is the input of a column that reads none.
const NoInput = -1

// Column is one aggregate in a row.
type Column struct {
	Op       Op
	Input    int // an index into Event.Inputs
	word     int
	function *Function
}

// Layout lists the columns of a table. It must be complete before the first table is made.
type Layout struct {
	columns []Column
	blank   []int64
	// AllowRetractions sets these.
	invertible, nonInvertible []Column
	recomputed                Column // 1 in a row whose non-invertible columns replace those that it is applied to
}

// Column returns the column that folds an input with op, adding it if there is none.
func (l *Layout) Column(op Op, input int) Column {
	if i := slices.IndexFunc(l.columns, func(c Column) bool { return c.Op == op && c.Input == input }); i >= 0 {
		return l.columns[i]
	}
	return l.add(op, input)
}

// Mark adds a Least or Greatest column.
func (l *Layout) Mark(op Op) Column { return l.add(op, NoInput) }

func (l *Layout) add(op Op, input int) Column {
	column := Column{Op: op, Input: input, word: len(l.blank)}
	l.columns = append(l.columns, column)
	switch op {
	case Least:
		l.blank = append(l.blank, math.MaxInt64)
	case Greatest:
		l.blank = append(l.blank, math.MinInt64)
	case First, Last:
		l.blank = append(l.blank, 0, 0, 0) // the value, its time and its origin
	default:
		l.blank = append(l.blank, 0)
	}
	return column
}

// Event is what a table needs of one event.
type Event struct {
	Time   int64
	Origin int64 // its place in the log, which breaks ties of time
	Inputs []value.Word
	Texts  []byte // the JSON of those inputs that AppendText made
}

const lengthBits = 20

// AppendText adds v's JSON to texts, and returns the word that stands for it in an Event.
func AppendText(texts []byte, v value.Value) ([]byte, value.Word) {
	start := len(texts)
	texts = v.AppendJSON(texts)
	return texts, value.Ref(start<<lengthBits | (len(texts) - start))
}

// AppendRaw is AppendText for what is JSON already.
func AppendRaw[T string | []byte](texts []byte, raw T) ([]byte, value.Word) {
	return append(texts, raw...), value.Ref(len(texts)<<lengthBits | len(raw))
}

// AppendInput appends the JSON of an input.
func (e *Event) AppendInput(buf []byte, input int) []byte {
	if _, ok := value.Deref(e.Inputs[input]); ok {
		return append(buf, e.Text(e.Inputs[input])...)
	}
	return value.Unpack(e.Inputs[input]).AppendJSON(buf)
}

// OffsetBits is how much of an Origin is the offset. The rest is the partition.
const OffsetBits = 48

// SplitOrigin returns the partition and the offset in an Origin.
func SplitOrigin(origin int64) (partition int32, offset int64) {
	return int32(origin >> OffsetBits), origin & (1<<OffsetBits - 1)
}

// Text returns the JSON that a word from AppendText stands for.
func (e *Event) Text(word value.Word) []byte {
	index, _ := value.Deref(word)
	return e.Texts[index>>lengthBits:][:index&(1<<lengthBits-1)]
}

func (e *Event) value(word value.Word) value.Value {
	if _, ok := value.Deref(word); ok {
		return value.ParseStored(string(e.Text(word)))
	}
	return value.Unpack(word)
}

package accumulator

import (
	"slices"

	"troupe/codecs/stored"
	"troupe/codecs/value"
)

// Function is an aggregate that a program has added.
type Function struct {
	Name string
	New  func() Partial
}

// Partial is a Function's state for some events.
type Partial interface {
	// Add is never given null.
	Add(value.Value)
	// Merge must keep no part of other that a later call changes.
	Merge(other Partial)
	Result() value.Value
	Encode() []byte
	Decode([]byte) error
}

// Call returns the column that folds an input with a function, adding it if there is none.
func (l *Layout) Call(f *Function, input int) Column {
	if i := slices.IndexFunc(l.columns, func(c Column) bool { return c.function == f && c.Input == input }); i >= 0 {
		return l.columns[i]
	}
	l.add(Custom, input)
	l.columns[len(l.columns)-1].function = f
	return l.columns[len(l.columns)-1]
}

type custom struct{ Partial }

func (c custom) add(e *Event, input value.Word) { c.Add(e.value(input)) }
func (c custom) merge(other collection)         { c.Merge(other.(custom).Partial) }
func (c custom) result(value.Value) value.Value { return c.Result() }
func (c custom) size() int                      { return 200 }
func (c custom) encode() *stored.Box            { return &stored.Box{Data: c.Encode()} }
func (c custom) decode(b *stored.Box) error     { return c.Decode(b.Data) }

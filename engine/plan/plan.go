// Package plan compiles a definition to what runs: the scan of its input, its stages, and its aggregation.
//
// Invariants:
//   - Stored state is found by Plan.Definition, and depends on the order of the plan's inputs and columns.
//   - A Scan is a pure function of one record.
package plan

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"troupe/codecs/event"
	"troupe/codecs/settings"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/definition"
	"troupe/engine/expr"
)

// Plan is a compiled definition. It never changes, so all routers and shards share one.
type Plan struct {
	definition.Pipeline
	// Definition is a hash of the settings that shape state and results.
	Definition string
	Scan
	Stages []Stage
	// Aggregation is zero in the plan of a keyed stage.
	Aggregation
}

// Scan is what a source computes from each record, before the first exchange.
type Scan struct {
	Fields event.Fields
	// Named has the fields that the definition names.
	Named    []NamedSlot
	TimeSlot int
	KeyParts []expr.Func
	Filter   expr.Func
	// The slots of the fields that each part of the key and the filter name.
	KeyReads    [][]int
	FilterReads []int
	reads       []int // collects such slots during compilation
	// Inputs are the columns of a row in a batch.
	Inputs []Input
	// IDInput is the input to dedupe or upsert on, or accumulator.NoInput.
	IDInput int
	Change  ChangeSlots
	// NeedsRecord is set if an input is the whole record, which is then not unwrapped.
	NeedsRecord bool
	// TimeNeedsSchema is set if the time is a column of a Debezium event, where a number need not be an instant.
	TimeNeedsSchema bool
	// ChecksRecordKeys has batches say if a record's key is no part of its event's key. Set it before the first use.
	ChecksRecordKeys bool
}

// Aggregation is what the window operator computes.
type Aggregation struct {
	Grid     Grid
	Layout   accumulator.Layout
	Marks    Marks
	Measures []Measure   // the slots of Outputs
	Outputs  []expr.Func // one for each aggregate
	Labels   []string    // `,"name":` for each key and then each aggregate
}

// Marks are the columns in which the window operator notes what it has done with a cell. Commits are numbered.
type Marks struct {
	Born, Changed accumulator.Column // the first and last commit to bring the cell an event

	Rows accumulator.Column // for upserts: how many the cell has
	// For session windows:
	First, Last              accumulator.Column // event times
	WrittenStart, WrittenEnd accumulator.Column // of the row that was last written with this cell in it
	Written                  accumulator.Column // that row's commit and revision
}

// ReservedNames are the fields that results have besides their keys and aggregates.
var ReservedNames = []string{"window_start", "window_end", "revision", "retracted"}

// Compile checks a spec. A fault is a *SpecError.
func Compile(spec definition.Pipeline) (*Plan, error) {
	if err := spec.Window.Check(); err != nil {
		return nil, err
	}
	spec.Zone = cmp.Or(spec.Zone, time.UTC)
	spec.To = cmp.Or(spec.To, spec.Name+".windows")
	spec.Window.Every = cmp.Or(spec.Window.Every, spec.Window.Size)
	p := &Plan{Pipeline: spec, Stages: listStages(spec), Scan: Scan{IDInput: accumulator.NoInput}, Aggregation: Aggregation{Grid: newGrid(spec.Window, spec.Zone)}}
	if p.Grid.Size > definition.MaxBuckets {
		return nil, definition.Errorf([]string{"window"}, "this window has %d buckets of %v, past the limit of %d: make `every` longer, and a divisor of `size`",
			p.Grid.Size, time.Duration(p.Grid.Slice), definition.MaxBuckets)
	}
	if spec.Upserts() && spec.Window.Gap != 0 {
		return nil, definition.Errorf([]string{"window", "gap"}, "gap windows cannot take rows that change; use a size, or if no row ever changes, `upsert: false`")
	}
	p.addMarks()
	where, err := p.compileRouting()
	if err != nil {
		return nil, err
	}
	for _, key := range spec.Key {
		if err := p.addLabel(key, "key"); err != nil {
			return nil, err
		}
	}
	shape := []any{spec.From, spec.To, spec.Time, spec.Zone.String(), spec.Dates, spec.Key, spec.Dedupe,
		spec.Window.Size, spec.Window.Every, spec.Window.Gap, spec.Window.Calendar != settings.NotCalendar}
	if spec.Dedupe != "" {
		p.IDInput = p.input(spec.Dedupe, asIdentity, p.NamedField(spec.Dedupe))
		shape = append(shape, spec.Window.Keep)
	}
	if where != "" {
		shape = append(shape, where)
	}
	formulas, err := p.compileAggregates()
	if err != nil {
		return nil, err
	}
	if spec.Upserts() {
		p.AddChangeInputs()
		p.Layout.AllowRetractions()
		shape = append(shape, spec.Upsert, spec.UpsertByKey)
	}
	if spec.Changes != definition.Rows {
		shape = append(shape, spec.Changes)
	}
	// Settings that the first release lacks join the hash only when they are used, so that its state is still found.
	if spec.Window.Calendar > settings.Days {
		shape = append(shape, "calendar", uint8(spec.Window.Calendar))
	}
	if spec.Epoch != nil && *spec.Epoch == event.LocalEpoch {
		shape = append(shape, "local epoch")
	}
	p.Definition = hashShape(append(shape, formulas)...)
	return p, nil
}

func hashShape(shape ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%#v", shape)))[:16]
}

// compileRouting returns the filter in a standard spelling.
func (p *Plan) compileRouting() (where string, err error) {
	if p.Time != "" {
		path := strings.Split(p.Time, ".")
		p.TimeSlot = p.namedSlot(path)
		p.TimeNeedsSchema = p.Changes == definition.Debezium && slices.Contains([]string{"after", "before"}, event.EnvelopePath(path)[0])
	}
	p.takeReads()
	for _, key := range p.Key {
		compiled, err := p.compileKey(key)
		if err != nil {
			return "", &definition.Error{Path: []string{"key"}, Err: err}
		}
		p.KeyParts, p.KeyReads = append(p.KeyParts, compiled), append(p.KeyReads, p.takeReads())
	}
	if p.Where == "" {
		return "", nil
	}
	node, err := expr.Parse(p.Where)
	if err == nil {
		p.Filter, err = expr.Compile(node, eventScope{p})
	}
	if err != nil {
		return "", &definition.Error{Path: []string{"where"}, Err: err}
	}
	p.FilterReads = p.takeReads()
	p.noteComparisons(node)
	return node.String(), nil
}

// Rejects is the topic of records that the pipeline rejects.
func (p *Plan) Rejects() string { return RejectsOf(p.Name) }

// RejectsOf is Rejects for a pipeline's name.
func RejectsOf(name string) string { return name + ".rejects" }

func (p *Plan) addMarks() {
	p.Marks.Changed = p.Layout.Mark(accumulator.Greatest)
	if p.Window.Gap == 0 {
		p.Marks.Born = p.Layout.Mark(accumulator.Least)
		return
	}
	p.Marks.First, p.Marks.Last = p.Layout.Mark(accumulator.Least), p.Layout.Mark(accumulator.Greatest)
	p.Marks.WrittenStart, p.Marks.WrittenEnd = p.Layout.Mark(accumulator.Least), p.Layout.Mark(accumulator.Greatest)
	p.Marks.Written = p.Layout.Mark(accumulator.Greatest)
}

// Numeric reports whether an aggregate is a number, as it is when all that it is made of are.
func (p *Plan) Numeric(aggregate int) bool {
	measures := make([]value.Value, len(p.Measures))
	for i, m := range p.Measures {
		if measures[i] = value.OfInt(int64(i + 1)); m.Column.Op == accumulator.First || m.Column.Op == accumulator.Last || m.Column.Op == accumulator.Custom {
			measures[i] = value.OfText("1") // which arithmetic turns into a number
		}
	}
	kind := p.Outputs[aggregate](measures).Kind()
	return kind == value.Number || kind == value.Null
}

// JSON returns a record as JSON.
func (p *Plan) JSON(record []byte) ([]byte, error) {
	record = event.TrimFraming(record)
	if p.Decode == nil {
		return record, nil
	}
	return p.Decode(record)
}

func (p *Plan) addLabel(name string, path ...string) error {
	label := "," + string(value.AppendQuoted(nil, name)) + ":"
	if slices.Contains(ReservedNames, name) || slices.Contains(p.Labels, label) {
		return definition.Errorf(path, "a result already has a field named %q", name)
	}
	p.Labels = append(p.Labels, label)
	return nil
}

// compileAggregates returns each aggregate's name and formula in a standard spelling.
func (p *Plan) compileAggregates() (formulas []string, err error) {
	if n := len(p.Aggregates); n == 0 || n > definition.MaxAggregates {
		return nil, definition.Errorf([]string{"aggregate"}, "a pipeline needs 1 to %d aggregates, such as `orders: count()`", definition.MaxAggregates)
	}
	scope := &resultScope{plan: p, nodes: map[string]expr.Node{}, compiled: map[string]expr.Func{}}
	for _, a := range p.Aggregates {
		if scope.nodes[a.Name], err = expr.Parse(a.Formula); err != nil {
			return nil, &definition.Error{Path: []string{"aggregate", a.Name}, Err: err}
		}
		formulas = append(formulas, a.Name, scope.nodes[a.Name].String())
		scope.names = append(scope.names, a.Name)
	}
	for _, a := range p.Aggregates {
		output, err := scope.Name([]string{a.Name})
		if err != nil {
			return nil, &definition.Error{Path: []string{"aggregate", a.Name}, Err: err}
		}
		p.Outputs = append(p.Outputs, output)
		if err := p.addLabel(a.Name, "aggregate", a.Name); err != nil {
			return nil, err
		}
	}
	return formulas, nil
}

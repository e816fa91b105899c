package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"troupe/codecs/settings"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/expr"
)

// Input is a formula that a router computes for each event.
type Input struct {
	source string
	form   form
	Eval   expr.Func
	Reads  []int // the slots of the fields that it names
}

// form is what an aggregate needs of its input.
type form uint8

const (
	asNumber    form = iota
	asCondition      // true or null
	asPresence       // true or null
	asScalar
	asIdentity // as text, in which equal values are equal bytes
	asJSON     // of any kind
	asRecord
)

// Measure is one call of an aggregate function.
type Measure struct {
	Column accumulator.Column
	Rank   value.Value
}

var functions = map[string]struct {
	op    accumulator.Op
	form  form
	usage string
}{
	"count":           {accumulator.Count, asPresence, "count() or count(field)"},
	"count_if":        {accumulator.Count, asCondition, "count_if(condition)"},
	"sum":             {accumulator.Sum, asNumber, "sum(number)"},
	"avg":             {accumulator.Sum, asNumber, "avg(number)"},
	"min":             {accumulator.Min, asNumber, "min(number)"},
	"max":             {accumulator.Max, asNumber, "max(number)"},
	"first":           {accumulator.First, asScalar, "first(field)"},
	"last":            {accumulator.Last, asScalar, "last(field)"},
	"distinct":        {accumulator.Distinct, asIdentity, "distinct(field)"},
	"approx_distinct": {accumulator.ApproxDistinct, asIdentity, "approx_distinct(field)"},
	"percentile":      {accumulator.Percentile, asNumber, "percentile(number, 0.99), with a rank from 0 to 1"},
}

func (p *Plan) input(source string, f form, eval expr.Func) int {
	i := slices.IndexFunc(p.Inputs, func(in Input) bool { return in.source == source && in.form == f })
	if i < 0 {
		i, p.Inputs = len(p.Inputs), append(p.Inputs, Input{source, f, eval, p.takeReads()})
	}
	p.reads = nil
	return i
}

func (p *Plan) measure(op accumulator.Op, input int, rank value.Value) expr.Func {
	p.Measures = append(p.Measures, Measure{p.Layout.Column(op, input), rank})
	return expr.Slot(len(p.Measures) - 1)
}

// eventScope is where names are the fields of one event.
type eventScope struct{ plan *Plan }

func (s eventScope) Name(path []string) (expr.Func, error) {
	if len(path) == 0 {
		return nil, errors.New(`name a field, as in $env["unit price"]`)
	}
	return expr.Slot(s.plan.namedSlot(path)), nil
}

func (s eventScope) Call(name string, _ []expr.Node) (expr.Func, error) {
	if _, ok := functions[name]; ok {
		return nil, fmt.Errorf("%s() works on a window, and here there is only one event", name)
	}
	return nil, fmt.Errorf("unknown function %q; %s", name, settings.Suggest(name, expr.Functions))
}

// resultScope is where names are the other aggregates of a row.
type resultScope struct {
	plan     *Plan
	names    []string
	nodes    map[string]expr.Node
	compiled map[string]expr.Func // nil while under way
}

func (s *resultScope) Name(path []string) (expr.Func, error) {
	name := strings.Join(path, ".")
	node, known := s.nodes[name]
	if !known {
		return nil, fmt.Errorf("%q is not an aggregate; %s (a field goes inside a function, as in sum(%s))", name, settings.Suggest(name, s.names), name)
	}
	if f, begun := s.compiled[name]; f != nil {
		return f, nil
	} else if begun {
		return nil, fmt.Errorf("%q is defined by itself; a field goes inside a function, as in sum(%s)", name, name)
	}
	s.compiled[name] = nil
	f, err := expr.Compile(node, s)
	s.compiled[name] = f
	return f, err
}

func (s *resultScope) Call(name string, args []expr.Node) (expr.Func, error) {
	function, known := functions[name]
	added := slices.IndexFunc(s.plan.Functions, func(f *accumulator.Function) bool { return strings.EqualFold(f.Name, name) })
	if !known && added >= 0 {
		function.op, function.form, function.usage, known = accumulator.Custom, asScalar, name+"(field)", true
	}
	if !known {
		return nil, fmt.Errorf("unknown function %q; %s", name, settings.Suggest(name, append(slices.Sorted(maps.Keys(functions)), expr.Functions...)))
	}
	var rank value.Value
	if name == "count" && len(args) == 0 {
		return s.plan.measure(accumulator.Count, accumulator.NoInput, rank), nil
	}
	if name == "percentile" && len(args) == 2 {
		rank, _ = expr.Constant(args[1])
		args = args[:1]
	}
	validRank := rank.Kind() == value.Number && value.Compare(rank, value.OfInt(1)) <= 0
	if len(args) != 1 || (name == "percentile" && !validRank) {
		return nil, errors.New("write " + function.usage)
	}
	eval, err := expr.Compile(args[0], eventScope{s.plan})
	if err != nil {
		return nil, err
	}
	in := s.plan.input(args[0].String(), function.form, eval)
	if function.op == accumulator.Custom {
		s.plan.Measures = append(s.plan.Measures, Measure{Column: s.plan.Layout.Call(s.plan.Functions[added], in)})
		return expr.Slot(len(s.plan.Measures) - 1), nil
	}
	result := s.plan.measure(function.op, in, rank)
	if name != "avg" && (name != "sum" || !s.plan.Upserts()) {
		return result, nil
	}
	count := s.plan.measure(accumulator.Count, in, rank)
	if name == "avg" {
		return func(slots []value.Value) value.Value { return expr.Divide(result(slots), count(slots)) }, nil
	}
	return func(slots []value.Value) value.Value {
		if n, _ := count(slots).Truncate(); n == 0 { // every number has been subtracted again, and the sum of none is null
			return value.Value{}
		}
		return result(slots)
	}, nil
}

// IsBuiltIn reports whether an aggregate function has this name.
func IsBuiltIn(name string) bool {
	_, known := functions[strings.ToLower(name)]
	return known
}

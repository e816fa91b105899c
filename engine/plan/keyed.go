package plan

import (
	"cmp"
	"time"

	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/definition"
	"troupe/engine/expr"
)

// CompileKeyed returns a plan that has no windows, for a stage that only needs its records routed by key.
// With no Time, a record's time is its arrival. The methods below complete it, before its first use.
// Its kind is part of its definition, so it must change whenever the stage's inputs or state do.
func CompileKeyed(spec definition.Pipeline, kind string) (*Plan, error) {
	spec.Zone = cmp.Or(spec.Zone, time.UTC)
	p := &Plan{Pipeline: spec, Stages: []Stage{{Process, ByKey}}, Scan: Scan{IDInput: accumulator.NoInput}}
	p.Definition = hashShape(spec.From, spec.Key, kind)
	_, err := p.compileRouting()
	return p, err
}

// Scope is where names are the fields of a record.
func (p *Plan) Scope() expr.Scope { return eventScope{p} }

// Require filters out the records for which keep is not true.
func (p *Plan) Require(keep expr.Func) {
	where := p.Filter
	p.Filter = func(fields []value.Value) value.Value {
		if v := keep(fields); !v.True() || where == nil {
			return v
		}
		return where(fields)
	}
}

// AddInput adds a value to each event. An object comes as its JSON. With no function, it is the whole record.
func (p *Plan) AddInput(name string, eval expr.Func) {
	if eval == nil {
		p.NeedsRecord = true
		p.input(name, asRecord, func([]value.Value) value.Value { return value.Value{} })
	} else {
		p.input(name, asJSON, eval)
	}
}

package plan

import (
	"fmt"
	"strings"

	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/definition"
	"troupe/engine/rowkey"
)

// Evaluator computes an event's filter, key and inputs from its fields. Its methods return why they failed, or "".
type Evaluator struct {
	plan   *Plan
	Key    []byte
	Inputs []value.Word
}

// NewEvaluator returns an evaluator of a plan's Scan.
func (p *Plan) NewEvaluator() Evaluator {
	return Evaluator{plan: p, Inputs: make([]value.Word, len(p.Inputs))}
}

// ApplyFilter reports whether the event passes `where`.
func (e *Evaluator) ApplyFilter(fields []value.Value) (keep bool, fault string) {
	if e.plan.Filter == nil {
		return true, ""
	}
	verdict := e.plan.Filter(fields).AsBool()
	if verdict.Kind() == value.Invalid {
		return false, "where: " + verdict.Text()
	}
	return verdict.True(), ""
}

// ReadKey fills e.Key.
func (e *Evaluator) ReadKey(fields []value.Value) (fault string) {
	e.Key = e.Key[:0]
	for i, read := range e.plan.KeyParts {
		part := ToScalar(read(fields))
		if part.Kind() == value.Invalid {
			return fmt.Sprintf("the key %q: %s", e.plan.Key[i], part.Text())
		}
		if i > 0 {
			e.Key = append(e.Key, rowkey.Separator)
		}
		e.Key = part.AppendJSON(e.Key)
	}
	return ""
}

// ReadInputs fills e.Inputs, and appends to texts those that do not fit in a word. It must follow ReadKey.
func (e *Evaluator) ReadInputs(texts []byte, fields []value.Value, record []byte) (_ []byte, fault string) {
	start := len(texts)
	for i := range e.plan.Inputs {
		in := &e.plan.Inputs[i]
		v := in.form.convert(in.Eval(fields))
		word, packed := v.Pack()
		if v.Kind() == value.Invalid {
			return nil, in.source + ": " + v.Text() + e.suggestDecimalMode(v.Text())
		}
		if in.form == asRecord {
			texts, word = accumulator.AppendRaw(texts, record)
		} else if v.Kind() == value.Nested {
			texts, word = accumulator.AppendRaw(texts, v.Text())
		} else if !packed || (in.form == asIdentity && word != 0) {
			texts, word = accumulator.AppendText(texts, v)
		}
		e.Inputs[i] = word
	}
	if size := len(e.Key) + len(texts) - start; size > definition.MaxRowBytes {
		return nil, fmt.Sprintf("its key and aggregated text have %d bytes, past the limit of %d", size, definition.MaxRowBytes)
	}
	return texts, ""
}

func (e *Evaluator) suggestDecimalMode(fault string) string {
	if e.plan.Changes != definition.Debezium || !strings.HasSuffix(fault, "is not a number") {
		return ""
	}
	return "; with no schema in its events, the connector needs decimal.handling.mode=string"
}

func (f form) convert(v value.Value) value.Value {
	switch f {
	case asNumber:
		return v.AsNumber()
	case asCondition:
		if v = v.AsBool(); v.Kind() == value.Bool && !v.True() {
			return value.Value{}
		}
		return v
	case asJSON:
		return v
	case asPresence:
		if v.Kind() == value.Null {
			return v
		}
		return value.OfBool(true)
	}
	return ToScalar(v)
}

// ToScalar returns v, or an error value if it is an object or an array.
func ToScalar(v value.Value) value.Value {
	if v.Kind() == value.Nested {
		return value.OfError("an object or array is found where one value is expected")
	}
	return v
}

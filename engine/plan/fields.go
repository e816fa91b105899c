package plan

import (
	"regexp"
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"

	"troupe/codecs/event"
	"troupe/codecs/value"
	"troupe/engine/definition"
	"troupe/engine/expr"
)

// NoSlot stands for a field that is not read.
const NoSlot = -1

// NamedSlot is a field that the configuration names. Stored state lists values in the order of Plan.named.
type NamedSlot struct {
	Name string
	Slot int
	// Column is the slot of the row's top-level field that holds it, which is slot itself unless it is nested.
	Column int
	// LiteralKey is the slot of a field that, where events have it, is read in place of the computed key that names this one.
	LiteralKey int
	// compared is set for a bare name on the right of a comparison, which may be text that lacks its quotes.
	compared bool
}

func (p *Plan) slot(path []string) int {
	return p.Fields.RowSlot(path, p.Changes == definition.Debezium, false)
}

// namedSlot is slot for a field that is reported if no event has it.
func (p *Plan) namedSlot(path []string) int {
	slot := p.slot(path)
	p.reads = append(p.reads, slot)
	if slices.ContainsFunc(p.Named, func(field NamedSlot) bool { return field.Slot == slot }) {
		return slot
	}
	field := NamedSlot{Name: strings.Join(path, "."), Slot: slot, Column: slot, LiteralKey: NoSlot}
	columnLength := 1
	if p.Changes == definition.Debezium {
		path, columnLength = event.EnvelopePath(path), 2
	} else if path[0] == "payload" {
		columnLength = 2
	}
	if len(path) > columnLength && p.Upserts() {
		field.Column = p.slot(path[:columnLength])
	}
	p.Named = append(p.Named, field)
	return slot
}

// takeReads returns the slots that have been named since the last call, which are those of the formula just compiled.
func (p *Plan) takeReads() []int {
	reads := p.reads
	p.reads = nil
	return reads
}

// Field returns the function that reads an optional field such as signals.rpm.
func (p *Plan) Field(path string) expr.Func { return expr.Slot(p.slot(strings.Split(path, "."))) }

// NamedField is Field for one that the configuration names, and that is reported if no event has it.
func (p *Plan) NamedField(path string) expr.Func {
	return expr.Slot(p.namedSlot(strings.Split(path, ".")))
}

var (
	// formulaLike matches a call, or an operator with spaces around it. One that is common in a column's name, as in
	// "Plan - Type" or "Time in Stock", also needs a constant after it.
	formulaLike = regexp.MustCompile(`\w\(| ([+*%<>?]|[=!<>]=|\?\?) | ([-/]|in|is|contains|startsWith|endsWith) ([\d"'\[]|null|not )`)
	// knownCall matches the start of a call that can hardly be a column's name.
	knownCall = regexp.MustCompile(`(?i)^(` + strings.Join(expr.Functions, "|") + `)\(`)
)

// compileKey returns the function that reads a part of the key: a field, or a formula such as lower(region).
// A field with the formula's very name goes first, since results have one, and a CSV column may be named weight(kg).
func (p *Plan) compileKey(key string) (expr.Func, error) {
	if !formulaLike.MatchString(key) {
		return p.NamedField(key), nil
	}
	namedBefore := len(p.Named)
	node, err := expr.Parse(key)
	var computed expr.Func
	if err == nil {
		computed, err = expr.Compile(node, eventScope{p})
	}
	if err != nil && knownCall.MatchString(key) {
		return nil, err
	}
	if err != nil {
		p.Named = p.Named[:namedBefore]
		return p.NamedField(key), nil
	}
	literal := p.slot(strings.Split(key, "."))
	for i := namedBefore; i < len(p.Named); i++ {
		p.Named[i].LiteralKey = literal
	}
	return func(fields []value.Value) value.Value {
		if fields[literal].Kind() != value.Null {
			return fields[literal]
		}
		return computed(fields)
	}, nil
}

// noteComparisons marks the fields that stand where text would be expected, as in status != cancelled.
func (p *Plan) noteComparisons(root expr.Node) {
	ast.Find(root, func(node expr.Node) bool {
		comparison, ok := node.(*ast.BinaryNode)
		if !ok || !slices.Contains([]string{"==", "!=", "in", "contains", "startsWith", "endsWith"}, comparison.Operator) {
			return false
		}
		operands := []expr.Node{comparison.Right}
		if list, ok := comparison.Right.(*ast.ArrayNode); ok {
			operands = list.Nodes
		}
		for i := range p.Named {
			isOperand := func(operand expr.Node) bool { return operand.String() == p.Named[i].Name }
			p.Named[i].compared = p.Named[i].compared || slices.ContainsFunc(operands, isOperand)
		}
		return false
	})
}

// Lacks returns a field that the plan reads and that a table's rows do not have, or "".
func (p *Plan) Lacks(columns []string) string {
	hasColumn := func(path string) bool {
		first, _, _ := strings.Cut(path, ".")
		return slices.ContainsFunc(columns, func(column string) bool { return event.SameName(column, path) || event.SameName(column, first) })
	}
	hasLiteralKey := slices.ContainsFunc(p.Key, func(key string) bool { return formulaLike.MatchString(key) && hasColumn(key) })
	for _, field := range p.Named {
		if !hasColumn(field.Name) && !strings.HasPrefix(field.Name, "__") && (field.LiteralKey == NoSlot || !hasLiteralKey) {
			return field.Name
		}
	}
	return ""
}

// NamesField reports whether the plan names a top-level field, or one below it.
func (p *Plan) NamesField(name string) bool {
	return slices.ContainsFunc(p.Named, func(field NamedSlot) bool { return strings.HasPrefix(field.Name+".", name+".") })
}

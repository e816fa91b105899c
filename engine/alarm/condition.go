package alarm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/expr-lang/expr/ast"

	"troupe/codecs/value"
	"troupe/engine/expr"
)

const (
	// mostTests fit one input, at two bits each.
	mostTests = 24
	// A test's outcome stands for this long, for the records that lack its fields.
	standsFor = 5 * time.Minute
)

// truth is a test's outcome.
type truth byte

const (
	undecided truth = iota
	no
	yes
)

// conditions splits a rule's formulas at `and` and `or` into tests. A tracker sends its position and its engine's values
// in different reports, so each test is decided by the last record that had its fields.
type conditions struct {
	tests           []expr.Func
	when, clearWhen func([]byte) truth // of the tests' outcomes
	// mark stands above the outcomes, so that those of a record that was read before a reload are not taken for these tests'.
	mark int64
}

func (c *conditions) add(source string, scope expr.Scope) (func([]byte) truth, error) {
	node, err := expr.Parse(source)
	if err != nil {
		return nil, err
	}
	return c.split(node, scope)
}

func (c *conditions) split(node expr.Node, scope expr.Scope) (func([]byte) truth, error) {
	if n, ok := node.(*ast.BinaryNode); ok && slices.Contains([]string{"and", "&&", "or", "||"}, n.Operator) {
		left, leftErr := c.split(n.Left, scope)
		right, rightErr := c.split(n.Right, scope)
		if n.Operator == "or" || n.Operator == "||" { // one side decides, or it would never clear for a device that lacks the other
			return func(t []byte) truth { return max(left(t), right(t)) }, cmp.Or(leftErr, rightErr)
		}
		return func(t []byte) truth {
			if a, b := left(t), right(t); a != no && b != no {
				return min(a, b)
			}
			return no
		}, cmp.Or(leftErr, rightErr)
	}
	used, i := &noting{Scope: scope}, len(c.tests)
	test, err := expr.Compile(node, used)
	if ast.Find(node, mentionsNull) != nil { // it says itself what a missing field means
		used.fields = nil
	}
	c.tests = append(c.tests, func(slots []value.Value) value.Value {
		for _, field := range used.fields {
			if field(slots).Kind() == value.Null {
				return value.Value{}
			}
		}
		return test(slots).AsBool()
	})
	if i >= mostTests {
		err = fmt.Errorf("a rule may join at most %d tests with and and or", mostTests)
	}
	return func(t []byte) truth { return truth(t[i]) }, err
}

func mentionsNull(node expr.Node) bool {
	if n, ok := node.(*ast.BinaryNode); ok {
		return n.Operator == "??"
	}
	constant, ok := expr.Constant(node)
	return ok && constant.Kind() == value.Null
}

// outcomes runs the tests on a record, and packs what they say into a number.
func (c *conditions) outcomes(fields []value.Value) value.Value {
	var packed int64
	for i, test := range c.tests {
		switch v := test(fields); {
		case v.Kind() == value.Invalid:
			return v
		case v.True():
			packed |= int64(yes) << (2 * i)
		case v.Kind() == value.Bool:
			packed |= int64(no) << (2 * i)
		}
	}
	if packed != 0 {
		packed |= c.mark << (2 * mostTests)
	}
	return value.OfInt(packed)
}

// verdict brings a key's outcomes up to date with a record's.
func (c *conditions) verdict(packed, at int64, outcomes []byte, decidedAt []int64) byte {
	for i := range c.tests {
		if outcome := byte(packed >> (2 * i) & 3); outcome != byte(undecided) {
			outcomes[i], decidedAt[i] = outcome, at
		} else if at-decidedAt[i] > int64(standsFor) {
			outcomes[i] = byte(undecided)
		}
	}
	switch holds := c.when(outcomes); {
	case packed == 0:
	case holds == yes:
		return raise
	case c.clearWhen != nil && c.clearWhen(outcomes) == yes, c.clearWhen == nil && holds == no:
		return clears
	case holds == no:
		return hold
	}
	return unknown
}

// noting lists the fields that a formula reads.
type noting struct {
	expr.Scope
	fields []expr.Func
}

func (n *noting) Name(path []string) (expr.Func, error) {
	field, err := n.Scope.Name(path)
	n.fields = append(n.fields, field)
	return field, err
}

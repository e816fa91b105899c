// Package expr compiles the expressions of a configuration into functions over exact values.
// The syntax is that of expr-lang, whose own evaluator works in floating point and is not used.
package expr

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"

	"troupe/codecs/value"
)

// Node is a parsed expression. Its String is the same however the source was spaced.
type Node = ast.Node

// Func computes a value from the slots that its Scope handed out.
type Func func(slots []value.Value) value.Value

// Scope gives meaning to names.
type Scope interface {
	// Name resolves a path such as after.region.
	Name(path []string) (Func, error)
	// Call resolves a function that this package does not have.
	Call(name string, args []Node) (Func, error)
}

// Slot returns the function that reads one slot.
func Slot(i int) Func { return func(slots []value.Value) value.Value { return slots[i] } }

// Parse reads an expression.
func Parse(source string) (Node, error) {
	config := conf.CreateNew()
	for _, name := range builtin.Names {
		config.Functions[name] = nil // so that sum and count parse as plain calls
	}
	tree, err := parser.ParseWithConfig(rewriteNullTests(source), config)
	if syntax, ok := errors.AsType[*file.Error](err); ok {
		return nil, fmt.Errorf("%s at character %d%s", syntax.Message, syntax.Column+1, sqlHint(source))
	} else if err != nil {
		return nil, err
	}
	return tree.Node, nil
}

// nullTestOrString matches string literals too, so that their contents are not rewritten.
var nullTestOrString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\x60[^\x60]*\x60|(?i:\bis\s+(not\s+)?null\b)`)

// rewriteNullTests turns SQL's IS [NOT] NULL into a comparison of the same length, so that errors keep their positions.
func rewriteNullTests(source string) string {
	return nullTestOrString.ReplaceAllStringFunc(source, func(match string) string {
		switch lower := strings.ToLower(match); {
		case !strings.HasPrefix(lower, "is"):
			return match
		case strings.Contains(lower, "not"):
			return fmt.Sprintf("%-*s", len(match), "!= null")
		}
		return fmt.Sprintf("%-*s", len(match), "== null")
	})
}

// Functions lists the functions on single values.
var Functions = []string{"abs", "round", "floor", "ceil", "lower", "upper"}

func sqlHint(source string) string {
	for _, habit := range [][2]string{
		{" = ", "=="}, {"<>", "!="}, {" AND ", "and"}, {" OR ", "or"}, {"(*)", "count()"}, {" IS ", "=="}, {" is ", "=="},
	} {
		if strings.Contains(source, habit[0]) {
			return "; write " + habit[1]
		}
	}
	return ""
}

// Compile turns a parsed expression into a function.
func Compile(node Node, scope Scope) (Func, error) {
	if constant, ok := Constant(node); ok {
		return func([]value.Value) value.Value { return constant }, nil
	}
	if path, ok := pathOf(node); ok {
		return scope.Name(path)
	}
	switch n := node.(type) {
	case *ast.UnaryNode:
		return apply(n.Operator, scope, n.Node)
	case *ast.ConditionalNode:
		return apply("?:", scope, n.Cond, n.Exp1, n.Exp2)
	case *ast.BinaryNode:
		if list, ok := n.Right.(*ast.ArrayNode); ok && n.Operator == "in" {
			return apply("in list", scope, append([]Node{n.Left}, list.Nodes...)...)
		}
		return apply(n.Operator, scope, n.Left, n.Right)
	case *ast.CallNode:
		name := strings.ToLower(n.Callee.String())
		if _, ok := unary[name]; ok {
			return apply(name, scope, n.Arguments...)
		}
		return scope.Call(name, n.Arguments)
	}
	return nil, fmt.Errorf("%s is not supported here", node)
}

// Constant returns the value of a literal.
func Constant(node Node) (value.Value, bool) {
	switch n := node.(type) {
	case *ast.NilNode:
		return value.Value{}, true
	case *ast.IdentifierNode:
		return value.Value{}, n.Value == "null"
	case *ast.BoolNode:
		return value.OfBool(n.Value), true
	case *ast.StringNode:
		return value.OfText(n.Value), true
	case *ast.IntegerNode:
		return value.OfInt(int64(n.Value)), true
	case *ast.FloatNode: // the shortest spelling of the float is the decimal that was typed
		return value.ParseNumber(strconv.FormatFloat(n.Value, 'g', -1, 64))
	}
	return value.Value{}, false
}

func pathOf(node Node) ([]string, bool) {
	switch n := node.(type) {
	case *ast.IdentifierNode:
		if n.Value == "$env" { // $env["unit price"] names a field that is no identifier
			return nil, true
		}
		return []string{n.Value}, true
	case *ast.ChainNode:
		return pathOf(n.Node)
	case *ast.MemberNode:
		path, ok := pathOf(n.Node)
		switch property := n.Property.(type) {
		case *ast.StringNode:
			return append(path, property.Value), ok
		case *ast.IntegerNode:
			return append(path, strconv.Itoa(property.Value)), ok
		}
	}
	return nil, false
}

func apply(operator string, scope Scope, operands ...Node) (Func, error) {
	args := make([]Func, len(operands))
	for i, operand := range operands {
		var err error
		if args[i], err = Compile(operand, scope); err != nil {
			return nil, err
		}
	}
	if f := combine(operator, args); f != nil {
		return f, nil
	}
	return nil, fmt.Errorf("%q is not supported with these operands", operator)
}

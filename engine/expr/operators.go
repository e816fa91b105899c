package expr

import (
	"fmt"
	"strings"

	"troupe/codecs/value"
)

// combine returns nil for an operator that does not exist.
func combine(operator string, args []Func) Func {
	if op, ok := unary[operator]; ok && len(args) == 1 {
		return func(slots []value.Value) value.Value { return op(args[0](slots)) }
	}
	if op, ok := binary[operator]; ok && len(args) == 2 {
		left, right := args[0], args[1]
		return func(slots []value.Value) value.Value { return op(left(slots), right(slots)) }
	}
	switch operator {
	case "and", "&&":
		return logical(args[0], args[1], false)
	case "or", "||":
		return logical(args[0], args[1], true)
	case "?:":
		return choice(args[0], args[1], args[2])
	case "in list":
		return membership(args[0], args[1:])
	}
	return nil
}

var unary = map[string]func(value.Value) value.Value{
	"!": not, "not": not,
	"+": value.Value.AsNumber,
	"-": negate,
	"abs": func(v value.Value) value.Value {
		if v = v.AsNumber(); v.Kind() == value.Number && value.Compare(v, value.OfInt(0)) < 0 {
			return negate(v)
		}
		return v
	},
	"round": onNumber(func(v value.Value) value.Value { return value.Round(v, 0) }),
	"floor": onNumber(value.Floor),
	"ceil":  onNumber(func(v value.Value) value.Value { return negate(value.Floor(negate(v))) }),
	"lower": onText(strings.ToLower),
	"upper": onText(strings.ToUpper),
}

var binary = map[string]func(a, b value.Value) value.Value{
	"+":  arithmetic(value.Add),
	"-":  arithmetic(value.Subtract),
	"*":  arithmetic(value.Multiply),
	"/":  Divide,
	"%":  arithmetic(value.Remainder),
	"==": equal,
	"!=": func(a, b value.Value) value.Value { return not(equal(a, b)) },
	"<":  ordering(func(order int) bool { return order < 0 }),
	"<=": ordering(func(order int) bool { return order <= 0 }),
	">":  ordering(func(order int) bool { return order > 0 }),
	">=": ordering(func(order int) bool { return order >= 0 }),
	"??": func(a, b value.Value) value.Value {
		if a.Kind() == value.Null {
			return b
		}
		return a
	},
	"round":      arithmetic(roundToPlaces),
	"contains":   textTest(strings.Contains),
	"startsWith": textTest(strings.HasPrefix),
	"endsWith":   textTest(strings.HasSuffix),
}

// Divide is the operator /.
var Divide = arithmetic(value.Divide)

func arithmetic(op func(a, b value.Value) value.Value) func(a, b value.Value) value.Value {
	return func(a, b value.Value) value.Value {
		if a.Kind() != value.Number || b.Kind() != value.Number {
			switch a, b = a.AsNumber(), b.AsNumber(); {
			case b.Kind() == value.Invalid:
				return b
			case a.Kind() != value.Number:
				return a
			case b.Kind() != value.Number:
				return b
			}
		}
		return op(a, b)
	}
}

func roundToPlaces(v, places value.Value) value.Value {
	count, ok := places.Truncate()
	if !ok || max(count, -count) > value.MaxDigits {
		return value.OfError(fmt.Sprintf("round() takes -%d to %[1]d places, not %s", value.MaxDigits, places.Describe()))
	}
	return value.Round(v, int32(count))
}

func onNumber(op func(value.Value) value.Value) func(value.Value) value.Value {
	return func(v value.Value) value.Value {
		v = v.AsNumber()
		if v.Kind() != value.Number {
			return v
		}
		return op(v)
	}
}

func negate(v value.Value) value.Value {
	if v = v.AsNumber(); v.Kind() != value.Number {
		return v
	}
	return value.Subtract(value.OfInt(0), v)
}

func not(v value.Value) value.Value {
	if v = v.AsBool(); v.Kind() == value.Invalid {
		return v
	}
	return value.OfBool(!v.True())
}

// equal treats null as a value, so that status != "test" keeps an event with no status.
func equal(a, b value.Value) value.Value {
	either := func(kind value.Kind) bool { return a.Kind() == kind || b.Kind() == kind }
	switch {
	case a.Kind() == value.Text && b.Kind() == value.Text:
		return value.OfBool(a.Text() == b.Text())
	case a.Kind() == value.Invalid:
		return a
	case b.Kind() == value.Invalid:
		return b
	case either(value.Null):
		return value.OfBool(a.Kind() == b.Kind())
	case either(value.Bool) && !either(value.Number):
		a, b = a.AsBool(), b.AsBool()
	}
	a, b = a.AsNumber(), b.AsNumber()
	return value.OfBool(a.Kind() == value.Number && b.Kind() == value.Number && value.Compare(a, b) == 0)
}

func ordering(holds func(order int) bool) func(a, b value.Value) value.Value {
	numbers := arithmetic(func(a, b value.Value) value.Value { return value.OfBool(holds(value.Compare(a, b))) })
	return func(a, b value.Value) value.Value {
		result := numbers(a, b)
		// Two null markers, such as the country code "NA" twice, are text too.
		if a.Kind() == value.Text && b.Kind() == value.Text && (result.Kind() == value.Invalid || bothNull(a, b)) {
			return value.OfBool(holds(strings.Compare(a.Text(), b.Text())))
		}
		return result
	}
}

func bothNull(a, b value.Value) bool {
	return a.AsNumber().Kind() == value.Null && b.AsNumber().Kind() == value.Null
}

func onText(change func(string) string) func(value.Value) value.Value {
	return func(v value.Value) value.Value {
		if v.Kind() != value.Text {
			return v
		}
		return value.OfText(change(v.Text()))
	}
}

func textTest(test func(text, part string) bool) func(a, b value.Value) value.Value {
	return func(a, b value.Value) value.Value {
		return value.OfBool(a.Kind() == value.Text && b.Kind() == value.Text && test(a.Text(), b.Text()))
	}
}

func logical(left, right Func, decisive bool) Func {
	return func(slots []value.Value) value.Value {
		if v := left(slots).AsBool(); v.Kind() == value.Invalid || v.True() == decisive {
			return v
		}
		return right(slots).AsBool()
	}
}

func choice(condition, then, otherwise Func) Func {
	return func(slots []value.Value) value.Value {
		switch v := condition(slots).AsBool(); {
		case v.Kind() == value.Invalid:
			return v
		case v.True():
			return then(slots)
		}
		return otherwise(slots)
	}
}

func membership(item Func, list []Func) Func {
	return func(slots []value.Value) value.Value {
		v := item(slots)
		for _, member := range list {
			if same := equal(v, member(slots)); same.True() || same.Kind() == value.Invalid {
				return same
			}
		}
		return value.OfBool(false)
	}
}

package expr

import (
	"errors"
	"strings"
	"testing"

	"troupe/codecs/value"
)

type constants map[string]string

func (c constants) Call(string, []Node) (Func, error) { return nil, errors.New("no such function") }

func (c constants) Name(path []string) (Func, error) {
	return func([]value.Value) (v value.Value) {
		if raw, ok := c[strings.Join(path, ".")]; ok {
			return value.ParseJSON(raw)
		}
		return v
	}, nil
}

func evaluate(source string) string {
	node, err := Parse(source)
	if err != nil {
		return err.Error()
	}
	f, err := Compile(node, constants{"price": "19.99", "quoted": `"3"`, "name": `"East"`, "flag": `"yes"`, "a.b.0": "7", "unit price": "2", "count": "4"})
	if err != nil {
		return err.Error()
	}
	if v := f(nil); v.Kind() != value.Invalid {
		return string(v.AppendJSON(nil))
	}
	return f(nil).Text()
}

func TestFormulas(t *testing.T) {
	for source, want := range map[string]string{
		`0.1 + 0.2`: "0.3", `price * quoted`: "59.97", `2 / 3`: "0.666666666667", `1 / 0`: "null", `7 % 4 - -1`: "4", `abs(-price)`: "19.99",
		`missing * 2`: "null", `missing ?? 5`: "5", `missing != "test"`: "true", `missing == null`: "true", `missing > 1`: "null", `not missing`: "true",
		`quoted == 3`: "true", `quoted < "20"`: "true", `name < "West"`: "true", `flag == true`: "true", `name == 0`: "false",
		`lower(name) in ["east", "west"]`: "true", `name not in ["East"]`: "false", `name startsWith "E" && flag`: "true",
		`price > 10 ? "big" : "small"`: `"big"`, `1 < price < 20`: "true", `a.b[0] + $env["unit price"] + count`: "13", `false and name`: "false",
		`name * 2`: `"East" is not a number`, `name or true`: `"East" is not true or false`,
		`name = "x"`: `unexpected token Operator("=") at character 6; write ==`, `price in name`: `"in" is not supported with these operands`,
	} {
		if got := evaluate(source); got != want {
			t.Errorf("%s gives %s, want %s", source, got, want)
		}
	}
}

func FuzzFormulasAreDeterministic(f *testing.F) {
	f.Add(`price > 1 ? abs(a.b[0]) : -"x"`)
	f.Add(`abs() ?? lower(1, 2) in []`)
	f.Fuzz(func(t *testing.T, source string) {
		if first, second := evaluate(source), evaluate(source); first != second {
			t.Fatalf("%s, then %s", first, second)
		}
	})
}

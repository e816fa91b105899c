package value

import (
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var decimals = rapid.OneOf(
	rapid.StringMatching(`-?[0-9]{1,4}(\.[0-9]{1,4})?`),
	rapid.StringMatching(`-?[0-9]{1,22}(\.[0-9]{1,22})?(e-?[0-9]{1,2})?`),
	rapid.SampledFrom([]string{"9223372036854775807", "-9223372036854775808", "36028797018963967", "-36028797018963968", "0.000"}),
)

func exact(t rapid.TB, text string) (Value, *big.Rat) {
	v, ok := ParseNumber(text)
	r, _ := new(big.Rat).SetString(text)
	if !ok {
		t.Fatalf("%s does not parse", text)
	}
	return v, r
}

func expect(t rapid.TB, what string, got Value, want *big.Rat, places int) {
	spelled := strings.TrimSuffix(strings.TrimRight(want.FloatString(places), "0"), ".")
	if spelled == "-0" {
		spelled = "0"
	}
	if text := string(got.AppendJSON(nil)); text != spelled {
		t.Fatalf("%s is %s, want %s", what, text, spelled)
	}
}

func TestArithmeticIsExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			a, x := exact(t, decimals.Draw(t, "a"))
			b, y := exact(t, decimals.Draw(t, "b"))
			expect(t, "a+b", Add(a, b), new(big.Rat).Add(x, y), 300)
			expect(t, "a-b", Subtract(a, b), new(big.Rat).Sub(x, y), 300)
			expect(t, "a*b", Multiply(a, b), new(big.Rat).Mul(x, y), 300)
			if y.Sign() != 0 {
				expect(t, "a/b", Divide(a, b), new(big.Rat).Quo(x, y), QuotientPlaces)
			} else if Divide(a, b).Kind() != Null {
				t.Fatal("a/0 is not null")
			}
			if Compare(a, b) != x.Cmp(y) {
				t.Fatal("wrong order")
			}
			p, okA := a.Pack()
			q, okB := b.Pack()
			if sum, ok := AddWords(p, q); ok && okA && okB {
				expect(t, "the sum of words", Unpack(sum), new(big.Rat).Add(x, y), 300)
			}
		}
	})
}

func TestSignificant(t *testing.T) {
	for text, want := range map[string]string{
		"0": "0", "7": "7", "19.99": "20", "-1234.5": "-1230", "999.5": "1000", "0.00012349": "0.000123", "123456789012345678901234": "123000000000000000000000",
	} {
		v, _ := ParseNumber(text)
		coef, exponent := v.Significant(3)
		if got := string(OfInt(coef).Shift(exponent).AppendJSON(nil)); got != want {
			t.Errorf("%s rounds to %s, want %s", text, got, want)
		}
	}
}

func FuzzParseNumber(f *testing.F) {
	for _, seed := range []string{"1", "-0.50", "1e400", "1e401", ".5", "1.2.3", "+7", "-", "1e", "00012"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if v, ok := ParseNumber(text); ok {
			want, valid := new(big.Rat).SetString(text)
			if !valid {
				t.Fatalf("%q is accepted", text)
			}
			expect(t, text, v, want, 2*MaxDigits)
		}
	})
}

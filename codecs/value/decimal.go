package value

import (
	"cmp"
	"math"
	"math/big"
	"math/bits"
	"strconv"
	"strings"
)

const (
	// MaxDigits bounds a written number's length and exponent. Every float64 is within it.
	MaxDigits = 400
	// QuotientPlaces is the number of decimal places in a quotient.
	QuotientPlaces = 12

	// SmallDigits always fit in an int64.
	SmallDigits = 18
)

var powersOfTen = func() (powers [SmallDigits + 1]int64) {
	powers[0] = 1
	for i := 1; i < len(powers); i++ {
		powers[i] = powers[i-1] * 10
	}
	return powers
}()

// ParseNumber reads a decimal number such as 12, -0.5 or 1e3.
func ParseNumber(s string) (Value, bool) {
	if len(s) > MaxDigits {
		return Value{}, false
	}
	return parseNumber(s)
}

func parseNumber(s string) (Value, bool) {
	if s == "" {
		return Value{}, false
	}
	i, digits, point := 0, 0, -1
	if s[0] == '-' || s[0] == '+' {
		i++
	}
	var coef int64
	for ; i < len(s); i++ {
		if d := s[i] - '0'; d <= 9 {
			coef = coef*10 + int64(d)
			digits++
		} else if s[i] == '.' && point < 0 {
			point = digits
		} else {
			break
		}
	}
	if digits == 0 {
		return Value{}, false
	}
	v := Value{kind: Number, coef: coef}
	if point >= 0 {
		v.scale = int32(digits - point)
	}
	if s[0] == '-' {
		v.coef = -coef
	}
	if digits > SmallDigits {
		wide, _ := new(big.Int).SetString(strings.Replace(s[:i], ".", "", 1), 10)
		v = ofBig(wide, v.scale)
	}
	if i == len(s) {
		return v, true
	}
	exponent, err := strconv.Atoi(s[i+1:])
	if s[i]|0x20 != 'e' || err != nil || exponent > MaxDigits || exponent < -MaxDigits {
		return Value{}, false
	}
	return v.Shift(int32(exponent)), true
}

// Shift multiplies the number v by 10 to the power of n.
func (v Value) Shift(n int32) Value {
	if v.scale < n {
		if coef, ok := v.smallAt(n); ok {
			return OfInt(coef)
		}
		return ofBig(v.bigAt(n), 0)
	}
	v.scale -= n
	return v
}

// Truncate returns the whole part of v, if that is a number and an int64 holds it.
func (v Value) Truncate() (int64, bool) {
	if v.kind != Number {
		return 0, false
	}
	if v.small() && v.scale == 0 {
		return v.coef, true
	}
	if v.small() && v.scale <= SmallDigits {
		return v.coef / powersOfTen[v.scale], true
	}
	whole := new(big.Int).Quo(v.bigAt(v.scale), bigPowerOfTen(v.scale))
	return whole.Int64(), whole.IsInt64()
}

// Significant rounds the number v to n significant digits, as coef × 10^exponent.
// Unless it is zero, coef has exactly n digits.
func (v Value) Significant(n int) (coef int64, exponent int32) {
	coef, exponent = v.coef, -v.scale
	if !v.small() {
		wide := v.bigAt(v.scale)
		extra := int32(len(wide.Text(10)) - SmallDigits)
		coef, exponent = wide.Quo(wide, bigPowerOfTen(extra)).Int64(), exponent+extra
	}
	if coef == 0 {
		return 0, 0
	}
	size, least := magnitude(coef), uint64(powersOfTen[n-1])
	for ; size >= least*100; size /= 10 {
		exponent++
	}
	for ; size < least; size *= 10 {
		exponent--
	}
	for ; size >= least*10; size = (size + 5) / 10 {
		exponent++
	}
	if coef < 0 {
		return -int64(size), exponent
	}
	return int64(size), exponent
}

// Add returns the exact sum of two numbers.
func Add(a, b Value) Value {
	scale := max(a.scale, b.scale)
	x, okX := a.smallAt(scale)
	y, okY := b.smallAt(scale)
	if sum := x + y; okX && okY && (sum > x) == (y > 0) {
		return Value{kind: Number, coef: sum, scale: scale}
	}
	return ofBig(new(big.Int).Add(a.bigAt(scale), b.bigAt(scale)), scale)
}

// Subtract returns the exact difference of two numbers.
func Subtract(a, b Value) Value { return Add(a, Multiply(b, OfInt(-1))) }

// Multiply returns the exact product of two numbers.
func Multiply(a, b Value) Value {
	if product, ok := multiply(a.coef, b.coef); ok && a.small() && b.small() {
		return Value{kind: Number, coef: product, scale: a.scale + b.scale}
	}
	return ofBig(new(big.Int).Mul(a.bigAt(a.scale), b.bigAt(b.scale)), a.scale+b.scale)
}

// Divide returns a / b to QuotientPlaces, with halves rounded away from zero, or null if b is zero.
func Divide(a, b Value) Value {
	if b.coef == 0 {
		return Value{}
	}
	if shift := QuotientPlaces + b.scale - a.scale; a.small() && b.small() && shift >= 0 && shift <= SmallDigits {
		high, low := bits.Mul64(magnitude(a.coef), uint64(powersOfTen[shift]))
		if divisor := magnitude(b.coef); high < divisor/4 { // the quotient fits in 62 bits
			quotient, rest := bits.Div64(high, low, divisor)
			if rest >= divisor-rest {
				quotient++
			}
			if (a.coef < 0) != (b.coef < 0) {
				quotient = -quotient
			}
			return Value{kind: Number, coef: int64(quotient), scale: QuotientPlaces}
		}
	}
	scale := max(a.scale, b.scale)
	quotient, _ := parseNumber(new(big.Rat).SetFrac(a.bigAt(scale), b.bigAt(scale)).FloatString(QuotientPlaces))
	return quotient
}

// Remainder returns what is left of a after taking out whole multiples of b, or null if b is zero.
func Remainder(a, b Value) Value {
	if b.coef == 0 {
		return Value{}
	}
	scale := max(a.scale, b.scale)
	x, okX := a.smallAt(scale)
	if y, okY := b.smallAt(scale); okX && okY {
		return Value{kind: Number, coef: x % y, scale: scale}
	}
	return ofBig(new(big.Int).Rem(a.bigAt(scale), b.bigAt(scale)), scale)
}

// Compare orders two numbers.
func Compare(a, b Value) int {
	scale := max(a.scale, b.scale)
	x, okX := a.smallAt(scale)
	if y, okY := b.smallAt(scale); okX && okY {
		return cmp.Compare(x, y)
	}
	return a.bigAt(scale).Cmp(b.bigAt(scale))
}

func (v Value) appendNumber(buf []byte) []byte {
	start := len(buf)
	if !v.small() {
		buf = v.bigAt(v.scale).Append(buf, 10)
	} else {
		buf = strconv.AppendInt(buf, v.coef, 10)
	}
	if v.coef == 0 {
		return buf
	}
	if buf[start] == '-' {
		start++
	}
	scale := int(v.scale)
	for ; scale > 0 && buf[len(buf)-1] == '0'; scale-- {
		buf = buf[:len(buf)-1]
	}
	if scale == 0 {
		return buf
	}
	for len(buf)-start <= scale {
		buf = insert(buf, start, '0')
	}
	return insert(buf, len(buf)-scale, '.')
}

func insert(buf []byte, at int, c byte) []byte {
	buf = append(buf, 0)
	copy(buf[at+1:], buf[at:])
	buf[at] = c
	return buf
}

// smallAt returns v's coefficient at a scale no less than its own, if an int64 holds it.
func (v Value) smallAt(scale int32) (int64, bool) {
	if scale == v.scale {
		return v.coef, v.small()
	}
	if !v.small() || scale-v.scale > SmallDigits {
		return 0, false
	}
	return multiply(v.coef, powersOfTen[scale-v.scale])
}

func (v Value) small() bool { return v.text == "" }

// bigAt is smallAt without the limit.
func (v Value) bigAt(scale int32) *big.Int {
	coef := big.NewInt(v.coef)
	if !v.small() {
		if coef.SetBytes([]byte(v.text)); v.coef < 0 {
			coef.Neg(coef)
		}
	}
	if scale == v.scale {
		return coef
	}
	return coef.Mul(coef, bigPowerOfTen(scale-v.scale))
}

func ofBig(coef *big.Int, scale int32) Value {
	if coef.IsInt64() {
		return Value{kind: Number, coef: coef.Int64(), scale: scale}
	}
	return Value{kind: Number, text: string(coef.Bytes()), coef: int64(coef.Sign()), scale: scale}
}

func bigPowerOfTen(n int32) *big.Int {
	if n <= SmallDigits {
		return big.NewInt(powersOfTen[n])
	}
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil)
}

func multiply(a, b int64) (int64, bool) {
	high, low := bits.Mul64(magnitude(a), magnitude(b))
	return a * b, high == 0 && low <= math.MaxInt64
}

func magnitude(n int64) uint64 {
	if n < 0 {
		return -uint64(n)
	}
	return uint64(n)
}

// Float returns the nearest float, or nearly, and zero for what is not a number.
func (v Value) Float() float64 {
	if v.kind == Number && !v.small() {
		f, _ := strconv.ParseFloat(string(v.appendNumber(nil)), 64) // too large is infinite
		return f
	} else if v.kind != Number {
		return 0
	}
	return float64(v.coef) / math.Pow10(int(v.scale))
}

// Floor returns the greatest whole number that is not above the number v.
func Floor(v Value) Value {
	fraction := Remainder(v, OfInt(1))
	if Compare(fraction, OfInt(0)) < 0 {
		fraction = Add(fraction, OfInt(1))
	}
	return Subtract(v, fraction)
}

// Round rounds the number v to a count of decimal places, with halves away from zero, as SQL's round does.
// A negative count rounds to tens, hundreds and so on.
func Round(v Value, places int32) Value {
	half := OfDecimal(5, 1)
	if Compare(v, OfInt(0)) < 0 {
		half = OfDecimal(-5, 1)
	}
	shifted := Add(v.Shift(places), half)
	return Subtract(shifted, Remainder(shifted, OfInt(1))).Shift(-places)
}

package value

// Word is a value in eight bytes with no pointer, so that millions of them cost the collector nothing.
// The low byte is a tag and the rest a signed payload. Zero is null. Words are stored: keep the encoding.
type Word = int64

const (
	tagBits = 8
	tagMask = 1<<tagBits - 1
	// A tag from 1 to lastNumberTag is a number's scale plus one.
	lastNumberTag = 250
	boolTag       = 254
	refTag        = 255
)

// Pack returns v as a word, unless v is text or a number too long for one.
func (v Value) Pack() (Word, bool) {
	switch v.kind {
	case Number:
		word := v.coef<<tagBits | int64(v.scale+1)
		return word, v.small() && v.scale < lastNumberTag && word>>tagBits == v.coef
	case Bool:
		return v.coef<<tagBits | boolTag, true
	}
	return 0, v.kind == Null
}

// Unpack is the reverse of Pack.
func Unpack(w Word) Value {
	switch tag := w & tagMask; tag {
	case 0:
		return Value{}
	case boolTag:
		return OfBool(w>>tagBits != 0)
	default:
		return Value{kind: Number, coef: w >> tagBits, scale: int32(tag - 1)}
	}
}

// Ref returns a word that stands for something kept elsewhere, at a place that only its keeper understands.
func Ref(index int) Word { return int64(index)<<tagBits | refTag }

// Deref is the reverse of Ref.
func Deref(w Word) (index int, ok bool) { return int(w >> tagBits), w&tagMask == refTag }

// SameScale reports whether a and b are numbers of one scale. Such words order as their numbers do.
func SameScale(a, b Word) bool { return (a^b)&tagMask == 0 && uint8(a-1) < lastNumberTag }

// AddWords adds two numbers without unpacking them, if they have one scale and the sum fits.
func AddWords(a, b Word) (Word, bool) {
	addend := b &^ tagMask
	sum := a + addend
	return sum, SameScale(a, b) && (sum > a) == (addend > 0)
}

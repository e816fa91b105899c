// Package jt808 speaks JT/T 808, in its editions of 2011, 2013 and 2019.
package jt808

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

// The ids of messages.
const (
	DeviceAnswer  = 0x0001
	Heartbeat     = 0x0002
	Logout        = 0x0003
	TimeRequest   = 0x0004
	Register      = 0x0100
	Authenticate  = 0x0102
	Location      = 0x0200
	Located       = 0x0201
	Batch         = 0x0704
	CAN           = 0x0705
	ServerAnswer  = 0x8001
	ResendParts   = 0x8003
	TimeAnswer    = 0x8004
	Registered    = 0x8100
	SetParameters = 0x8103
	Locate        = 0x8201
	ShowText      = 0x8300
)

const (
	delimiter = 0x7e
	escape    = 0x7d
	mostBody  = 0x3ff
	// mostSpan is the longest frame between its delimiters, with every byte escaped.
	mostSpan = 2 * (21 + mostBody + 1)

	encryptedBits = 0x1c00
	partBit       = 0x2000
	editionBit    = 0x4000
)

// What can be wrong with a frame. Each text is the reason under which it is counted.
var (
	ErrChecksum = errors.New("checksum")
	ErrLength   = errors.New("length")
	errEscape   = errors.New("escape")
)

var be = binary.BigEndian

// Frame is one message, or one part of a long one.
type Frame struct {
	Address
	ID, Serial   uint16
	Total, Index uint16 // zero unless it is a part
	Encrypted    bool
	Body         []byte
}

// Address is a device's number, and the form of header that it uses.
type Address struct {
	// Phone is in BCD. Before 2019 it has only the last six bytes.
	Phone   [10]byte
	Is2019  bool
	Version byte
}

// AddressOf is the reverse of Device, for the header of 2013. The number must have at most 12 digits.
func AddressOf(device string) (a Address) {
	_, _ = hex.Decode(a.Phone[:], fmt.Appendf(nil, "%020s", device))
	return a
}

// Device returns the number with no leading zeros, so that it is the same in every edition.
func (a Address) Device() string {
	return cmp.Or(strings.TrimLeft(hex.EncodeToString(a.Phone[:]), "0"), "0")
}

// Parse reads what lies between two delimiters. It unescapes in place, and the body points there.
func Parse(span []byte) (f Frame, err error) {
	plain, sum := span[:0], byte(0)
	for i := 0; i < len(span); i++ {
		b := span[i]
		if b == escape && i+1 < len(span) { // some devices leave a checksum of 7D as it is
			if i++; span[i] != 1 && span[i] != 2 {
				return f, errEscape
			}
			b += span[i] - 1
		}
		plain, sum = append(plain, b), sum^b
	}
	if len(plain) < 13 {
		return f, ErrLength
	} else if sum != 0 {
		return f, ErrChecksum
	}
	properties, rest, phone := be.Uint16(plain[2:]), plain[4:len(plain)-1], f.Phone[4:]
	if f.Is2019 = properties&editionBit != 0; f.Is2019 {
		f.Version, rest, phone = rest[0], rest[1:], f.Phone[:]
	}
	header := len(phone) + 2
	if properties&partBit != 0 {
		header += 4
	}
	if len(rest) != header+int(properties&mostBody) {
		return f, ErrLength
	}
	f.ID, f.Encrypted, f.Body = be.Uint16(plain), properties&encryptedBits != 0, rest[header:]
	rest = rest[copy(phone, rest):]
	if f.Serial = be.Uint16(rest); properties&partBit != 0 {
		if f.Total, f.Index = be.Uint16(rest[2:]), be.Uint16(rest[4:]); f.Index == 0 || f.Index > f.Total {
			return f, ErrLength
		}
	}
	return f, nil
}

// Append adds the frame as it goes on the wire.
func (f Frame) Append(buf []byte) []byte {
	properties := uint16(len(f.Body))
	if f.Total > 0 {
		properties |= partBit
	}
	header := be.AppendUint16(make([]byte, 0, 21), f.ID)
	if f.Is2019 {
		header = append(append(be.AppendUint16(header, properties|editionBit), f.Version), f.Phone[:]...)
	} else {
		header = append(be.AppendUint16(header, properties), f.Phone[4:]...)
	}
	if header = be.AppendUint16(header, f.Serial); f.Total > 0 {
		header = be.AppendUint16(be.AppendUint16(header, f.Total), f.Index)
	}
	var sum byte
	buf = append(buf, delimiter)
	for _, part := range [...][]byte{header, f.Body} {
		for _, b := range part {
			buf, sum = appendEscaped(buf, b), sum^b
		}
	}
	return append(appendEscaped(buf, sum), delimiter)
}

func appendEscaped(buf []byte, b byte) []byte {
	if b == escape || b == delimiter {
		return append(buf, escape, b-escape+1)
	}
	return append(buf, b)
}

// Splitter cuts a stream into frames. Every delimiter may both end one and start one, so it recovers from any damage.
type Splitter struct {
	rest   []byte
	inside bool
}

// Split shows visit each frame that data completes, or what is wrong with it.
func (s *Splitter) Split(data []byte, visit func(Frame, error)) {
	for len(data) > 0 {
		span, after, ended := bytes.Cut(data, []byte{delimiter})
		if s.inside && len(s.rest)+len(span) > mostSpan {
			s.rest, s.inside = nil, false
		}
		switch data = after; {
		case !s.inside && len(span) > 0:
			visit(Frame{}, ErrLength)
		case !ended:
			s.rest = append(s.rest, span...)
		case s.rest != nil:
			visit(Parse(append(s.rest, span...)))
			s.rest = nil
		case len(span) > 0:
			visit(Parse(span))
		}
		s.inside = s.inside || ended
	}
}

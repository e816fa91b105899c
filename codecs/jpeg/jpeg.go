// Package jpeg checks a JPEG's structure without decoding it, so that a decoder never sees one that is huge or cut off.
package jpeg

import (
	"bytes"
	"encoding/binary"

	"troupe/codecs/wire"
)

// The limits of a picture. As base64, the largest still fits a WebSocket message.
const (
	MaxBytes  = 12_000_000
	MaxPixels = 51_000_000
	// Each scan is a pass over the whole picture. Encoders write about ten.
	maxScans = 64
)

const (
	startOfImage = 0xd8
	endOfImage   = 0xd9
	startOfScan  = 0xda
)

// Layout is a picture's size as stored, before any EXIF rotation.
type Layout struct {
	Width, Height int
	// End is where the end marker is. Phones put more after it.
	End int
}

// Check walks a JPEG's segments. Its errors are faults.
func Check(data []byte) (l Layout, err error) {
	if len(data) > MaxBytes {
		return l, wire.Errorf(wire.TooLarge, "the picture has %d bytes, and the limit is %d", len(data), MaxBytes)
	}
	return CheckStructure(data)
}

// CheckStructure is Check with no limit on bytes.
func CheckStructure(data []byte) (l Layout, err error) {
	if !bytes.HasPrefix(data, []byte{0xff, startOfImage}) {
		return l, wire.Errorf(wire.BadRequest, "the picture is not a JPEG")
	}
	for at, scans := 2, 0; err == nil; {
		marker, body, next := segment(data, at)
		switch at = next; {
		case next < 0:
			err = wire.Errorf(wire.BadRequest, "the JPEG is cut off")
		case marker == endOfImage && scans > 0:
			l.End = next - 2
			return l, nil
		case marker == startOfScan && l.Width > 0:
			if scans++; scans > maxScans {
				err = wire.Errorf(wire.TooLarge, "the JPEG has more than %d scans", maxScans)
			}
		case isFrameHeader(marker) && l.Width == 0 && len(body) >= 5:
			l.Height, l.Width = int(binary.BigEndian.Uint16(body[1:])), int(binary.BigEndian.Uint16(body[3:]))
			if pixels := int64(l.Width) * int64(l.Height); pixels == 0 {
				err = wire.Errorf(wire.BadRequest, "the JPEG has no pixels")
			} else if pixels > MaxPixels {
				err = wire.Errorf(wire.TooLarge, "the JPEG is %d×%d, and the limit is %d pixels", l.Width, l.Height, MaxPixels)
			}
		case marker < 0xc0, isFrameHeader(marker), marker == startOfImage, marker == endOfImage, marker == startOfScan:
			err = wire.Errorf(wire.BadRequest, "the JPEG is damaged: marker %02X is out of place", marker)
		}
	}
	return l, err
}

func isFrameHeader(marker byte) bool {
	return marker&0xf0 == 0xc0 && marker != 0xc4 && marker != 0xc8 && marker != 0xcc
}

// segment finds the next marker, past any coded data. Next is negative if the data ends first.
func segment(data []byte, at int) (marker byte, body []byte, next int) {
	for marker == 0 || marker == 0xff || marker&0xf8 == 0xd0 { // stuffing, fill and restarts
		i := bytes.IndexByte(data[at:], 0xff)
		if at += i + 1; i < 0 || at == len(data) {
			return 0, nil, -1
		}
		marker = data[at]
	}
	if at++; marker < 0xc0 || marker == startOfImage || marker == endOfImage {
		return marker, nil, at
	} else if at+2 > len(data) {
		return 0, nil, -1
	}
	if next = at + max(2, int(binary.BigEndian.Uint16(data[at:]))); next > len(data) {
		return 0, nil, -1
	}
	return marker, data[at+2 : next], next
}

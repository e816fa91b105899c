// Package picture checks a JPEG, PNG or TIFF from its header, and has the messages of an OCR process.
package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	_ "image/png" // for DecodeConfig

	"golang.org/x/image/tiff"

	"troupe/codecs/jpeg"
	"troupe/codecs/wire"
)

// MaxBytes is the most in a picture.
const MaxBytes = 25 << 20

// Check returns a fault for what is no picture or is too large, and otherwise how the picture is turned.
func Check(data []byte) (orientation int32, err error) {
	if bytes.HasPrefix(data, []byte{0xff, 0xd8}) {
		_, err := jpeg.CheckStructure(data)
		return orientationOf(data), err
	}
	config, _, err := image.DecodeConfig(bytes.NewReader(data))
	if _, rare := errors.AsType[tiff.UnsupportedError](err); rare { // the worker reads more kinds, and checks the size too
		return 0, nil
	} else if errors.Is(err, image.ErrFormat) {
		return 0, wire.Errorf(wire.BadRequest, "the body is not a JPEG, PNG or TIFF picture")
	} else if err != nil {
		return 0, wire.Errorf(wire.BadRequest, "the picture is damaged: %.200v", err)
	}
	return 0, CheckSize(config.Width, config.Height)
}

// CheckSize refuses a picture that would take too much memory, or that Tesseract cannot address.
func CheckSize(width, height int) error {
	const longestSide = 32_000
	if max(width, height) > longestSide || width*height > jpeg.MaxPixels {
		return wire.Errorf(wire.TooLarge, "the picture is %d×%d, and the limit is %d pixels, and %d a side", width, height, jpeg.MaxPixels, longestSide)
	}
	return nil
}

// orientationOf reads the tag with which a phone says that it was held sideways.
func orientationOf(data []byte) int32 {
	_, exif, _ := bytes.Cut(data[:min(len(data), 1<<16)], []byte("Exif\x00\x00"))
	if len(exif) < 8 {
		return 0
	}
	order := binary.ByteOrder(binary.BigEndian)
	if exif[0] == 'I' {
		order = binary.LittleEndian
	}
	directory := exif[min(int64(order.Uint32(exif[4:])), int64(len(exif))):]
	for i := 0; len(directory) >= 2+12*(i+1) && i < int(order.Uint16(directory)); i++ {
		if entry := directory[2+12*i:]; order.Uint16(entry) == 0x0112 {
			return int32(order.Uint16(entry[8:]))
		}
	}
	return 0
}

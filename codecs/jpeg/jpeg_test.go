package jpeg

import (
	"bytes"
	"image"
	"image/jpeg"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func noise(width, height int) []byte {
	picture := image.NewGray(image.Rect(0, 0, width, height))
	_, _ = rand.NewChaCha8([32]byte{}).Read(picture.Pix)
	var out bytes.Buffer
	_ = jpeg.Encode(&out, picture, nil)
	return out.Bytes()
}

func TestAThumbnailInsideAndDataBehindChangeNothing(t *testing.T) {
	plain, thumbnail := noise(64, 48), noise(8, 8)
	size := len(thumbnail) + 2
	phone := slices.Concat(plain[:2], []byte{0xff, 0xff, 0xe1, byte(size >> 8), byte(size)}, thumbnail, plain[2:])
	if l, err := Check(append(phone, thumbnail...)); err != nil || l != (Layout{64, 48, len(phone) - 2}) {
		t.Fatal(l, err)
	}
	for end := 2; end < len(phone); end++ {
		if _, err := Check(phone[:end]); err == nil || !strings.Contains(err.Error(), "cut off") {
			t.Fatalf("%d of %d bytes: %v", end, len(phone), err)
		}
	}
}

func TestRefusals(t *testing.T) {
	plain := noise(64, 48)
	for want, data := range map[string][]byte{
		"not a JPEG":  []byte("\x89PNG"),
		"65000×65000": bytes.Replace(plain, []byte{8, 0, 48, 0, 64}, []byte{8, 0xfd, 0xe8, 0xfd, 0xe8}, 1),
		"no pixels":   bytes.Replace(plain, []byte{8, 0, 48}, []byte{8, 0, 0}, 1),
		"marker D8":   slices.Concat(plain[:len(plain)-100], plain),
		"64 scans":    slices.Concat(plain[:len(plain)-2], bytes.Repeat([]byte{0xff, startOfScan, 0, 2}, 64), plain[len(plain)-2:]),
		"bytes":       make([]byte, MaxBytes+1),
	} {
		if _, err := Check(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q: %v", want, err)
		}
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(noise(9, 17))
	f.Fuzz(func(t *testing.T, data []byte) {
		l, err := Check(data)
		if config, failure := jpeg.DecodeConfig(bytes.NewReader(data)); err == nil && failure == nil && (config.Width != l.Width || config.Height != l.Height) {
			t.Fatalf("%+v, but a decoder sees %+v", l, config)
		}
	})
}

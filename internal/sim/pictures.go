package sim

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"image/png"
	"time"

	"golang.org/x/image/font"
	"golang.org/x/image/font/gofont/goregular"
	"golang.org/x/image/font/opentype"
	"golang.org/x/image/math/fixed"
)

// Page returns a PNG with lines of black text on white.
func Page(lines ...string) []byte {
	const size, pitch, margin = 28, 44, 30
	parsed, _ := opentype.Parse(goregular.TTF) // it is part of the program
	face, _ := opentype.NewFace(parsed, &opentype.FaceOptions{Size: size, DPI: 72})
	width := 0
	for _, line := range lines {
		width = max(width, font.MeasureString(face, line).Ceil())
	}
	page := image.NewGray(image.Rect(0, 0, width+2*margin, len(lines)*pitch+2*margin))
	draw.Draw(page, page.Rect, image.White, image.Point{}, draw.Src)
	for i, line := range lines {
		(&font.Drawer{Dst: page, Src: image.Black, Face: face, Dot: fixed.P(margin, margin+size+i*pitch)}).DrawString(line)
	}
	var out bytes.Buffer
	_ = png.Encode(&out, page) // to memory
	return out.Bytes()
}

// Card returns the lines of a made-up pass, five for each unit of cost.
func Card(number, cost int) (lines []string) {
	for part := range cost {
		n := number*7 + part*131
		lines = append(lines, "SITE ACCESS PERMIT", fmt.Sprintf("Permit number %06d", 100_000+n%900_000), fmt.Sprintf("Excavator, class %d, north gate", 1+n%4),
			fmt.Sprintf("Valid until 2031-%02d-%02d", 1+n%12, 1+n%28), "Show this card at the entrance")
	}
	return lines
}

// Yard returns a JPEG of a yard in which two vehicles drive, as it is at some time.
func Yard(at time.Time) []byte {
	frame := image.NewRGBA(image.Rect(0, 0, 480, 270))
	fill := func(x, y, w, h int, r, g, b uint8) {
		draw.Draw(frame, image.Rect(x, y, x+w, y+h), image.NewUniform(color.RGBA{r, g, b, 255}), image.Point{}, draw.Src)
	}
	fill(0, 0, 480, 110, 176, 206, 232)
	fill(0, 110, 480, 160, 92, 97, 106)
	for i := range 6 {
		fill(20+78*i, 62+i%2*14, 66, 48-i%2*14, uint8(150-18*i), uint8(80+14*i), uint8(70+16*i))
		fill(10+80*i, 186, 44, 4, 225, 225, 215)
	}
	for lane, paint := range []color.RGBA{{245, 185, 30, 255}, {235, 238, 242, 255}} {
		x, y := int(at.UnixMilli()/int64(14+9*lane)%620)-110, 128+76*lane
		cab := x + 68
		if lane == 0 {
			x = 400 - x
			cab = x
		}
		fill(x, y+12, 96, 24, paint.R, paint.G, paint.B)
		fill(cab, y, 28, 14, paint.R, paint.G, paint.B)
		fill(cab+5, y+4, 18, 10, 50, 80, 110)
		fill(x+10, y+32, 18, 12, 20, 20, 24)
		fill(x+68, y+32, 18, 12, 20, 20, 24)
	}
	var out bytes.Buffer
	_ = jpeg.Encode(&out, frame, nil) // to memory
	return out.Bytes()
}

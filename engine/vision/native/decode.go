//go:build native

// Package native decodes pictures, runs detectors and reads cameras, on OpenCV and ONNX Runtime.
// It runs on one thread, in a process of its own, so that no input can take a node down.
package native

/*
#include <stdio.h>
#include <string.h>

// libjpeg reports damage only as a line on stderr, and OpenCV returns the picture anyway.
static char heard[512];
static FILE *kept;
static void listen_to_stderr() { memset(heard, 0, sizeof heard); kept = stderr; stderr = fmemopen(heard, sizeof heard - 1, "w"); }
static char *stop_listening() { fclose(stderr); stderr = kept; return heard; }
*/
import "C"

import (
	"bytes"
	"fmt"
	"image"
	"strings"

	"gocv.io/x/gocv"

	"troupe/codecs/jpeg"
	"troupe/codecs/video"
	"troupe/codecs/wire"
)

// Analyser turns a JPEG into a result.
type Analyser func(data []byte) (*video.Result, error)

var reductions = map[int]gocv.IMReadFlag{
	1: gocv.IMReadGrayScale, 2: gocv.IMReadReducedGrayscale2, 4: gocv.IMReadReducedGrayscale4, 8: gocv.IMReadReducedGrayscale8,
}

// withPicture decodes a JPEG upright, reduced by up to 8 while its longer side keeps `least` pixels, and has `use` fill in the result.
func withPicture(data []byte, least int, colour gocv.IMReadFlag, use func(gocv.Mat, *video.Result) error) (*video.Result, error) {
	layout, err := jpeg.Check(data)
	if err != nil {
		return nil, err
	}
	by := 8
	for by > 1 && max(layout.Width, layout.Height)/by < least {
		by /= 2
	}
	picture := gocv.NewMat() // one that is reused keeps the last frame after a failure
	defer picture.Close()
	C.listen_to_stderr()
	err = gocv.IMDecodeIntoMat(data, reductions[by]|colour, &picture)
	warning := strings.TrimSpace(C.GoString(C.stop_listening()))
	if err != nil || picture.Empty() {
		return nil, wire.Errorf(wire.BadRequest, "the JPEG is damaged, or of a kind that cannot be decoded")
	} else if damaged(warning, data[:layout.End]) {
		return nil, wire.Errorf(wire.BadRequest, "the JPEG is damaged: %s", strings.TrimPrefix(warning, "Corrupt JPEG data: "))
	}
	result := &video.Result{Width: int32(layout.Width), Height: int32(layout.Height)}
	if picture.Cols() != (layout.Width+by-1)/by { // EXIF has turned it
		result.Width, result.Height = result.Height, result.Width
	}
	return result, use(picture, result)
}

// damaged lets pass what healthy webcams do: a few stray bytes before a marker, or padding before the end.
func damaged(warning string, data []byte) bool {
	const fewBytes = 16
	var stray int
	if _, err := fmt.Sscanf(warning, "Corrupt JPEG data: %d extraneous bytes", &stray); err == nil {
		return stray > fewBytes && len(data)-len(bytes.TrimRight(data, "\x00\xff")) < stray-fewBytes && strings.Contains(warning, "marker 0xd9")
	}
	return strings.HasPrefix(warning, "Corrupt JPEG") || strings.HasPrefix(warning, "Premature")
}

// look makes the motion gate's thumbnail.
func look(data []byte) (*video.Result, error) {
	return withPicture(data, 0, gocv.IMReadGrayScale, func(picture gocv.Mat, r *video.Result) error {
		r.Thumbnail = &video.Thumbnail{Width: int32(picture.Cols()), Pixels: picture.ToBytes()}
		return nil
	})
}

func sizeOf(picture gocv.Mat) image.Point { return image.Pt(picture.Cols(), picture.Rows()) }

// within returns the largest size with the same shape that fits a box.
func within(size, box image.Point) image.Point {
	scale := min(float64(box.X)/float64(size.X), float64(box.Y)/float64(size.Y))
	return image.Pt(max(int(float64(size.X)*scale+0.5), 1), max(int(float64(size.Y)*scale+0.5), 1))
}

// shrunk is `within` for a square, but never larger.
func shrunk(size image.Point, side int) image.Point {
	return within(size, image.Pt(min(side, size.X), min(side, size.Y)))
}

func resize(picture *gocv.Mat, to image.Point) error {
	method := gocv.InterpolationLinear
	if picture.Cols() > 2*to.X { // which would skip pixels
		method = gocv.InterpolationArea
	}
	return gocv.Resize(*picture, picture, to, 0, 0, method)
}

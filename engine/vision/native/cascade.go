//go:build native

package native

// #include "opencv.h"
import "C"

import (
	"cmp"
	"fmt"
	"math"
	"unsafe"

	"gocv.io/x/gocv"

	"troupe/codecs/video"
	"troupe/engine/vision"
)

// A cascade's evidence is how many nearby windows agree. So many, the usual cut-off, make a confidence of a half.
const halfConfident = 5

func openCascade(setup *video.Setup) (Analyser, error) {
	cascade := C.cascade_open(C.CString(setup.Source))
	if cascade == nil {
		return nil, fmt.Errorf("%s is not a cascade", setup.Source)
	}
	side, label, threshold := int(cmp.Or(setup.Size, 320)), append(setup.Labels, "face")[0], float64(min(setup.Threshold, 0.999))
	least := C.int(max(math.Ceil(halfConfident*threshold/(1-threshold)), 2))
	hits := make([]C.CascadeHit, video.MaxDetections)
	return func(data []byte) (*video.Result, error) {
		return withPicture(data, side, gocv.IMReadGrayScale, func(picture gocv.Mat, r *video.Result) error {
			if err := resize(&picture, shrunk(sizeOf(picture), side)); err != nil {
				return err
			}
			for _, h := range hits[:C.cascade_detect(cascade, unsafe.Pointer(picture.Ptr()), least, &hits[0], C.int(len(hits)))] {
				r.Detections = append(r.Detections, &video.Detection{
					ObjectType: label, Confidence: float32(h.neighbours) / float32(h.neighbours+halfConfident),
					X1: float32(h.x), Y1: float32(h.y), X2: float32(h.x + h.width), Y2: float32(h.y + h.height),
				})
			}
			vision.Fit(r, float32(r.Width)/float32(picture.Cols()), float32(r.Height)/float32(picture.Rows()))
			return nil
		})
	}, nil
}

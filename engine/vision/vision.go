// Package vision is the computation of video: reading models' outputs, the motion gate, tracks, zones,
// and the sharing of a detector between streams. Package native has the part that needs OpenCV.
package vision

import (
	"cmp"
	"slices"

	"troupe/codecs/video"
)

// The kinds of detector.
const (
	YuNet    = "yunet"
	Objects  = "objects"
	Cascade  = "cascade"
	Motion   = "motion"
	External = "external"
)

// The other jobs of a vision process.
const (
	Decoder = "decoder"
	Camera  = "camera"
)

// Providers are what ONNX Runtime can run a model on.
var Providers = []string{"cpu", "cuda", "tensorrt", "openvino"}

func area(d *video.Detection) float32 { return max(d.X2-d.X1, 0) * max(d.Y2-d.Y1, 0) }

// Overlap returns the intersection of two boxes over their union.
func Overlap(a, b *video.Detection) float32 {
	shared := max(min(a.X2, b.X2)-max(a.X1, b.X1), 0) * max(min(a.Y2, b.Y2)-max(a.Y1, b.Y1), 0)
	if shared == 0 {
		return 0
	}
	return shared / (area(a) + area(b) - shared)
}

// Suppress keeps the most confident of the boxes of a type that overlap by more than a limit.
func Suppress(found []*video.Detection, limit float32) (kept []*video.Detection) {
	slices.SortStableFunc(found, func(a, b *video.Detection) int { return cmp.Compare(b.Confidence, a.Confidence) })
	for _, d := range found {
		covers := func(k *video.Detection) bool { return k.ObjectType == d.ObjectType && Overlap(k, d) > limit }
		if len(kept) < video.MaxDetections && !slices.ContainsFunc(kept, covers) {
			kept = append(kept, d)
		}
	}
	return kept
}

// Fit scales a result's boxes to its picture, and cuts off what lies outside.
func Fit(r *video.Result, scaleX, scaleY float32) {
	w, h := float32(r.Width), float32(r.Height)
	r.Detections = slices.DeleteFunc(r.Detections, func(d *video.Detection) bool {
		d.X1, d.Y1, d.X2, d.Y2 = max(d.X1*scaleX, 0), max(d.Y1*scaleY, 0), min(d.X2*scaleX, w), min(d.Y2*scaleY, h)
		return !(area(d) > 0) // which also drops a box that is not a number
	})
}

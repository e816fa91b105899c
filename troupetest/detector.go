package troupetest

import (
	"bytes"
	"errors"
	"image"
	"image/jpeg"

	"troupe"
	"troupe/internal/bridge"
)

// Detect shows a detector a picture as a node would: after a trip through JPEG, which blurs edges and changes the type.
func Detect(d troupe.Detector, picture image.Image) (found []troupe.Detection, err error) {
	var frame bytes.Buffer
	added, err := bridge.CompileExtension(d)
	if err != nil {
		return nil, err
	}
	if err := jpeg.Encode(&frame, picture, nil); err != nil {
		return nil, err
	}
	result := added.Detectors[0].Analyse(frame.Bytes())
	if result.Code != "" {
		return nil, errors.New(result.Message)
	}
	for _, f := range result.Detections {
		found = append(found, troupe.Detection{Type: f.ObjectType, Confidence: f.Confidence, Box: image.Rect(int(f.X1), int(f.Y1), int(f.X2), int(f.Y2))})
	}
	return found, nil
}

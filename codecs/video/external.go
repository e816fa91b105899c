package video

import (
	"cmp"
	"encoding/json"
	"errors"

	"troupe/codecs/event"
	"troupe/codecs/value"
	"troupe/codecs/wire"
)

// MaxDetections is the most in one result.
const MaxDetections = 300

var answerFields = fieldsNamed("streamId", "timestamp", "detections", "error")

// ParseAnswer reads what an external detector wrote. If it names a frame but is otherwise wrong, the result has a fault.
func ParseAnswer(data []byte) (stream, stamp string, result *Result, err error) {
	scanner := event.NewScanner(&answerFields)
	if err := scanner.Scan(data); err != nil {
		return "", "", nil, err
	}
	v := scanner.Values
	if v[0].Kind() != value.Text || v[1].Kind() == value.Null {
		return "", "", nil, errors.New("it lacks streamId or timestamp")
	}
	result, err = parseDetections([]byte(cmp.Or(v[2].Text(), "null")))
	if v[3].Text() != "" {
		result = Failed(wire.Errorf(wire.Unavailable, "the detector says: %.300s", v[3].Text()))
	} else if err != nil {
		result = Failed(wire.Errorf(wire.Unavailable, "the detector's answer is not valid: %.300v", err))
	}
	return v[0].Text(), string(v[1].AppendJSON(nil)), result, nil
}

func parseDetections(list []byte) (*Result, error) {
	var found []struct {
		ObjectType  string
		Confidence  *float32
		BoundingBox []float32
	}
	if err := json.Unmarshal(list, &found); err != nil {
		return nil, err
	}
	result := &Result{}
	for _, f := range found[:min(len(found), MaxDetections)] {
		if len(f.BoundingBox) != 4 {
			return nil, errors.New("a boundingBox is [x1, y1, x2, y2]")
		}
		d := &Detection{ObjectType: f.ObjectType, Confidence: 1, X1: f.BoundingBox[0], Y1: f.BoundingBox[1], X2: f.BoundingBox[2], Y2: f.BoundingBox[3]}
		if f.Confidence != nil { // a Haar cascade has none
			d.Confidence = *f.Confidence
		}
		result.Detections = append(result.Detections, d)
	}
	return result, nil
}

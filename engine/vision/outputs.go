package vision

import (
	"fmt"
	"math"
	"slices"

	"troupe/codecs/video"
)

// Tensor is one output of a model.
type Tensor struct {
	Shape  []int64
	Values []float32
}

// Reading turns a model's outputs into boxes in the pixels of its input.
type Reading struct {
	Width, Height int
	Threshold     float32
	Labels        []string
}

func centred(label string, confidence, x, y, width, height float32) *video.Detection {
	return &video.Detection{ObjectType: label, Confidence: min(confidence, 1), X1: x - width/2, Y1: y - height/2, X2: x + width/2, Y2: y + height/2}
}

func apply(f func(float64) float64, x float32) float32 { return float32(f(float64(x))) }

func sigmoid(x float32) float32 { return 1 / (1 + apply(math.Exp, -x)) }

// YuNetOutputs are the outputs that YuNet takes, in its order.
var YuNetOutputs = []string{"cls_8", "obj_8", "bbox_8", "cls_16", "obj_16", "bbox_16", "cls_32", "obj_32", "bbox_32"}

// YuNet reads faces from a grid at each of three strides.
func (r Reading) YuNet(outputs []Tensor) (found []*video.Detection, err error) {
	for level, stride := range []int{8, 16, 32} {
		class, object, boxes := outputs[3*level].Values, outputs[3*level+1].Values, outputs[3*level+2].Values
		columns, s := r.Width/stride, float32(stride)
		if cells := columns * (r.Height / stride); len(class) != cells || len(object) != cells || len(boxes) != 4*cells {
			return nil, fmt.Errorf("an output has the shape %v, which is not YuNet's", outputs[3*level].Shape)
		}
		for i := range class {
			if b, square := boxes[4*i:], class[i]*object[i]; square >= r.Threshold*r.Threshold {
				found = append(found, centred("face", apply(math.Sqrt, square),
					(float32(i%columns)+b[0])*s, (float32(i/columns)+b[1])*s, apply(math.Exp, b[2])*s, apply(math.Exp, b[3])*s))
			}
		}
	}
	return Suppress(found, 0.3), nil
}

// best returns the likeliest class of a candidate, whose scores are `step` apart.
func (r Reading) best(scores []float32, step int) (label string, score float32) {
	for class, name := range r.Labels {
		if s := scores[class*step]; s > score {
			label, score = name, s
		}
	}
	return label, score
}

const objectOverlap = 0.45

// FastestDet reads one grid, with objectness, a box and the classes as its channels.
func (r Reading) FastestDet(outputs []Tensor) (found []*video.Detection, err error) {
	shape, v := outputs[0].Shape, outputs[0].Values
	if int(shape[1]) != 5+len(r.Labels) {
		return nil, fmt.Errorf("the model has %d classes, and there are %d labels", shape[1]-5, len(r.Labels))
	}
	rows, columns := int(shape[2]), int(shape[3])
	cells, w, h := rows*columns, float32(r.Width), float32(r.Height)
	for i := range cells {
		if v[i] < r.Threshold {
			continue
		}
		if label, score := r.best(v[5*cells+i:], cells); score*v[i] >= r.Threshold {
			x, y := float32(i%columns)+apply(math.Tanh, v[cells+i]), float32(i/columns)+apply(math.Tanh, v[2*cells+i])
			found = append(found, centred(label, score*v[i], x/float32(columns)*w, y/float32(rows)*h, sigmoid(v[3*cells+i])*w, sigmoid(v[4*cells+i])*h))
		}
	}
	return Suppress(found, objectOverlap), nil
}

// YOLO reads a list of candidates, in the layout that its shape and the number of labels tell.
func (r Reading) YOLO(outputs []Tensor) (found []*video.Detection, err error) {
	v, rows, columns := outputs[0].Values, int(outputs[0].Shape[1]), int(outputs[0].Shape[2])
	const mostEndToEnd = 1000
	switch {
	case rows == 4+len(r.Labels): // v8 and v11: a column each
		for i := range columns {
			if label, score := r.best(v[4*columns+i:], columns); score >= r.Threshold {
				found = append(found, centred(label, score, v[i], v[columns+i], v[2*columns+i], v[3*columns+i]))
			}
		}
	case columns == 6 && rows <= mostEndToEnd: // v10, and exports that suppress overlaps themselves: corners, score and class
		for c := range slices.Chunk(v, columns) {
			if class := int(c[5]); c[4] >= r.Threshold && class >= 0 && class < len(r.Labels) {
				found = append(found, centred(r.Labels[class], c[4], (c[0]+c[2])/2, (c[1]+c[3])/2, c[2]-c[0], c[3]-c[1]))
			}
		}
	case columns == 5+len(r.Labels): // v5 and v7: a row each, with objectness
		for c := range slices.Chunk(v, columns) {
			if label, score := r.best(c[5:], 1); score*c[4] >= r.Threshold {
				found = append(found, centred(label, score*c[4], c[0], c[1], c[2], c[3]))
			}
		}
	default:
		return nil, fmt.Errorf("the model's output has the shape %v, which fits no YOLO layout for %d labels", outputs[0].Shape, len(r.Labels))
	}
	return Suppress(found, objectOverlap), nil
}

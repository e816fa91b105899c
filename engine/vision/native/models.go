//go:build native

package native

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"regexp"
	"slices"

	"gocv.io/x/gocv"

	"troupe/codecs/settings"
	"troupe/codecs/video"
	"troupe/engine/vision"
)

// Open returns the analyser of a kind. `runtime` is ONNX Runtime's library.
func Open(setup *video.Setup, runtime string) (Analyser, error) {
	gocv.SetNumThreads(1)
	switch setup.Kind {
	case vision.YuNet:
		return openYuNet(setup, runtime)
	case vision.Objects:
		return openObjects(setup, runtime)
	case vision.Cascade:
		return openCascade(setup)
	}
	return look, nil
}

// model is a network, and how it takes pictures and gives boxes.
type model struct {
	*network
	*video.Setup
	// place returns the size of the network's input, and where in it a picture goes.
	place   func(picture image.Point) (canvas image.Point, spot image.Rectangle)
	read    func(vision.Reading, []vision.Tensor) ([]*video.Detection, error)
	scale   float32
	padding float32
	rgb     bool

	planes []float32
	canvas image.Point
	spot   image.Rectangle
}

func roundUp(n int) int { return (n + 31) / 32 * 32 }

// fixedCanvas returns the one size that the network takes, and notes it in the setup; or zero if it takes any.
func (n *network) fixedCanvas(setup *video.Setup) (image.Point, error) {
	canvas := image.Pt(int(n.input.Dimensions[3]), int(n.input.Dimensions[2]))
	side := int32(max(canvas.X, canvas.Y))
	if canvas.X <= 0 || canvas.Y <= 0 {
		return image.Point{}, nil
	} else if setup.Size = cmp.Or(setup.Size, side); setup.Size != side {
		return canvas, fmt.Errorf("the model takes only %d×%d; leave out size", canvas.X, canvas.Y)
	}
	return canvas, nil
}

func openYuNet(setup *video.Setup, runtime string) (Analyser, error) {
	n, err := openNetwork(setup, runtime, vision.YuNetOutputs)
	if err != nil {
		return nil, err
	}
	fixed, err := n.fixedCanvas(setup)
	if err != nil {
		return nil, err
	}
	setup.Size = cmp.Or(setup.Size, 320)
	m := &model{network: n, Setup: setup, read: vision.Reading.YuNet, scale: 1}
	m.place = func(picture image.Point) (image.Point, image.Rectangle) {
		if fixed.X > 0 {
			return fixed, image.Rectangle{Max: within(picture, fixed)}
		}
		size := shrunk(picture, int(setup.Size))
		return image.Pt(roundUp(size.X), roundUp(size.Y)), image.Rectangle{Max: size}
	}
	return m.tried()
}

func openObjects(setup *video.Setup, runtime string) (Analyser, error) {
	n, err := openNetwork(setup, runtime, nil)
	if err != nil {
		return nil, err
	}
	canvas, err := n.fixedCanvas(setup)
	if err != nil {
		return nil, err
	} else if side := roundUp(int(cmp.Or(setup.Size, 640))); canvas.X == 0 {
		canvas, setup.Size = image.Pt(side, side), int32(side)
	}
	m := &model{network: n, Setup: setup, scale: 1.0 / 255}
	switch len(n.outputs[0].Dimensions) {
	case 4:
		m.read = vision.Reading.FastestDet
		m.place = func(image.Point) (image.Point, image.Rectangle) { return canvas, image.Rectangle{Max: canvas} }
	case 3:
		m.read, m.rgb, m.padding = vision.Reading.YOLO, true, 114.0/255
		m.place = func(picture image.Point) (image.Point, image.Rectangle) {
			size := within(picture, canvas)
			return canvas, image.Rectangle{Max: size}.Add(canvas.Sub(size).Div(2))
		}
	default:
		return nil, fmt.Errorf("the model's output has the shape %v, which is neither FastestDet's nor YOLO's", n.outputs[0].Dimensions)
	}
	if err := m.findLabels(); err != nil {
		return nil, err
	}
	return m.tried()
}

// An Ultralytics export has its labels as a Python dictionary.
var exportedLabel = regexp.MustCompile(`\d+: (?:'([^']*)'|"([^"]*)")`)

func (m *model) findLabels() error {
	if metadata, err := m.session.GetModelMetadata(); err == nil && m.Labels == nil {
		names, _, _ := metadata.LookupCustomMetadataMap("names")
		for _, match := range exportedLabel.FindAllStringSubmatch(names, -1) {
			m.Labels = append(m.Labels, match[1]+match[2])
		}
	}
	if m.Labels == nil {
		return errors.New("the model does not name its classes; give labels or labels_file")
	}
	for _, class := range m.Classes {
		if !slices.Contains(m.Labels, class) {
			return fmt.Errorf("the model has no class %q; %s", class, settings.Suggest(class, m.Labels))
		}
	}
	return nil
}

// tried runs the model once, so that one which does not fit fails at the start.
func (m *model) tried() (Analyser, error) {
	blank := gocv.Zeros(64, 64, gocv.MatTypeCV8UC3)
	defer blank.Close()
	return func(data []byte) (*video.Result, error) {
		return withPicture(data, int(m.Size), gocv.IMReadColor, m.detect)
	}, m.detect(blank, &video.Result{})
}

func (m *model) detect(picture gocv.Mat, r *video.Result) error {
	if canvas, spot := m.place(sizeOf(picture)); canvas != m.canvas || spot != m.spot {
		m.canvas, m.spot, m.planes = canvas, spot, slices.Repeat([]float32{m.padding}, 3*canvas.X*canvas.Y)
	}
	if err := resize(&picture, m.spot.Size()); err != nil {
		return err
	}
	pixels, err := picture.DataPtrUint8()
	if err != nil {
		return err
	}
	m.fill(pixels)
	reading := vision.Reading{Width: m.canvas.X, Height: m.canvas.Y, Threshold: m.Threshold, Labels: m.Labels}
	found, err := m.run(m.planes, m.canvas.X, m.canvas.Y, func(outputs []vision.Tensor) ([]*video.Detection, error) { return m.read(reading, outputs) })
	for _, d := range found {
		if x, y := float32(m.spot.Min.X), float32(m.spot.Min.Y); m.Classes == nil || slices.Contains(m.Classes, d.ObjectType) {
			d.X1, d.Y1, d.X2, d.Y2 = d.X1-x, d.Y1-y, d.X2-x, d.Y2-y
			r.Detections = append(r.Detections, d)
		}
	}
	vision.Fit(r, float32(r.Width)/float32(m.spot.Dx()), float32(r.Height)/float32(m.spot.Dy()))
	return err
}

// fill spreads BGR pixels over the planes.
func (m *model) fill(pixels []byte) {
	width, plane := m.spot.Dx(), m.canvas.X*m.canvas.Y
	var scaled [256]float32
	for level := range scaled {
		scaled[level] = float32(level) * m.scale
	}
	for y := range m.spot.Dy() {
		at, row := (m.spot.Min.Y+y)*m.canvas.X+m.spot.Min.X, pixels[3*width*y:][:3*width]
		blue, green, red := m.planes[at:][:width], m.planes[plane+at:][:width], m.planes[2*plane+at:][:width]
		if m.rgb {
			blue, red = red, blue
		}
		for x := range green {
			pixel := row[3*x : 3*x+3]
			blue[x], green[x], red[x] = scaled[pixel[0]], scaled[pixel[1]], scaled[pixel[2]]
		}
	}
}

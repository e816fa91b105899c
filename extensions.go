package troupe

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	stdjpeg "image/jpeg"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"troupe/codecs/tracker"
	"troupe/codecs/value"
	"troupe/codecs/video"
	"troupe/codecs/wire"
	"troupe/config"
	"troupe/engine/accumulator"
	"troupe/engine/expr"
	"troupe/engine/plan"
)

// Extension is something that a program adds to Troupe: an Aggregate, a Detector, a Protocol or an Actor.
// Every node of a cluster needs the same ones.
type Extension interface {
	addTo(*config.Extensions) error
}

func collectExtensions(extensions ...Extension) (added config.Extensions, err error) {
	for _, extension := range extensions {
		if err := extension.addTo(&added); err != nil {
			return config.Extensions{}, err
		}
	}
	return added, nil
}

// Value is a scalar of an event: null, true or false, an exact number, or text.
type Value = value.Value

// Number returns the Value nearest to a float, or null for one that is not finite.
func Number(f float64) Value {
	v, _ := value.ParseNumber(strconv.FormatFloat(f, 'g', -1, 64))
	return v
}

// Text returns a Value that is text.
func Text(s string) Value { return value.OfText(s) }

// Aggregate is a function for a pipeline's `aggregate`, of one argument. Its state starts as the zero S, and is stored as JSON.
// Events come in any order and are split in any way, so the result must depend on neither.
type Aggregate[S any] struct {
	Name string
	// Add is not called for null.
	Add func(state S, v Value) S
	// Merge may change and return `into`, but must not let it share memory with `from`.
	Merge  func(into, from S) S
	Result func(state S) Value
}

func (a Aggregate[S]) addTo(to *config.Extensions) error {
	taken := plan.IsBuiltIn(a.Name) || slices.Contains(expr.Functions, strings.ToLower(a.Name)) ||
		slices.ContainsFunc(to.Functions, func(other *accumulator.Function) bool { return strings.EqualFold(other.Name, a.Name) })
	if !functionName.MatchString(a.Name) || taken || a.Add == nil || a.Merge == nil || a.Result == nil {
		return fmt.Errorf("the aggregate %q needs a name of its own, of letters, digits and '_', and Add, Merge and Result", a.Name)
	}
	if err := checkStorable(reflect.TypeFor[S]()); err != nil {
		return fmt.Errorf("the aggregate %q: %w", a.Name, err)
	}
	to.Functions = append(to.Functions, &accumulator.Function{Name: a.Name, New: func() accumulator.Partial { return &partial[S]{of: &a} }})
	return nil
}

var functionName = regexp.MustCompile(`^[A-Za-z]\w{0,63}$`)

type partial[S any] struct {
	of    *Aggregate[S]
	state S
}

func (p *partial[S]) Add(v Value) { p.state = p.of.Add(p.state, v) }
func (p *partial[S]) Merge(other accumulator.Partial) {
	p.state = p.of.Merge(p.state, other.(*partial[S]).state)
}
func (p *partial[S]) Result() Value { return p.of.Result(p.state) }
func (p *partial[S]) Encode() []byte {
	return mustJSON("the state of the aggregate", p.of.Name, &p.state)
}
func (p *partial[S]) Decode(data []byte) error { return json.Unmarshal(data, &p.state) }

// Detector is a kind for `video.detectors`. It runs within the node, on several goroutines at once.
type Detector struct {
	Kind string
	// Detect is given a frame as it is stored, without any EXIF rotation.
	Detect func(frame image.Image) ([]Detection, error)
}

// Detection is one thing in a frame.
type Detection struct {
	Type       string
	Confidence float32
	Box        image.Rectangle
}

func (d Detector) addTo(to *config.Extensions) error {
	if !config.PlainName.MatchString(d.Kind) || to.HasDetector(d.Kind) || d.Detect == nil {
		return fmt.Errorf("the detector %q needs a kind of its own, and Detect", d.Kind)
	}
	to.Detectors = append(to.Detectors, config.Detector{Kind: d.Kind, Analyse: d.analyse})
	return nil
}

func (d Detector) analyse(data []byte) *video.Result {
	began := time.Now()
	frame, err := stdjpeg.Decode(bytes.NewReader(data))
	if err != nil {
		return video.Failed(wire.Errorf(wire.BadRequest, "the JPEG cannot be decoded: %v", err))
	}
	found, err := d.Detect(frame)
	if err != nil {
		return video.Failed(err)
	}
	result := &video.Result{Width: int32(frame.Bounds().Dx()), Height: int32(frame.Bounds().Dy()), WorkNs: int64(time.Since(began))}
	for _, f := range found[:min(len(found), video.MaxDetections)] {
		if f.Box = f.Box.Canon(); !(f.Confidence >= 0 && f.Confidence <= 1) { // NaN too, which JSON does not have
			return video.Failed(fmt.Errorf("the detector %s gave the confidence %v, which is not from 0 to 1", d.Kind, f.Confidence))
		}
		result.Detections = append(result.Detections, &video.Detection{
			ObjectType: strings.ToValidUTF8(f.Type, "?"), Confidence: f.Confidence, X1: float32(f.Box.Min.X), Y1: float32(f.Box.Min.Y), X2: float32(f.Box.Max.X), Y2: float32(f.Box.Max.Y),
		})
	}
	return result
}

// Protocol is a kind of listener for `devices`. It gets the registry, acknowledgement after storage, and commands.
type Protocol struct {
	Name string
	// Idle is the default of how long a device may be silent: 30 minutes if it is zero.
	Idle time.Duration
	// New returns the codec of one connection.
	New func(tracker.Link) tracker.Codec
}

func (p Protocol) addTo(to *config.Extensions) error {
	if !config.PlainName.MatchString(p.Name) || p.Name != strings.ToLower(p.Name) || p.Name == "registry" || to.HasProtocol(p.Name) || p.New == nil {
		return fmt.Errorf("the protocol %q needs a name of its own, in lower case, and New", p.Name)
	}
	to.Protocols = append(to.Protocols, config.Protocol(p))
	return nil
}

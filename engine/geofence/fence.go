// Package geofence says where a position lies among many polygons and circles.
package geofence

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/paulmach/orb"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxPoints is the most in one fence.
const MaxPoints = 20_000

const metresInDegree = 111_195.0

// Fence is an area.
type Fence struct {
	ID string
	// Nameless means that the id is only its place in the file.
	Nameless bool
	// Feature is its GeoJSON, with the id, and with radius_m for a circle.
	Feature json.RawMessage

	polygons orb.MultiPolygon
	centre   orb.Point
	radius   float64
	bound    orb.Bound
	measured atomic.Pointer[float64] // by halfWidth
}

// Parse reads GeoJSON: a collection, a feature or a geometry. A circle is a point with the property radius_m.
// A fence is known by its id, or else its name, or else its place in the file.
func Parse(text []byte) (fences []*Fence, err error) {
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // it has no faults of its own
	if !utf8.Valid(text) {
		return nil, errors.New("the text is not UTF-8: save the file with that encoding")
	}
	var top struct{ Features []json.RawMessage }
	if err := json.Unmarshal(text, &top); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d is not JSON: %w", 1+bytes.Count(text[:syntax.Offset], []byte{'\n'}), err)
		}
		return nil, errors.New("it is not a GeoJSON object")
	} else if top.Features == nil {
		top.Features = append(top.Features, text)
	}
	used := map[string]bool{}
	for i, feature := range top.Features {
		f, err := parseFeature(feature, "", strconv.Itoa(i+1))
		for err == nil && used[f.ID] { // names repeat
			f, err = ParseOne(feature, fmt.Sprintf("%s-%d", f.ID, i+1))
		}
		if err != nil {
			return nil, fmt.Errorf("fence %d: %w", i+1, err)
		}
		fences, used[f.ID] = append(fences, f), true
	}
	return fences, nil
}

// ParseOne reads a feature or a geometry, and gives it an id.
func ParseOne(text []byte, id string) (*Fence, error) { return parseFeature(text, id, "") }

// A number may be in quotes, as converters from spreadsheets leave it.
var quotedNumber = regexp.MustCompile(`" *(-?[0-9]+)(?:([.,])([0-9]+))? *"`)

func unquoteNumbers(raw []byte) []byte { return quotedNumber.ReplaceAll(raw, []byte("$1.${3}0")) }

func parseFeature(text []byte, id, place string) (*Fence, error) {
	type geometry struct {
		Type        string          `json:"type"`
		Coordinates json.RawMessage `json:"coordinates"`
	}
	var feature struct {
		geometry
		ID         any
		Geometry   *geometry
		Properties map[string]any
	}
	if err := json.Unmarshal(text, &feature); err != nil {
		return nil, fmt.Errorf("it is not a GeoJSON feature: %w", err)
	}
	shape, properties := cmp.Or(feature.Geometry, &feature.geometry), map[string]any{}
	for name, v := range feature.Properties {
		if lower := strings.ToLower(name); lower == "radius" || lower == "radius_m" {
			name = "radius_m"
		} else if lower == "name" {
			name = lower
		}
		properties[name] = v
	}
	f := &Fence{ID: cmp.Or(id, asText(feature.ID), asText(properties["name"]))}
	f.ID, f.Nameless = cmp.Or(f.ID, place), f.ID == ""
	if err := f.setShape(shape.Type, unquoteNumbers(shape.Coordinates), asText(properties["radius_m"])); err != nil {
		return nil, err
	}
	drawn := orb.Geometry(f.polygons)
	if f.radius > 0 {
		drawn, properties["radius_m"] = f.centre, f.radius
	} else if len(f.polygons) == 1 {
		drawn = f.polygons[0]
	}
	var err error
	f.Feature, err = json.Marshal(map[string]any{
		"type": "Feature", "id": f.ID, "properties": properties, "geometry": map[string]any{"type": drawn.GeoJSONType(), "coordinates": drawn},
	})
	return f, err
}

func asText(v any) string {
	if number, ok := v.(float64); ok {
		return strconv.FormatFloat(number, 'f', -1, 64)
	}
	text, _ := v.(string)
	return text
}

var groupedNumber = regexp.MustCompile(`,[0-9]{3}$`)

func (f *Fence) setShape(kind string, coordinates []byte, radius string) (err error) {
	switch strings.ToLower(kind) {
	case "point":
		f.radius, err = strconv.ParseFloat(strings.Replace(strings.TrimSpace(radius), ",", ".", 1), 64)
		if err != nil || !(f.radius > 0 && f.radius <= 1e6) || groupedNumber.MatchString(radius) {
			return fmt.Errorf("a point needs the property radius_m, in metres up to 1000000 with no thousands separator, and it has %.40q", radius)
		}
		err = json.Unmarshal(coordinates, &f.centre)
		f.bound = f.centre.Bound()
	case "polygon":
		f.polygons = make(orb.MultiPolygon, 1)
		err = json.Unmarshal(coordinates, &f.polygons[0])
	case "multipolygon":
		err = json.Unmarshal(coordinates, &f.polygons)
	default:
		return fmt.Errorf("a fence is a Polygon, a MultiPolygon, or a Point with radius_m, not %.40q", kind)
	}
	if err != nil {
		return fmt.Errorf("the coordinates are not those of a %s", kind)
	} else if bad := badPosition(coordinates); bad != nil {
		return fmt.Errorf("the position %.60s is not a longitude and a latitude, written with decimal points", bad)
	} else if f.radius == 0 {
		err = f.checkRings()
	}
	if b := f.bound; err == nil && (max(-b.Min[0], b.Max[0]) > 180 || max(-b.Min[1], b.Max[1]) > 90) {
		return errors.New("a coordinate is out of range: GeoJSON has degrees (WGS 84), with the longitude first")
	} else if f.radius > 0 {
		f.bound = around(f.centre, f.radius)
	}
	return err
}

var innermostList = regexp.MustCompile(`\[[^][]*]|null`)

// badPosition finds what JSON's decoder would fill up with zeros or cut short, as it would [25,5, 54,1].
func badPosition(coordinates []byte) []byte {
	for _, position := range innermostList.FindAll(coordinates, -1) {
		if commas := bytes.Count(position, []byte{','}); commas < 1 || commas > 2 || bytes.Contains(position, []byte("null")) {
			return position
		}
	}
	return nil
}

func (f *Fence) checkRings() error {
	points, tooFew := 0, errors.New("a ring needs three or more points")
	for _, polygon := range f.polygons {
		for i, ring := range polygon {
			if len(ring) > 0 && ring[0] != ring[len(ring)-1] {
				polygon[i] = append(ring, ring[0])
			}
			if points += len(ring); len(polygon[i]) < 4 {
				return tooFew
			}
		}
		if len(polygon) == 0 {
			return tooFew
		} else if b := polygon.Bound(); b.Max[0]-b.Min[0] > 180 && b.Max[0]-b.Min[0] <= 360 {
			return errors.New("a polygon spans more than 180°: cut it in two where it crosses the antimeridian")
		}
	}
	if points == 0 {
		return tooFew
	} else if points > MaxPoints {
		return fmt.Errorf("it has %d points, past the limit of %d", points, MaxPoints)
	}
	f.bound = f.polygons.Bound()
	return nil
}

// Package video encodes frames and results: as clients and external detectors see them, and as protobuf.
package video

import (
	"encoding/base64"
	"math"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"troupe/codecs/event"
	"troupe/codecs/value"
	"troupe/codecs/wire"
)

// Picture is a frame as its sender gave it.
type Picture struct {
	// Stamp is the sender's timestamp, as JSON.
	Stamp string
	JPEG  []byte
}

// StampAt returns the stamp of a frame that came without one.
func StampAt(arrival time.Time) string { return strconv.FormatInt(arrival.UnixMilli(), 10) }

func fieldsNamed(names ...string) (fields event.Fields) {
	for _, name := range names {
		fields.Slot([]string{name})
	}
	return fields
}

var pictureFields = fieldsNamed("timestamp", "frameBase64")

// ParsePicture reads a frame's text form. Even with an error, the picture has a stamp.
func ParsePicture(data []byte, arrival time.Time) (p Picture, err error) {
	const longestStamp = 64
	scanner := event.NewScanner(&pictureFields)
	err = scanner.Scan(data)
	stamp, text := scanner.Values[0], scanner.Values[1]
	if p.Stamp = string(stamp.AppendJSON(nil)); (stamp.Kind() != value.Number && stamp.Kind() != value.Text) || len(p.Stamp) > longestStamp {
		p.Stamp = StampAt(arrival)
	}
	if err != nil {
		return p, wire.Errorf(wire.BadRequest, "the message is not valid: %v", err)
	} else if text.Kind() != value.Text {
		return p, wire.Errorf(wire.BadRequest, "the message has no frameBase64")
	}
	encoded := text.Text()
	if strings.HasPrefix(encoded, "data:") { // as a canvas gives it
		_, encoded, _ = strings.Cut(encoded, ",")
	}
	if p.JPEG, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "=\r\n")); err != nil {
		return p, wire.Errorf(wire.BadRequest, "frameBase64: %v", err)
	}
	return p, nil
}

// ParseProtoPicture is ParsePicture for a troupe.v1.VideoFrame.
func ParseProtoPicture(data []byte, arrival time.Time) (Picture, error) {
	var f wire.VideoFrame
	if err := proto.Unmarshal(data, &f); err != nil {
		return Picture{Stamp: StampAt(arrival)}, wire.Errorf(wire.BadRequest, "the message is not a troupe.v1.VideoFrame: %v", err)
	} else if f.Timestamp != nil {
		arrival = time.UnixMilli(*f.Timestamp)
	}
	return Picture{StampAt(arrival), f.Jpeg}, nil
}

func appendHead(buf []byte, stream, stamp string) []byte {
	return append(append(value.AppendQuoted(append(buf, `{"streamId":`...), stream), `,"timestamp":`...), stamp...)
}

// AppendPicture adds a field to an object that is not closed yet.
func AppendPicture(object, jpeg []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(object, `,"frameBase64":"`...), jpeg), '"')
}

// JSON returns the picture's text form.
func (p Picture) JSON(stream string) []byte {
	return append(AppendPicture(appendHead(nil, stream, p.Stamp), p.JPEG), '}')
}

// ErrorJSON returns the answer to a bad frame.
func ErrorJSON(stream, stamp string, fault *wire.APIError) []byte {
	buf := value.AppendQuoted(append(appendHead(nil, stream, stamp), `,"detections":[],"error":{"code":`...), fault.Code)
	return append(value.AppendQuoted(append(buf, `,"message":`...), fault.Message), "}}"...)
}

// Failed returns the result that carries a fault.
func Failed(err error) *Result {
	fault := wire.AsAPIError(err)
	return &Result{Code: fault.Code, Message: strings.ToValidUTF8(fault.Message, "?")}
}

// APIError returns the result's fault, or nil.
func (r *Result) APIError() *wire.APIError {
	if r.Code == "" {
		return nil
	}
	return &wire.APIError{Code: r.Code, Message: r.Message}
}

// JSON returns a result as clients get it.
func (r *Result) JSON(stream, stamp, detector string, reused bool) []byte {
	buf := value.AppendQuoted(append(appendHead(make([]byte, 0, 512), stream, stamp), `,"detector":`...), detector)
	buf = strconv.AppendInt(append(buf, `,"width":`...), int64(r.Width), 10)
	buf = strconv.AppendInt(append(buf, `,"height":`...), int64(r.Height), 10)
	buf = appendList(append(buf, `,"detections":`...), r.Detections, func(buf []byte, d *Detection) []byte {
		if buf = d.appendFields(append(buf, '{')); d.Zones != nil {
			buf = appendList(append(buf, `,"zones":`...), d.Zones, value.AppendQuoted)
		}
		return append(buf, '}')
	})
	if reused {
		buf = append(buf, `,"reused":true`...)
	}
	return append(buf, '}')
}

// Event returns a detection as pipelines read it. With no zone, that is null.
func (d *Detection) Event(stream, detector, zone string, at time.Time) []byte {
	buf := at.UTC().AppendFormat([]byte(`{"time":"`), "2006-01-02T15:04:05.000Z")
	buf = value.AppendQuoted(append(buf, `","streamId":`...), stream)
	buf = value.AppendQuoted(append(buf, `,"detector":`...), detector)
	if buf = append(buf, `,"zone":`...); zone == "" {
		buf = append(buf, "null"...)
	} else {
		buf = value.AppendQuoted(buf, zone)
	}
	return append(d.appendFields(append(buf, ',')), '}')
}

func (d *Detection) appendFields(buf []byte) []byte {
	buf = value.AppendQuoted(append(buf, `"objectType":`...), d.ObjectType)
	buf = strconv.AppendFloat(append(buf, `,"confidence":`...), math.Round(float64(d.Confidence)*1e4)/1e4, 'f', -1, 64)
	buf = appendList(append(buf, `,"boundingBox":`...), []float32{d.X1, d.Y1, d.X2, d.Y2}, func(buf []byte, edge float32) []byte {
		return strconv.AppendInt(buf, int64(math.Round(float64(edge))), 10)
	})
	return value.AppendQuoted(append(buf, `,"trackId":`...), d.Track)
}

func appendList[T any](buf []byte, items []T, add func([]byte, T) []byte) []byte {
	buf = append(buf, '[')
	for i, item := range items {
		if i > 0 {
			buf = append(buf, ',')
		}
		buf = add(buf, item)
	}
	return append(buf, ']')
}

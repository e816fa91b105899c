package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"troupe/codecs/event"
	"troupe/codecs/value"
)

// MaxKeys is the most keys that a subscription may name.
const MaxKeys = 1000

// Request is a client's message.
type Request struct {
	Type            string
	ID              value.Value // echoed in the answer
	Token, ClientID string

	Channel, Epoch string
	Seq            int64
	Keys           []json.RawMessage

	Topic   string
	Payload []byte // JSON

	DelayMS, Reconnects int64
}

var (
	requestNames  = []string{"v", "type", "id", "token", "client_id", "channel", "epoch", "seq", "keys", "topic", "payload", "delay_ms", "reconnects"}
	requestFields = func() (fields event.Fields) {
		for _, name := range requestNames {
			fields.Slot([]string{name})
		}
		return fields
	}()
)

// ParseRequest reads a client's message in JSON. With an error, the request has the ID if that could be read.
// The payload is found by the event scanner, which is ten times as fast over it as encoding/json.
func ParseRequest(data []byte) (r Request, err error) {
	scanner := event.NewScanner(&requestFields)
	err = scanner.Scan(data)
	get := func(name string) value.Value { return scanner.Values[slices.Index(requestNames, name)] }
	text := func(name string) string { // a copy, so that a name which is kept does not keep the whole message
		if v := get(name); v.Kind() == value.Text {
			return strings.Clone(v.Text())
		}
		return ""
	}
	whole := func(name string) int64 {
		if n, ok := get(name).Truncate(); ok {
			return n
		}
		return -1
	}
	if id := get("id"); id.Kind() == value.Text || id.Kind() == value.Number {
		r.ID = id
	}
	if err != nil {
		return r, Errorf(BadRequest, "the message is not valid: %v", err)
	}
	r.Type, r.Token, r.ClientID, r.Topic = text("type"), text("token"), text("client_id"), text("topic")
	r.Channel, r.Epoch, r.Seq = text("channel"), text("epoch"), whole("seq")
	r.DelayMS, r.Reconnects = whole("delay_ms"), whole("reconnects")
	if payload := get("payload"); payload.Kind() == value.Nested {
		r.Payload = []byte(payload.Text())
	}
	if keys := get("keys"); keys.Kind() != value.Null && (keys.Kind() != value.Nested || json.Unmarshal([]byte(keys.Text()), &r.Keys) != nil) {
		return r, Errorf(BadRequest, "keys must be an array")
	}
	return r, r.check(get("v").Kind() == value.Null || whole("v") == Version)
}

// ParseProtoRequest is ParseRequest for a Frame.
func ParseProtoRequest(data []byte) (Request, error) {
	var f Frame
	if err := proto.Unmarshal(data, &f); err != nil {
		return Request{}, Errorf(BadRequest, "the message is not a troupe.v1.Frame: %v", err)
	}
	r := Request{
		Type: f.Type, Token: f.Token, ClientID: f.ClientId, Channel: f.Channel, Epoch: f.Epoch, Seq: f.Seq, Topic: f.Topic,
		Payload: slices.Concat([]byte("["), bytes.Join(f.Records, []byte(",")), []byte("]")), DelayMS: int64(f.DelayMs), Reconnects: f.Reconnects,
	}
	if f.Id != "" {
		r.ID = value.OfText(f.Id)
	}
	for _, key := range f.Keys {
		var compact bytes.Buffer
		if json.Compact(&compact, key) != nil {
			return r, Errorf(BadRequest, "each of keys must be JSON")
		}
		r.Keys = append(r.Keys, compact.Bytes())
	}
	return r, r.check(cmp.Or(f.V, Version) == Version)
}

func (r *Request) check(knownVersion bool) error {
	const longestName = 256
	switch {
	case !knownVersion:
		return Errorf(BadRequest, "this node speaks version %d", Version)
	case len(r.Keys) > MaxKeys:
		return Errorf(TooLarge, "a subscription may name at most %d keys", MaxKeys)
	case max(len(r.Channel), len(r.ClientID)) > longestName:
		r.Channel = ""
		return Errorf(TooLarge, "a channel or client_id may have at most %d bytes", longestName)
	}
	return nil
}

package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/gobwas/ws"

	"troupe/codecs/stored"
	"troupe/codecs/value"
)

// Format is how messages travel on one connection.
type Format uint8

// The formats.
const (
	JSON Format = iota
	Proto
	SSE
	formats
)

// Row is one row of a view.
type Row struct {
	ID    string
	Value []byte // JSON
}

// Message is a server's message. Its Type says which fields it has.
type Message struct {
	Type      string
	ID        value.Value
	Node      string
	Heartbeat time.Duration
	Accepted  int
	APIError  *APIError

	Channel, Epoch string
	Prev, Seq      int64
	Rows           []Row
	Removed        []string
	// Stale means that some of the rows may be old or missing.
	Stale bool

	Records [][]byte // JSON
	Skipped int64

	encoded [formats][]byte
}

// Error returns the message that says that a request failed.
func Error(r Request, err error) *Message {
	return &Message{Type: "error", ID: r.ID, Channel: r.Channel, APIError: AsAPIError(err)}
}

// Bytes returns all that goes on the socket. It encodes once for each format, so it is for one goroutine.
func (m *Message) Bytes(format Format) []byte {
	if m.encoded[format] != nil {
		return m.encoded[format]
	}
	var out []byte
	switch format {
	case Proto:
		out = ws.MustCompileFrame(ws.NewBinaryFrame(stored.Append(nil, m.frame())))
	case SSE:
		if m.Epoch != "" {
			out = fmt.Appendf(out, "id: %s:%d\n", m.Epoch, m.Seq)
		}
		out = append(m.AppendJSON(append(out, "data: "...)), "\n\n"...)
	default:
		out = ws.MustCompileFrame(ws.NewTextFrame(m.AppendJSON(make([]byte, 0, 128))))
	}
	m.encoded[format] = out
	return out
}

func (m *Message) frame() *Frame {
	f := &Frame{
		V: Version, Type: m.Type, Ts: time.Now().UnixMilli(), Id: m.ID.Text(), Node: m.Node, HeartbeatMs: m.Heartbeat.Milliseconds(), Accepted: int64(m.Accepted),
		Channel: m.Channel, Epoch: m.Epoch, Prev: m.Prev, Seq: m.Seq, Rows: map[string][]byte{}, Removed: m.Removed, Stale: m.Stale, Records: m.Records, Skipped: m.Skipped,
	}
	for _, row := range m.Rows {
		f.Rows[row.ID] = row.Value
	}
	if m.APIError != nil {
		f.Code, f.Message = m.APIError.Code, string(bytes.ToValidUTF8([]byte(m.APIError.Message), nil))
	}
	return f
}

// object is a JSON object under way, with at least one field.
type object []byte

func (o object) name(name string) object            { return append(append(append(o, `,"`...), name...), `":`...) }
func (o object) text(name, text string) object      { return value.AppendQuoted(o.name(name), text) }
func (o object) number(name string, n int64) object { return strconv.AppendInt(o.name(name), n, 10) }

// AppendJSON adds the message to buf, on one line.
func (m *Message) AppendJSON(buf []byte) []byte {
	o := object(append(buf, `{"v":1`...)).text("type", m.Type).number("ts", time.Now().UnixMilli())
	if m.ID.Kind() != value.Null {
		o = m.ID.AppendJSON(o.name("id"))
	}
	if m.Channel != "" {
		o = o.text("channel", m.Channel)
	}
	switch m.Type {
	case "hello":
		o = o.text("node", m.Node).number("heartbeat_ms", m.Heartbeat.Milliseconds())
	case "ack":
		o = o.number("accepted", int64(m.Accepted))
	case "error":
		o = o.text("code", m.APIError.Code).text("message", m.APIError.Message)
		if m.APIError.RetryAfter > 0 {
			o = o.number("retry_after", int64(m.APIError.RetryAfter))
		}
	case "snapshot":
		o = m.AppendRows(o.text("epoch", m.Epoch).number("seq", m.Seq).name("payload"))
	case "update":
		o = m.AppendRows(o.text("epoch", m.Epoch).number("prev", m.Prev).number("seq", m.Seq).name("payload"))
	case "records":
		o = append(append(append(o.number("skipped", m.Skipped).name("payload"), '['), bytes.Join(m.Records, []byte{','})...), ']')
	}
	return append(o, '}')
}

// AppendRows adds the payload of a snapshot or update to buf.
func (m *Message) AppendRows(buf []byte) []byte {
	buf = append(buf, `{"rows":{`...)
	for i, row := range m.Rows {
		buf = append(append(value.AppendQuoted(appendComma(buf, i), row.ID), ':'), row.Value...)
	}
	buf = append(buf, '}')
	if m.Type == "update" {
		buf = append(buf, `,"removed":[`...)
		for i, id := range m.Removed {
			buf = value.AppendQuoted(appendComma(buf, i), id)
		}
		buf = append(buf, ']')
	}
	if m.Stale {
		buf = append(buf, `,"stale":true`...)
	}
	return append(buf, '}')
}

func appendComma(buf []byte, i int) []byte {
	if i == 0 {
		return buf
	}
	return append(buf, ',')
}

// AppendRecord adds a record's value as JSON on one line, whatever another producer has put in it.
func AppendRecord(buf, record []byte) []byte {
	out := bytes.NewBuffer(buf)
	if !utf8.Valid(record) || json.Compact(out, record) != nil {
		return value.AppendQuoted(buf, string(record))
	}
	return out.Bytes()
}

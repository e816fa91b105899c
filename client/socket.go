package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"github.com/golang-jwt/jwt/v5"

	"troupe/codecs/wire"
)

// Socket is one WebSocket connection.
type Socket struct {
	net.Conn
	reader  io.Reader
	timeout time.Duration // if set, the longest wait for any bytes
	frames  wsutil.Reader
	message bytes.Buffer
	expires time.Time // of its token
}

// Message is a server's message.
type Message struct {
	Type, Channel, Epoch string
	HeartbeatMS          int64 `json:"heartbeat_ms"`
	TS, Prev, Seq        int64
	ID                   json.RawMessage
	wire.APIError
	Skipped int64
	Payload Payload
}

// Payload is a view's rows, or a feed's records.
type Payload struct {
	Rows    map[string]json.RawMessage
	Removed []string
	Stale   bool
	Records []json.RawMessage `json:"-"`
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Payload) UnmarshalJSON(data []byte) error {
	type view Payload
	if data[0] == '[' {
		return json.Unmarshal(data, &p.Records)
	}
	return json.Unmarshal(data, (*view)(p))
}

// Dial opens a WebSocket, and sends the token if there is one.
func (c *Client) Dial(ctx context.Context) (*Socket, error) {
	s, err := c.dial(ctx, "/ws", nil)
	if err != nil {
		return nil, err
	}
	if err := s.authenticate(ctx, c); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// DialStream opens a socket on a video stream, with options such as detectors and hints.
func (c *Client) DialStream(ctx context.Context, stream string, options url.Values) (*Socket, error) {
	token, err := c.token(ctx)
	if err != nil {
		return nil, err
	}
	return c.dial(ctx, "/cv-stream/"+url.PathEscape(stream)+"?"+options.Encode(), http.Header{"Authorization": {"Bearer " + token}})
}

func (c *Client) dial(ctx context.Context, path string, header http.Header) (*Socket, error) {
	var refusal error
	dialer := ws.Dialer{NetDial: c.Connect, TLSConfig: c.TLS, Header: ws.HandshakeHeaderHTTP(header), OnStatusError: func(_ int, _ []byte, answer io.Reader) {
		if response, err := http.ReadResponse(bufio.NewReader(answer), nil); err == nil {
			refusal = errors.Join(c.refusal(response), response.Body.Close())
		}
	}}
	conn, early, _, err := dialer.Dial(ctx, "ws"+strings.TrimPrefix(c.url, "http")+path)
	if err != nil {
		return nil, cmp.Or(refusal, c.explain(err))
	}
	if early == nil {
		early = bufio.NewReader(conn)
	}
	s := &Socket{Conn: conn, reader: early}
	s.frames = wsutil.Reader{Source: s, State: ws.StateClientSide, OnIntermediate: wsutil.ControlFrameHandler(conn, ws.StateClientSide)}
	return s, nil
}

func (s *Socket) authenticate(ctx context.Context, c *Client) error {
	token, err := c.token(ctx)
	if err != nil || token == "" {
		return err
	}
	var claims jwt.RegisteredClaims
	if _, _, err := jwt.NewParser().ParseUnverified(token, &claims); err == nil && claims.ExpiresAt != nil {
		s.expires = claims.ExpiresAt.Time
	}
	return s.request(map[string]any{"type": "auth", "token": token})
}

// renew keeps the token fresh until ctx ends. The node's clock is `ahead` of this machine's.
func (s *Socket) renew(ctx context.Context, c *Client, ahead time.Duration) {
	for !s.expires.IsZero() {
		left := time.Until(s.expires) - ahead
		select {
		case <-time.After(max(left-min(left/2, 30*time.Second), 250*time.Millisecond)):
			_ = s.authenticate(ctx, c) // it is tried again, until the token expires
		case <-ctx.Done():
			return
		}
	}
}

func (s *Socket) request(fields map[string]any) error {
	fields["v"] = wire.Version
	message, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	return s.Send(message)
}

func (s *Socket) Read(p []byte) (int, error) {
	if s.timeout > 0 {
		_ = s.SetReadDeadline(time.Now().Add(s.timeout)) // on a closed socket, the read fails too
	}
	return s.reader.Read(p)
}

// Send sends one message.
func (s *Socket) Send(message []byte) error { return s.send(ws.NewTextFrame(message)) }

// SendJPEG sends a frame on a video stream.
func (s *Socket) SendJPEG(jpeg []byte) error { return s.send(ws.NewBinaryFrame(jpeg)) }

func (s *Socket) send(frame ws.Frame) error {
	data, err := ws.CompileFrame(ws.MaskFrame(frame))
	if err == nil {
		_, err = s.Write(data)
	}
	return err
}

// Subscribe asks for a view's snapshot and updates, or for the records of topic:NAME.
func (s *Socket) Subscribe(channel string) error {
	return s.request(map[string]any{"type": "subscribe", "channel": channel})
}

// ReceiveRaw returns the next message as it was sent, which is valid until the next call.
func (s *Socket) ReceiveRaw() ([]byte, error) {
	for {
		header, err := s.frames.NextFrame()
		if err != nil {
			return nil, err
		}
		if header.OpCode.IsControl() {
			if err := s.frames.OnIntermediate(header, &s.frames); err != nil {
				return nil, err
			}
			continue
		}
		s.message.Reset()
		_, err = s.message.ReadFrom(&s.frames)
		return s.message.Bytes(), err
	}
}

// Receive returns the next message.
func (s *Socket) Receive() (m Message, err error) {
	data, err := s.ReceiveRaw()
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	return m, err
}

// Rows is a view as a client holds it.
type Rows map[string]json.RawMessage

// Apply takes a snapshot or an update.
func (r Rows) Apply(m Message) {
	if m.Type == "snapshot" {
		clear(r)
	}
	maps.Copy(r, m.Payload.Rows)
	for _, id := range m.Payload.Removed {
		delete(r, id)
	}
}

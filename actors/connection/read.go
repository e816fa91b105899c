package connection

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"unicode/utf8"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"troupe/actors/tree"
	"troupe/codecs/wire"
)

const (
	// MaxMessage is the most bytes in a client's message, and maxFirstMessage in one from a client with no token yet.
	MaxMessage      = 16 << 20
	maxFirstMessage = 64 << 10
	mostSkipped     = 256 << 20
)

var readers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// read runs beside the actor. An idle client costs only this goroutine's smallest stack:
// the buffer is borrowed, and the work is done on a goroutine that ends with it.
func (n *connection) read(c *tree.Context) (err error) {
	for err == nil {
		if err = n.socket.awaitInput(); err == nil {
			err = c.Aside(func() error { return n.readWaiting(c) })
		}
	}
	return err
}

// readWaiting waits for each message to be dealt with, so TCP holds a fast client back.
func (n *connection) readWaiting(c *tree.Context) (err error) {
	input := readers.Get().(*bufio.Reader)
	input.Reset(n.socket)
	defer readers.Put(input)
	defer input.Reset(nil)
	if n.format == wire.SSE {
		_, err = input.WriteTo(io.Discard)
		return errors.Join(err, io.EOF)
	}
	for more := true; more && err == nil; more = n.socket.hasInput(input) {
		err = n.readMessage(c, input)
	}
	status := ws.StatusProtocolError
	if errors.Is(err, wsutil.ErrInvalidUTF8) || errors.Is(err, ws.ErrProtocolInvalidUTF8) {
		status = ws.StatusInvalidFramePayloadData
	} else if errors.Is(err, ErrBudgetExhausted) {
		return n.self.Call(c, End{wire.AsAPIError(err)})
	} else if errors.Is(err, os.ErrDeadlineExceeded) && c.Err() == nil {
		return n.self.Call(c, End{wire.Errorf(wire.TimedOut, "the client has paused for %v within a message", StallTimeout)})
	} else if errors.Is(err, wsutil.ErrFrameTooLarge) {
		return n.self.Call(c, End{wire.Errorf(wire.TooLarge, "a message may have at most %d bytes", n.sizeLimit())})
	} else if _, broken := errors.AsType[ws.ProtocolError](err); !broken && !errors.Is(err, ws.ErrHeaderLengthMSB) {
		return err
	}
	return n.self.Call(c, control(ws.NewCloseFrame(ws.NewCloseFrameBody(status, err.Error()))))
}

func (n *connection) sizeLimit() int64 {
	if n.identity.Load() == nil {
		return maxFirstMessage
	}
	return MaxMessage
}

func (n *connection) readMessage(c *tree.Context, input io.Reader) error {
	limit := n.sizeLimit()
	frames := &wsutil.Reader{Source: input, State: ws.StateServerSide, MaxFrameSize: limit}
	if n.video != nil { // a frame that is too large is read past, and does not end the stream
		frames.MaxFrameSize = 0
	}
	frames.OnIntermediate = func(header ws.Header, payload io.Reader) error { return n.readControl(c, header, payload) }
	header, err := frames.NextFrame()
	if err != nil {
		return err
	} else if header.OpCode.IsControl() {
		return n.readControl(c, header, frames)
	}
	size := int64(-1)
	if header.Fin {
		size = header.Length
	}
	payload := NewStallReader(frames, n.socket.setReadDeadline)
	data, release, err := n.Budget.Read(c, payload, size, limit)
	switch {
	case err != nil:
	case int64(len(data)) > limit:
		err = n.skipOversized(payload)
	case header.OpCode == ws.OpText && !utf8.Valid(data):
		err = wsutil.ErrInvalidUTF8
	}
	var message any
	if err == nil {
		message = n.takeMessage(c, data, header.OpCode == ws.OpText)
	}
	release() // before the actor is called, since it may be waiting for a client that does not read
	if message == nil {
		return err
	}
	return n.dispatch(c, message)
}

// skipOversized reads past the rest of a video frame that is too large. Any other message ends the connection.
func (n *connection) skipOversized(payload io.Reader) error {
	if n.video == nil {
		return wsutil.ErrFrameTooLarge
	}
	_, err := io.CopyN(io.Discard, payload, mostSkipped)
	if errors.Is(err, io.EOF) {
		return nil
	}
	return cmp.Or(err, wsutil.ErrFrameTooLarge)
}

// takeMessage returns what is left to do for a client's message, or nil.
func (n *connection) takeMessage(c *tree.Context, data []byte, isText bool) any {
	switch {
	case n.video != nil:
		n.video.take(data, isText, n.format)
		return nil
	case n.format == wire.Proto:
		return n.react(c, wire.ParseProtoRequest, data)
	}
	return n.react(c, wire.ParseRequest, data)
}

// dispatch writes an answer, or hands a message to the actor.
func (n *connection) dispatch(c *tree.Context, message any) error {
	if answer, ok := message.(*wire.Message); ok { // which need not wake the actor
		data := answer.Bytes(n.format)
		begun, finished := n.socket.tryWrite(data, &n.socket.interrupted)
		if message = data; finished {
			return nil
		} else if begun {
			message = []byte(nil)
		}
	}
	return n.self.Call(c, message)
}

func (n *connection) readControl(c *tree.Context, header ws.Header, from io.Reader) error {
	payload, err := io.ReadAll(from)
	switch {
	case err != nil, header.OpCode == ws.OpPong:
		return err
	case header.OpCode == ws.OpPing:
		return n.self.Call(c, control(ws.NewPongFrame(payload)))
	case len(payload) > 0:
		if err := ws.CheckCloseFrameData(ws.ParseCloseFrameData(payload)); err != nil {
			return err
		}
	}
	return n.self.Call(c, control(ws.NewCloseFrame(payload[:min(len(payload), 2)])))
}

// react does what need not hold the actor up, such as waiting for the log, and returns what the actor must do.
func (n *connection) react(c *tree.Context, parse func([]byte) (wire.Request, error), data []byte) any {
	r, err := parse(data)
	switch id := n.identity.Load(); {
	case err == nil && r.Type == "ping":
		return &wire.Message{Type: "pong", ID: r.ID}
	case err == nil && r.Type == "auth":
	case id == nil:
		return End{wire.Errorf(wire.Unauthorized, "the first message must be auth, with a token")}
	case err != nil:
	case r.Type == "pong":
		return nil
	case r.Type == "report":
		n.Report(r)
		return nil
	case r.Type == "publish" && r.Payload == nil:
		err = wire.Errorf(wire.BadRequest, "payload must be an array of events")
	case r.Type == "publish":
		ack := &wire.Message{Type: "ack", ID: r.ID}
		if ack.Accepted, err = n.Publish(c, id, n.address, r.Topic, r.Payload); err == nil {
			return ack
		}
	}
	if err != nil {
		return wire.Error(r, err)
	}
	return r
}

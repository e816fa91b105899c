package jt808

import (
	"bytes"

	"troupe/codecs/tracker"
)

// The results in a general answer.
const (
	success = iota
	failure
	malformed
	unsupported
)

var resultNames = [...]string{success: "ok", failure: "failed", malformed: "malformed", unsupported: "unsupported"}

type codec struct {
	link     tracker.Link
	splitter Splitter
	address  Address // once the device has logged in
	loggedIn bool
	serial   uint16
	parts    map[uint16]*parts // by message id
	// The id and serial number of the command under way.
	asked, askedSerial uint16
	out                []byte
}

// New returns the server's end of one connection.
func New(link tracker.Link) tracker.Codec { return &codec{link: link} }

func (c *codec) Read(data []byte) error {
	c.splitter.Split(data, func(f Frame, err error) {
		switch {
		case err != nil:
			c.link.Drop(err.Error())
		case f.Encrypted:
			c.refuse(f, unsupported, "encrypted")
		case c.loggedIn && f.Phone != c.address.Phone, !c.loggedIn && (f.Total > 1 || (f.ID != Register && f.ID != Authenticate)):
			c.refuse(f, failure, "unauthenticated")
		case f.Total > 1:
			c.takePart(f)
		default:
			c.handle(f)
		}
	})
	return nil
}

func (c *codec) handle(f Frame) {
	switch f.ID {
	case Register:
		c.introduce(readRegistration(f.Body, f.Is2019))
		c.register(f.Address, f.Serial)
	case Authenticate:
		c.authenticate(f)
	case Heartbeat, Logout:
		c.link.Reply(c.answer(f, success))
	case TimeRequest:
		c.link.Reply(c.frame(f.Address, TimeAnswer, appendTime(nil, c.link.NewReport().Arrival.UTC())))
	case Location, Batch, CAN:
		if c.addReports(f.ID, f.Body) {
			c.link.Acknowledge(c.answer(f, success))
		} else {
			c.refuse(f, malformed, "malformed")
		}
	case DeviceAnswer, Located:
		c.takeAnswer(f)
	default:
		c.refuse(f, unsupported, "unsupported")
	}
}

func (c *codec) addReports(id uint16, body []byte) bool {
	bodies, read := [][]byte{body}, readLocation
	switch {
	case id == Batch:
		bodies = splitBatch(body)
	case id == CAN && wholeCAN(body):
		read = readCAN
	case id == CAN || len(body) < locationBytes:
		return false
	}
	for _, body := range bodies {
		r := c.link.NewReport()
		read(r, body, c.link.Settings())
		c.link.Add(r)
	}
	return bodies != nil
}

func (c *codec) register(from Address, serial uint16) {
	c.link.Register(from.Device(), func(code string, outcome tracker.Outcome) {
		result := map[tracker.Outcome]byte{tracker.AlreadyRegistered: 3, tracker.UnknownDevice: 4}[outcome]
		c.link.Reply(c.frame(from, Registered, append(append(be.AppendUint16(nil, serial), result), code...)))
	})
}

func (c *codec) authenticate(f Frame) {
	code := f.Body
	if f.Is2019 {
		if len(code) == 0 || len(code) <= int(code[0]) {
			c.refuse(f, malformed, "malformed")
			return
		}
		c.introduce(readSoftware(code[1+int(code[0]):]))
		code = code[1:][:code[0]]
	}
	if !c.link.Login(f.Device(), append([]byte{}, bytes.Trim(code, "\x00 ")...)) {
		c.link.Reply(c.answer(f, failure))
		return
	}
	c.address, c.loggedIn = f.Address, true
	c.link.Reply(c.answer(f, success))
}

func (c *codec) refuse(f Frame, result byte, reason string) {
	c.link.Drop(reason)
	c.link.Reply(c.answer(f, result))
}

func (c *codec) answer(f Frame, result byte) []byte {
	return c.frame(f.Address, ServerAnswer, []byte{byte(f.Serial >> 8), byte(f.Serial), byte(f.ID >> 8), byte(f.ID), result})
}

// frame returns bytes that are valid until the next call.
func (c *codec) frame(to Address, id uint16, body []byte) []byte {
	c.out = Frame{Address: to, ID: id, Serial: c.serial, Body: body}.Append(c.out[:0])
	c.serial++
	return c.out
}

package jt808

import (
	"bytes"
	"slices"
	"time"
)

// Limits on the long messages that one connection has under way.
const (
	mostParts     = 256
	partsPatience = time.Minute
)

// parts gathers a long message, in any order and with repeats.
type parts struct {
	bodies      [][]byte
	firstSerial uint16
	began       time.Time
	missing     int
}

func (c *codec) takePart(f Frame) {
	if f.ID != Location && f.ID != Batch && f.ID != CAN {
		c.refuse(f, unsupported, "unsupported")
		return
	} else if f.Total > mostParts {
		c.refuse(f, failure, "too_large")
		return
	}
	p, now, i := c.parts[f.ID], c.link.NewReport().Arrival, int(f.Index-1)
	if p == nil || len(p.bodies) != int(f.Total) || now.Sub(p.began) > partsPatience || (p.bodies[i] != nil && !bytes.Equal(p.bodies[i], f.Body)) {
		if c.parts == nil {
			c.parts = map[uint16]*parts{}
		}
		p = &parts{bodies: make([][]byte, f.Total), firstSerial: f.Serial - f.Index + 1, missing: int(f.Total)}
		c.parts[f.ID] = p
	}
	if p.began = now; p.bodies[i] == nil {
		p.bodies[i] = append([]byte{}, f.Body...)
		p.missing--
	}
	if p.missing == 0 { // the parts are kept, in case this is not stored and the device sends the last again
		f.Body = slices.Concat(p.bodies...)
		c.handle(f) // so the answer to the part that completes it means that all is stored
		return
	}
	if c.link.Reply(c.answer(f, success)); f.Index == f.Total {
		c.link.Reply(c.frame(f.Address, ResendParts, p.request(f.Is2019)))
	}
}

// request lists the missing parts.
func (p *parts) request(is2019 bool) []byte {
	body := be.AppendUint16(nil, p.firstSerial)
	if is2019 {
		body = append(body, 0)
	}
	body = append(body, byte(p.missing))
	for i, part := range p.bodies {
		if part == nil {
			body = be.AppendUint16(body, uint16(i+1))
		}
	}
	return body
}

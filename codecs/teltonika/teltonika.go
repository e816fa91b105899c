// Package teltonika speaks Teltonika's Codec 8, 8 Extended and 12 over TCP.
package teltonika

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/sigurn/crc16"

	"troupe/codecs/tracker"
)

const (
	codec8, codec8Extended, codec12 = 0x08, 0x8e, 0x0c
	commandType, answerType         = 5, 6

	keepAlive = 0xff
	// mostPacket is far above the 1,280 bytes of a packet of records, since Codec 12 can be longer.
	mostPacket = 16 << 10
)

var (
	be       = binary.BigEndian
	checksum = crc16.MakeTable(crc16.CRC16_ARC)
)

type codec struct {
	link     tracker.Link
	rest     []byte
	loggedIn bool
	lost     bool // it is looking for the start of a packet
}

// New returns the server's end of one connection.
func New(link tracker.Link) tracker.Codec { return &codec{link: link} }

func (c *codec) Read(data []byte) (err error) {
	if c.rest != nil {
		data = append(c.rest, data...)
	}
	for n := 1; n > 0 && len(data) > 0 && err == nil; data = data[n:] {
		if c.loggedIn {
			n = c.packet(data)
		} else {
			n, err = c.greeting(data)
		}
	}
	c.rest = append([]byte(nil), data...)
	return err
}

// greeting, like packet, returns how many bytes it has dealt with.
func (c *codec) greeting(data []byte) (int, error) {
	const longest = 17
	if len(data) < 2 {
		return 0, nil
	}
	end := 2 + int(be.Uint16(data))
	if end == 2 || end > 2+longest || len(bytes.Trim(data[2:min(end, len(data))], "0123456789")) > 0 {
		c.link.Drop("length")
		return 0, errors.New("the connection does not start with an IMEI")
	} else if len(data) < end {
		return 0, nil
	}
	if c.loggedIn = c.link.Login(string(data[2:end]), nil); !c.loggedIn {
		c.link.Reply([]byte{0})
		return 0, errors.New("the device is not in the registry")
	}
	c.link.Reply([]byte{1})
	return end, nil
}

// packet skips a byte at a time through garbage. Zeros, a length and a codec's id are a start that garbage seldom has.
func (c *codec) packet(data []byte) int {
	if data[0] == keepAlive {
		return 1
	} else if len(data) < 9 && data[0] == 0 {
		return 0
	}
	if data[0] != 0 || be.Uint64(data) < 3 || be.Uint64(data) > mostPacket || !slices.Contains([]byte{7, codec8, codec8Extended, codec12, 13, 14, 15, 16}, data[8]) {
		if !c.lost {
			c.link.Drop("preamble")
		}
		c.lost = true
		return 1
	}
	end := 8 + int(be.Uint64(data))
	if len(data) < end+4 {
		return 0
	}
	body := data[8:end]
	if c.lost = be.Uint32(data[end:]) != uint32(crc16.Checksum(body, checksum)); c.lost {
		c.link.Drop("checksum")
		return 9 // if it was cut short, the next packet starts within it
	}
	c.handle(body[0], body[1], body[2:len(body)-1], body[len(body)-1])
	return end + 4
}

func (c *codec) handle(id, count byte, content []byte, countAgain byte) {
	switch {
	case id == codec12 && len(content) >= 5 && content[0] == answerType:
		c.takeAnswer(content[5:])
	case id != codec8 && id != codec8Extended:
		c.link.Drop("unsupported")
	case count != countAgain || !c.readRecords(content, int(count), id == codec8Extended, false):
		c.link.Drop("malformed")
	default:
		c.readRecords(content, int(count), id == codec8Extended, true)
		c.link.Acknowledge([]byte{0, 0, 0, count})
	}
}

func (c *codec) Command(command tracker.Command) error {
	text := command.Text
	if command.Type == "locate" {
		text = "getgps"
	} else if command.Type != "codec12" && command.Type != "text" {
		return fmt.Errorf("a Teltonika device takes the types locate and codec12, not %.40q", command.Type)
	}
	if text == "" || len(text) > 1024 {
		return errors.New(`give a text of 1 to 1,024 bytes, as in "text": "getinfo"`)
	}
	c.link.Reply(Packet(codec12, 1, append(be.AppendUint32([]byte{commandType}, uint32(len(text))), text...)))
	return nil
}

func (c *codec) takeAnswer(payload []byte) {
	answer := tracker.Answer{Result: "ok", Hex: hex.EncodeToString(payload)}
	if utf8.Valid(payload) && !bytes.ContainsFunc(payload, func(r rune) bool { return r < '\t' }) {
		answer.Text, answer.Hex = string(payload), ""
	}
	c.link.Answer(answer)
}

// Packet wraps records or a command.
func Packet(id, count byte, content []byte) []byte {
	packet := append(append(append(be.AppendUint64(nil, uint64(len(content)+3)), id, count), content...), count)
	return be.AppendUint32(packet, uint32(crc16.Checksum(packet[8:], checksum)))
}

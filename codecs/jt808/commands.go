package jt808

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/simplifiedchinese"

	"troupe/codecs/tracker"
)

func (c *codec) Command(command tracker.Command) (err error) {
	var id uint16
	var body []byte
	switch command.Type {
	case "locate":
		id = Locate
	case "text":
		const showUrgently, notice = 0b101, 1
		if id, body = ShowText, []byte{showUrgently}; c.address.Is2019 {
			body = append(body, notice)
		}
		body, err = appendGBK(body, command.Text)
	case "set_parameters":
		id = SetParameters
		body, err = parametersBody(command.Parameters)
	default:
		err = fmt.Errorf("a JT/T 808 device takes the types locate, text and set_parameters, not %.40q", command.Type)
	}
	if err == nil && len(body) > mostBody {
		err = fmt.Errorf("the command has %d bytes, past the limit of %d", len(body), mostBody)
	}
	if err == nil {
		c.asked, c.askedSerial = id, c.serial
		c.link.Reply(c.frame(c.address, id, body))
	}
	return err
}

func (c *codec) takeAnswer(f Frame) {
	answer := tracker.Answer{Result: "ok", Located: f.ID == Located}
	switch {
	case len(f.Body) < 5, f.ID == Located && !c.addReports(Location, f.Body[2:]):
		c.link.Drop("malformed")
		return
	case f.ID == DeviceAnswer:
		answer.Result = resultNames[min(f.Body[4], unsupported)]
	}
	received := c.asked == Locate && f.ID == DeviceAnswer && f.Body[4] == success // the position is yet to come
	if c.asked != 0 && be.Uint16(f.Body) == c.askedSerial && !received {
		c.asked = 0
		c.link.Answer(answer)
	}
}

func appendGBK(buf []byte, text string) ([]byte, error) {
	encoded, err := simplifiedchinese.GBK.NewEncoder().String(text)
	if err != nil || text == "" {
		return nil, errors.New("the text must have one or more characters, all of them in GBK")
	}
	return append(buf, encoded...), nil
}

// Numbers have four bytes, except these.
var shortParameters = map[uint64]int{0x31: 2, 0x81: 2, 0x82: 2, 0x84: 1, 0x90: 1, 0x91: 1, 0x92: 1, 0x94: 1, 0x101: 2, 0x103: 2}

func parametersBody(parameters map[string]json.RawMessage) ([]byte, error) {
	if len(parameters) == 0 || len(parameters) > 255 {
		return nil, errors.New(`give 1 to 255 parameters, as in "parameters": {"0x0029": 30}`)
	}
	body := []byte{byte(len(parameters))}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		digits, marked := strings.CutPrefix(strings.ToLower(name), "0x")
		id, err := strconv.ParseUint(digits, 16, 32)
		if err != nil || !marked {
			return nil, fmt.Errorf("%.40q is not a parameter's id, such as 0x0029", name)
		}
		data, err := parameterValue(parameters[name], cmp.Or(shortParameters[id], 4))
		if err != nil || len(data) > 255 {
			return nil, fmt.Errorf(`parameter %s takes a whole number that fits it, text, or bytes as in {"hex": "01ff"}, of up to 255 bytes`, name)
		}
		body = append(append(be.AppendUint32(body, uint32(id)), byte(len(data))), data...)
	}
	return body, nil
}

func parameterValue(raw json.RawMessage, width int) ([]byte, error) {
	var text string
	var literal struct{ Hex *string }
	if json.Unmarshal(raw, &text) == nil {
		return appendGBK(nil, text)
	} else if json.Unmarshal(raw, &literal) == nil && literal.Hex != nil {
		return hex.DecodeString(*literal.Hex)
	}
	n, err := strconv.ParseUint(string(raw), 10, 8*width)
	return be.AppendUint64(nil, n)[8-width:], err
}

package jt808

import (
	"bytes"
	"fmt"

	"golang.org/x/text/encoding/simplifiedchinese"

	"troupe/codecs/tracker"
)

// readRegistration returns what a device says of itself. Nothing depends on it, since the
// layouts of 2011 and 2013 can be told apart only by their usual lengths.
func readRegistration(body []byte, is2019 bool) map[string]string {
	widths := []int{5, 20, 7}
	if is2019 {
		widths = []int{11, 30, 30}
	} else if len(body) < 37 {
		widths[1] = 8
	}
	if len(body) < 5+widths[0]+widths[1]+widths[2] {
		return nil
	}
	facts := map[string]string{"province": fmt.Sprint(be.Uint16(body)), "city": fmt.Sprint(be.Uint16(body[2:]))}
	body = body[4:]
	for i, name := range []string{"manufacturer", "model", "terminal_id"} {
		facts[name], body = readText(body[:widths[i]]), body[widths[i]:]
	}
	facts["plate_color"], facts["plate"] = fmt.Sprint(body[0]), readText(body[1:min(len(body), 41)])
	return facts
}

// readSoftware reads what follows the code in the authentication of 2019.
func readSoftware(rest []byte) map[string]string {
	const imei, version = 15, 20
	if len(rest) < imei+version {
		return nil
	}
	return map[string]string{"imei": readText(rest[:imei]), "software_version": readText(rest[imei:][:version])}
}

func readText(field []byte) string {
	text, _ := simplifiedchinese.GBK.NewDecoder().Bytes(bytes.Trim(field, "\x00 ")) // bad bytes are replaced
	return string(text)
}

func (c *codec) introduce(facts map[string]string) {
	if link, ok := c.link.(tracker.Introducer); ok {
		link.Introduce(facts)
	}
}

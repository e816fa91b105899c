package gateway

import (
	"net/url"
	"strconv"
	"strings"
	"time"

	"troupe/actors/tree"
	"troupe/codecs/event"
	"troupe/codecs/value"
	"troupe/codecs/wire"
)

func number(query url.Values, name string, usual, least int) (int, error) {
	if query.Get(name) == "" {
		return usual, nil
	}
	n, err := strconv.Atoi(query.Get(name))
	if err != nil || n < least || n > tree.MaxListed {
		return 0, wire.Errorf(wire.BadRequest, "%s must be a whole number from %d to %d", name, least, tree.MaxListed)
	}
	return n, nil
}

// timeOf reads a time in any of the spellings that events may have.
func timeOf(query url.Values, name string, zone *time.Location, usual time.Time) (time.Time, error) {
	text := query.Get(name)
	if text == "" {
		return usual, nil
	}
	if at := strings.LastIndexByte(text, ' '); at > 0 && strings.Contains(text[:at], "T") { // a + that was not encoded
		text = text[:at] + "+" + text[at+1:]
	}
	nanos, err := (&event.TimeReader{Zone: zone}).Read(value.OfText(text))
	if err != nil {
		return usual, wire.Errorf(wire.BadRequest, "%s %v", name, err)
	}
	return time.Unix(0, nanos), nil
}

// timeoutOf reads ?timeout=2s, which cannot lengthen the most.
func timeoutOf(query url.Values, usual, most time.Duration) (time.Duration, error) {
	if !query.Has("timeout") {
		return usual, nil
	}
	timeout, err := time.ParseDuration(query.Get("timeout"))
	if err != nil || timeout <= 0 {
		return 0, wire.Errorf(wire.BadRequest, "write the timeout as in 500ms or 2s")
	}
	return min(timeout, most), nil
}

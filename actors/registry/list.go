package registry

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"troupe/codecs/event"
)

// ReadList reads and checks a file of devices: CSV, JSON or JSON Lines. The protocol is for rows that name none.
func (r *Registry) ReadList(file []byte, protocol string) (entries []Entry, err error) {
	rows, lines := event.NewReader(bytes.NewReader(file)), map[string]int{}
	rows.Verbatim = func(column string) bool {
		return slices.Contains(slices.Concat(codeColumns, idColumns), plainName(column))
	}
	for {
		record, err := rows.Next()
		if errors.Is(err, io.EOF) {
			return entries, nil
		} else if err != nil {
			return nil, err
		}
		e, err := ParseEntry(record, "")
		e.Protocol = cmp.Or(e.Protocol, protocol)
		if err == nil && (rounded.MatchString(e.Device) || rounded.MatchString(e.AuthCode)) {
			err = errors.New("a spreadsheet has rounded the id or the code, as in 1.39E+10: format the column as text, and type it in again")
		}
		if err = cmp.Or(err, r.Check(&e)); err == nil && lines[e.Device] != 0 {
			err = fmt.Errorf("device %s is on line %d too", e.Device, lines[e.Device])
		} else if len(entries) == event.MaxEvents {
			err = event.ErrTooMany
		}
		if err != nil {
			return nil, &event.LineError{Line: rows.Line(), Err: err}
		}
		entries, lines[e.Device] = append(entries, e), rows.Line()
	}
}

var rounded = regexp.MustCompile(`^\d([.,]\d+)?[eE]\+\d+$`)

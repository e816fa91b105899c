package event

import (
	"fmt"
	"net"
	"regexp"
	"strings"

	"troupe/codecs/value"
)

// numberStyle is the decimal mark of a CSV column.
type numberStyle uint8

const (
	unknownMark numberStyle = iota
	decimalPoint
	decimalComma
	// With commas between cells, a point is assumed until a cell says otherwise, or until 1,234 has been read by that.
	assumedPoint
	reliedOnPoint
	verbatim // no cell is a number
)

// A leading zero or plus marks a code or a phone number, which stays text.
var (
	withPoint  = regexp.MustCompile(`^-?(0|[1-9]\d*|[1-9]\d{0,2}([,' \x{a0}\x{202f}’]\d{3})+)?(\.\d+)?([eE][+-]\d+)?$`)
	withComma  = regexp.MustCompile(`^-?(0|[1-9]\d*|[1-9]\d{0,2}([.' \x{a0}\x{202f}’]\d{3})+)(,\d+)?([eE][+-]\d+)?$`)
	dropGroups = strings.NewReplacer("'", "", " ", "", "\u00a0", "", "\u202f", "", "’", "")
)

// readings returns cell as a JSON number under each style, or "" where it is none.
func readings(cell string) (point, comma string) {
	if cell == "" || !strings.ContainsRune("-.0123456789", rune(cell[0])) || strings.ContainsRune(cell, ':') {
		return "", ""
	}
	if isDigits(cell) && (cell[0] != '0' || len(cell) == 1) { // the common case, quickly
		return cell, cell
	}
	if mark := strings.IndexAny(cell, ".,"); mark > 0 && cell[0] != '0' && len(cell)-mark-1 < 3 && isDigits(cell[:mark]) && isDigits(cell[mark+1:]) { // and prices
		if n, ok := value.ParseNumber(cell[:mark] + "." + cell[mark+1:]); ok && cell[mark] == '.' {
			return string(n.AppendJSON(nil)), ""
		} else if ok {
			return "", string(n.AppendJSON(nil))
		}
	}
	read := func(pattern *regexp.Regexp, group, mark string) string {
		if !pattern.MatchString(cell) {
			return ""
		}
		n, ok := value.ParseNumber(strings.Replace(strings.ReplaceAll(dropGroups.Replace(cell), group, ""), mark, ".", 1))
		if !ok {
			return ""
		}
		return string(n.AppendJSON(nil))
	}
	return read(withPoint, ",", "."), read(withComma, ".", ",")
}

func isDigits(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
}

// findNumberStyle looks for cells that can be read only one way: in the column, and then in the others.
func findNumberStyle(rows [][]string, column int, separator rune) numberStyle {
	for _, everywhere := range []bool{false, true} {
		for _, row := range rows {
			for i, cell := range row {
				if i != column && !everywhere {
					continue
				}
				switch point, comma := readings(cell); {
				case point != "" && comma == "":
					return decimalPoint
				case point == "" && comma != "" && strings.Contains(cell, ","):
					return decimalComma
				}
			}
		}
	}
	if separator == ',' {
		return assumedPoint
	}
	return unknownMark
}

// read returns cell as a JSON number, or "" if it is text.
func (style *numberStyle) read(cell string) (string, error) {
	switch point, comma := readings(cell); {
	case point == comma, comma == "":
		return point, nil
	case point == "" && !strings.Contains(cell, ",") && (*style != decimalComma || net.ParseIP(cell) != nil):
		return "", nil // only dots, as in an address or a version
	case point == "" && *style == reliedOnPoint:
		return "", fmt.Errorf("%s has a decimal comma, but numbers above it were read with a decimal point: save the file with semicolons between cells", cell)
	case point == "", *style == decimalComma:
		if *style == assumedPoint {
			*style = decimalComma
		}
		return comma, nil
	case *style != unknownMark:
		if *style == assumedPoint {
			*style = reliedOnPoint
		}
		return point, nil
	default:
		return "", fmt.Errorf("%s could be %s or %s: save the file without thousands separators, or if it has none, with decimal points and commas between cells", cell, point, comma)
	}
}

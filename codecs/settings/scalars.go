package settings

import (
	"cmp"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/goccy/go-yaml/ast"
)

var variable = regexp.MustCompile(`\$\{(\w+)(:-[^}]*)?\}`)

// Text returns a single value. It fills in ${NAME} and ${NAME:-default} after the YAML is parsed,
// so what the environment holds cannot change the file's structure.
func (n Node) Text() string {
	var text string
	switch node := n.yaml.(type) {
	case nil:
		return ""
	case *ast.NullNode:
	case *ast.LiteralNode:
		text = node.Value.Value
	case *ast.TagNode:
		n.Failf("a value that starts with ! needs quotes around it")
		return ""
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.NanNode, *ast.InfinityNode:
		text = node.GetToken().Value
	default:
		n.Failf("expected a single value here")
		return ""
	}
	faults := n.Faults()
	text = strings.TrimSpace(variable.ReplaceAllStringFunc(text, n.expand))
	if text == "" && n.Faults() == faults && !n.doc.blames(n) {
		n.Failf("it has no value")
	}
	return text
}

func (n Node) expand(reference string) string {
	parts := variable.FindStringSubmatch(reference)
	if value := os.Getenv(parts[1]); value != "" {
		return value
	}
	if parts[2] == "" {
		n.Failf("the environment variable %s is not set; set it, or write ${%[1]s:-default}", parts[1])
	}
	return strings.TrimPrefix(parts[2], ":-")
}

// Items returns what is inside [a, b], and nothing for any other value.
func (n Node) Items() (items []Node) {
	if sequence, ok := n.yaml.(*ast.SequenceNode); ok {
		for _, item := range sequence.Values {
			n.yaml = n.doc.resolve(item)
			items = append(items, n)
		}
	}
	return items
}

// Path returns a file's name, which if relative, starts from the directory of the settings.
func (n Node) Path() string {
	if text := n.Text(); text == "" || filepath.IsAbs(text) {
		return text
	}
	return filepath.Join(filepath.Dir(n.doc.name), n.Text())
}

// Bool returns a switch, or `usual` if it is absent.
func (n Node) Bool(usual bool) bool {
	if choice := n.Choice("true", "false", "on", "off", "yes", "no"); choice > 0 {
		return choice%2 == 1
	}
	return usual
}

// A comma before exactly three digits could also group thousands, so it is left to be refused.
var decimalComma = regexp.MustCompile(`^(-?0),(\d)|(\d),(\d\d?|\d{4,})($|\D)`)

// Decimal returns the text of a number, with a point in place of a decimal comma.
func (n Node) Decimal() string { return decimalComma.ReplaceAllString(n.Text(), "$1$3.$2$4$5") }

// Number returns a number in a range, or `usual` if it is absent.
func (n Node) Number(usual, least, most float64) float64 {
	text := n.Decimal()
	if number, err := strconv.ParseFloat(text, 64); err == nil && number >= least && number <= most {
		return number
	} else if text != "" {
		n.Failf("%q is not a number from %v to %v", text, least, most)
	}
	return usual
}

// List returns the values of [a, b], or of plain a, b.
func (n Node) List() (list []string) {
	if _, ok := n.yaml.(*ast.SequenceNode); ok {
		for _, item := range n.Items() {
			list = append(list, item.Text())
		}
	} else if n.Present() {
		for item := range strings.SplitSeq(n.Text(), ",") {
			list = append(list, strings.TrimSpace(item))
		}
	}
	return list
}

// Choice returns the value's place among the choices, counted from 1.
func (n Node) Choice(choices ...string) int {
	text := strings.ToLower(n.Text())
	i := slices.Index(choices, text)
	if i < 0 && text != "" {
		n.Failf("unknown value %q; %s", text, Suggest(text, choices))
	}
	return i + 1
}

// Count returns a whole number from 1 to most.
func (n Node) Count(most int) int {
	text := n.Text()
	count, err := strconv.Atoi(text)
	if text != "" && (err != nil || count < 1 || count > most) {
		n.Failf("%q is not a whole number from 1 to %d", text, most)
		return 0
	}
	return count
}

// Bytes returns a size such as 500MB or 2GiB.
func (n Node) Bytes() int64 {
	text := n.Decimal()
	size, err := humanize.ParseBytes(text)
	if text != "" && (strings.Contains(text, ",") || err != nil || size == 0 || size > math.MaxInt64) {
		n.Failf("%q is not a size such as 500MB or 2GiB", text)
		return 0
	}
	return int64(size)
}

var (
	durationPart = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([A-Za-z]+) *`)
	calendarSpan = regexp.MustCompile(`(?i)^(\d{1,6}) *([a-z]+?)s?$`)
	units        = map[string]time.Duration{
		"ms": time.Millisecond, "millisecond": time.Millisecond, "s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute, "h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": 24 * time.Hour, "day": 24 * time.Hour, "w": 7 * 24 * time.Hour, "week": 7 * 24 * time.Hour,
	}
)

// Duration returns a length of time such as 90s, 1h30m or 7 days.
func (n Node) Duration() time.Duration {
	text, total := n.Decimal(), 0.0
	for rest := text; rest != "" && text != "0"; {
		parts := durationPart.FindStringSubmatch(rest)
		if parts == nil {
			parts = make([]string, 3)
		}
		name := strings.ToLower(parts[2])
		unit := cmp.Or(units[name], units[strings.TrimSuffix(name, "s")])
		amount, _ := strconv.ParseFloat(parts[1], 64)
		if total += amount * float64(unit); unit == 0 || parts[2] == "M" || total > math.MaxInt64/2 { // M could mean months
			n.Failf("%q is not a duration; write a number and ms, s, m, h, d or w, as in 90s or 7d", text)
			return 0
		}
		rest = rest[len(parts[0]):]
	}
	return time.Duration(math.Round(total))
}

// CalendarUnit is a unit whose length depends on the date and the time zone.
type CalendarUnit uint8

// The units. NotCalendar is any other duration, such as 24h or 1.5d.
const (
	NotCalendar CalendarUnit = iota
	Days
	Weeks
	Months
)

// CalendarSpan reads a whole number of days, weeks, months or years, such as 7d, 1w, 3mo or 1y. A year is 12 months.
func (n Node) CalendarSpan() (count int, unit CalendarUnit) {
	match := calendarSpan.FindStringSubmatch(n.Text())
	if match == nil {
		return 0, NotCalendar
	}
	count, _ = strconv.Atoi(match[1])
	switch strings.ToLower(match[2]) {
	case "d", "day":
		return count, Days
	case "w", "week":
		return count, Weeks
	case "mo", "mon", "month":
		return count, Months
	case "y", "yr", "year":
		return 12 * count, Months
	}
	return 0, NotCalendar
}

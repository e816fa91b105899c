package event

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"troupe/codecs/value"
)

// table turns the rows of a CSV file into JSON objects.
type table struct {
	rows       *csv.Reader
	header     []string
	numbers    []numberStyle // by column
	linesAbove int
	event      []byte
}

func newTable(input *bufio.Reader, linesAbove int) (*table, error) {
	sample, err := input.Peek(sampleSize)
	if lines := bytes.TrimSpace(sample); bytes.ContainsRune(lines, '\r') && !bytes.ContainsRune(lines, '\n') { // as Excel for Mac saves it
		toNewline := runes.Map(func(r rune) rune { return cmp.Or(map[rune]rune{'\r': '\n'}[r], r) })
		return newTable(bufio.NewReaderSize(transform.NewReader(input, runes.If(runes.Predicate(unicode.IsControl), toNewline, transform.Nop)), sampleSize), linesAbove)
	}
	if err == nil {
		sample = sample[:bytes.LastIndexByte(sample, '\n')+1]
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	best := bestShape(sample, names)
	if best.named < 2 { // rows that do not fit their header must be refused, and not taken for one column
		if ragged := bestShape(sample, namesSome); ragged.named > 1 {
			best = ragged
		}
	}
	if best.named == 0 {
		return nil, &LineError{linesAbove + 1, fmt.Errorf("%s starts neither JSON nor CSV with a header and rows", shown(sample))}
	}
	t := &table{header: best.header, linesAbove: linesAbove + best.headerLine - 1}
	for column, name := range t.header {
		if !utf8.ValidString(name) {
			return nil, &LineError{t.linesAbove + 1, errNotUTF8}
		}
		if name != "" && slices.Index(t.header, name) < column {
			return nil, &LineError{t.linesAbove + 1, fmt.Errorf("the CSV header names %q twice", name)}
		}
		t.numbers = append(t.numbers, findNumberStyle(best.rows, column, best.separator))
	}
	for range best.headerLine - 1 {
		if _, err := input.ReadString('\n'); err != nil {
			return nil, err
		}
	}
	t.rows = newCSVReader(input, best.separator)
	_, err = t.rows.Read()
	return t, err
}

func newCSVReader(input io.Reader, separator rune) *csv.Reader {
	rows := csv.NewReader(input)
	rows.Comma, rows.FieldsPerRecord, rows.TrimLeadingSpace = separator, -1, separator != '\t'
	return rows
}

// shape is a reading of a sample with one separator.
type shape struct {
	separator  rune
	header     []string
	headerLine int
	rows       [][]string
	named      int // columns
}

// better prefers several columns to one, and then the earlier header, which explains more of the file.
func (s shape) better(other shape) bool {
	if s.named > 1 && other.named > 1 && s.headerLine != other.headerLine {
		return s.headerLine < other.headerLine
	}
	return s.named > other.named
}

func bestShape(sample []byte, isHeader func(header []string, rows [][]string) bool) (best shape) {
	for _, separator := range "\t;,|" {
		if candidate := findShape(sample, separator, isHeader); candidate.better(best) {
			best = candidate
		}
	}
	return best
}

// findShape takes for the header the first row that names the columns below it, as a title does not.
func findShape(sample []byte, separator rune, isHeader func([]string, [][]string) bool) shape {
	const mostTitleRows = 20
	var rows [][]string
	var lines []int
	for reader := newCSVReader(bytes.NewReader(sample), separator); ; {
		row, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil && trimCells(row) > 0 {
			line, _ := reader.FieldPos(0)
			rows, lines = append(rows, row), append(lines, line)
		}
	}
	for i := range min(len(rows)-1, mostTitleRows) {
		if isHeader(rows[i], rows[i+1:]) {
			return shape{separator, rows[i], lines[i], rows[i+1:], trimCells(rows[i])}
		}
	}
	return shape{}
}

// names reports whether header has a name for each cell in the next row and in most others.
func names(header []string, rows [][]string) bool {
	if slices.ContainsFunc(header, isData) || strings.HasPrefix(header[0], "sep=") || (len(header) == 1 && strings.Contains(header[0], " ")) {
		return false
	}
	fitting := 0
	for _, row := range rows {
		if fits(header, row) {
			fitting++
		} else if !slices.ContainsFunc(row, isData) && trimCells(row) > trimCells(header) {
			return false // a fuller header follows
		}
	}
	return fits(header, rows[0]) && 2*fitting >= len(rows)
}

// namesSome reports whether header has several names, over a row of several cells with data among them.
func namesSome(header []string, rows [][]string) bool {
	return trimCells(header) > 1 && !slices.ContainsFunc(header, isData) && trimCells(rows[0]) > 1 && slices.ContainsFunc(rows[0], isData)
}

// fits lets the first column go unnamed, as an index does.
func fits(header, row []string) bool {
	shared := min(len(header), len(row))
	for column := 1; column < shared; column++ {
		if header[column] == "" && row[column] != "" {
			return false
		}
	}
	return trimCells(row[shared:]) == 0 && trimCells(header[shared:]) == 0
}

// trimCells trims each cell and returns how many are not blank.
func trimCells(row []string) (filled int) {
	for i := range row {
		if row[i] = strings.TrimSpace(row[i]); row[i] != "" {
			filled++
		}
	}
	return filled
}

// isData reports whether a cell holds a number or a date, as no column's name does.
func isData(cell string) bool {
	return cell != "" && !unicode.IsLetter(rune(cell[0])) && !strings.ContainsFunc(cell, func(r rune) bool { return unicode.IsLetter(r) && r != 'T' && r != 'Z' }) &&
		strings.ContainsFunc(cell, unicode.IsDigit)
}

func (t *table) next() (event []byte, line int, err error) {
	for {
		row, err := t.rows.Read()
		if parse, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, 0, &LineError{t.linesAbove + parse.StartLine, fmt.Errorf("in the CSV: %w", parse.Err)}
		} else if err != nil {
			return nil, 0, err
		}
		if row[0] = strings.TrimPrefix(row[0], "\ufeff"); trimCells(row) == 0 || slices.Equal(row, t.header) { // joined files repeat their header
			continue
		}
		line, _ = t.rows.FieldPos(0)
		if err := t.encode(row); err != nil {
			return nil, 0, &LineError{t.linesAbove + line, err}
		}
		return t.event, t.linesAbove + line, nil
	}
}

func (t *table) encode(row []string) (err error) {
	if !fits(t.header, row) {
		return fmt.Errorf("the row has %d cells, and the header names %d", len(row), trimCells(t.header))
	}
	t.event = append(t.event[:0], '{')
	for column, cell := range row {
		if cell == "" || t.header[column] == "" {
			continue
		}
		if !utf8.ValidString(cell) {
			return errNotUTF8
		}
		if len(t.event) > 1 {
			t.event = append(t.event, ',')
		}
		t.event = append(value.AppendQuoted(t.event, t.header[column]), ':')
		if t.event, err = appendCell(t.event, cell, &t.numbers[column]); err != nil {
			return fmt.Errorf("column %q: %w", t.header[column], err)
		}
	}
	t.event = append(t.event, '}')
	return nil
}

func appendCell(event []byte, cell string, style *numberStyle) ([]byte, error) {
	switch {
	case *style == verbatim && cell != `\N` && cell != "NULL":
		return value.AppendQuoted(event, cell), nil
	case strings.EqualFold(cell, "true"), strings.EqualFold(cell, "false"), strings.EqualFold(cell, "null"):
		return append(event, strings.ToLower(cell)...), nil
	case cell == `\N`: // null in database dumps
		return append(event, "null"...), nil
	}
	number, err := style.read(cell)
	if number == "" {
		return value.AppendQuoted(event, cell), err
	}
	return append(event, number...), nil
}

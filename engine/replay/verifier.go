package replay

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/plan"
	"troupe/engine/spill"
	"troupe/engine/state"
)

const (
	maxExamples = 20
	// A verification splits its work into partitions of about this many records, and holds one in memory at a time.
	verifierPartitionRecords = 50_000
	maxVerifierPartitions    = 2048
	verifierStateBytes       = 16 << 20
)

// Verifier compares the rows that a pipeline wrote with those that its input gives, in bounded memory.
// Call Written for the results, Input for what the pipeline has had, Recompute, Input for the rest, and Finish.
// The rest may or may not be in the results, so the windows that it touches are skipped.
type Verifier struct {
	VerifierConfig
	scanner *event.Scanner
	times   event.TimeReader
	input   *recomputation
	// rows has a rowSummary of each written and then each expected row, by the hash of its rowID.
	rows   *spill.Partitions
	buffer []byte
	unsure map[string]int64 // by key: windows that end at this time or later may be changing
	report Report
}

// VerifierConfig is what a Verifier judges.
type VerifierConfig struct {
	Plan *plan.Plan
	// It judges the windows that start at From or later, and end by To.
	From, To int64
	// RecordCount is about how many records the larger of the input and the results has.
	RecordCount int64
	SpillDir    string
	// NewDisk returns an empty disk for state, which the caller closes in the end.
	NewDisk func() state.Disk
	// Exclude picks the events whose outcome depended on when they were read.
	Exclude func(exchange.Position) bool
	// Progress is told which share of Recompute, or of Finish, is done.
	Progress func(share float64)
}

// Report is the outcome of a verification.
type Report struct {
	// Compared counts the rows that were judged, and Skipped those that may still change or are only partly retained.
	Compared    int `json:"compared"`
	Skipped     int `json:"skipped"`
	Differences int `json:"differences"`
	// Examples describes the first few differences.
	Examples []string `json:"examples"`
	// Problems names the input that is in no result, and so could not be compared.
	Problems []string `json:"problems"`
}

type rowID struct {
	key        string
	start, end int64
}

// rowSummary is what the comparison needs of one record of the results, or of an expected row.
type rowSummary struct {
	id                          rowID
	values                      int64 // a hash of the aggregates
	revision, partition, offset int64
	retracted                   bool
	expected                    []byte // the row, unless it is a written one
}

// writtenRow is the last revision of a row, with the count and the lowest number of its revisions.
type writtenRow struct {
	rowSummary
	count, first int64
}

const (
	startSlot = iota
	endSlot
	revisionSlot
	retractedSlot
	firstKeySlot
)

// NewVerifier returns a verifier that has no rows yet.
func NewVerifier(config VerifierConfig) *Verifier {
	var fields event.Fields
	for _, name := range slices.Concat(plan.ReservedNames, config.Plan.Key) {
		fields.Slot([]string{name})
	}
	for _, a := range config.Plan.Aggregates {
		fields.Slot([]string{a.Name})
	}
	partitionCount := int(min(config.RecordCount/verifierPartitionRecords+1, maxVerifierPartitions))
	v := &Verifier{
		VerifierConfig: config, scanner: event.NewScanner(&fields), times: event.TimeReader{Zone: time.UTC},
		rows: spill.NewPartitions(config.SpillDir, partitionCount), unsure: map[string]int64{},
		report: Report{Examples: []string{}},
	}
	v.input = newRecomputation(&v.VerifierConfig, v.rows.Count())
	return v
}

func (v *Verifier) summarize(row []byte) (rowSummary, error) {
	if err := v.scanner.Scan(row); err != nil {
		return rowSummary{}, err
	}
	fields := v.scanner.Values
	start, startErr := v.times.Read(fields[startSlot])
	end, endErr := v.times.Read(fields[endSlot])
	join := func(values []value.Value) []byte {
		v.buffer = v.buffer[:0]
		for _, field := range values {
			v.buffer = append(field.AppendJSON(v.buffer), ' ')
		}
		return v.buffer
	}
	aggregates := firstKeySlot + len(v.Plan.Key)
	summary := rowSummary{id: rowID{string(join(fields[firstKeySlot:aggregates])), start, end}, retracted: fields[retractedSlot].True()}
	summary.values = int64(xxhash.Sum64(join(fields[aggregates:])))
	summary.revision, _ = fields[revisionSlot].Truncate()
	return summary, cmp.Or(startErr, endErr)
}

func (v *Verifier) addRow(row rowSummary) error {
	encoded := append(binary.AppendVarint(v.buffer[:0], int64(len(row.id.key))), row.id.key...)
	encoded = binary.AppendVarint(binary.AppendVarint(encoded, row.id.start), row.id.end)
	partition := xxhash.Sum64(encoded) % uint64(v.rows.Count())
	var retracted int64
	if row.retracted {
		retracted = 1
	}
	for _, number := range []int64{row.values, row.revision, row.partition, row.offset, retracted} {
		encoded = binary.AppendVarint(encoded, number)
	}
	v.buffer = append(encoded, row.expected...)
	return v.rows.Add(int(partition), v.buffer)
}

func decodeRowSummary(encoded []byte) (row rowSummary) {
	keyLength, next := stored.Varint(encoded, 0)
	row.id.key = string(encoded[next:][:keyLength])
	next += int(keyLength)
	var retracted int64
	for _, number := range []*int64{&row.id.start, &row.id.end, &row.values, &row.revision, &row.partition, &row.offset, &retracted} {
		*number, next = stored.Varint(encoded, next)
	}
	if row.retracted = retracted == 1; next < len(encoded) {
		row.expected = encoded[next:]
	}
	return row
}

// Written takes a record of the result topic.
func (v *Verifier) Written(partition int32, offset int64, record []byte) error {
	row, err := v.summarize(record)
	if err != nil {
		v.differ("the record at partition %d offset %d is not a result: %.100q", partition, offset, record)
		return nil
	}
	row.partition, row.offset = int64(partition), offset
	return v.addRow(row)
}

// Input takes a record of the input topic, as Router.Route does. Each partition's records must come together.
func (v *Verifier) Input(partition int32, offset, arrival int64, record stored.Entry, sender []byte) {
	v.input.add(partition, offset, arrival, record, sender)
}

// Recompute computes the expected rows from the input so far.
func (v *Verifier) Recompute(ctx context.Context) error {
	err := v.input.finish(func(record []byte) error {
		row, _ := v.summarize(record) // it is this package's own
		row.expected = record
		if row.id.end > v.To && v.Plan.Window.Gap != 0 { // it may replace rows that are not yet retracted
			v.markUnverifiable(row.id)
		}
		return cmp.Or(v.addRow(row), ctx.Err())
	}, v.Progress)
	if v.Plan.Upserts() {
		v.input.watchChanges(v.markUnverifiable)
	} else {
		v.input = newRecomputation(&v.VerifierConfig, v.rows.Count())
	}
	return err
}

func (v *Verifier) markUnverifiable(id rowID) {
	from := id.end
	if v.Plan.Window.Gap != 0 { // any session that overlaps it
		from = id.start + 1
	}
	if earlier, ok := v.unsure[id.key]; !ok || from < earlier {
		v.unsure[id.key] = from
	}
}

func (v *Verifier) isVerifiable(id rowID) bool {
	from, unsure := v.unsure[id.key]
	return id.start >= v.From+int64(v.Plan.Window.Gap) && (!unsure || id.end < from)
}

// Finish compares the rows.
func (v *Verifier) Finish(ctx context.Context) (Report, error) {
	err := v.input.finish(func(record []byte) error {
		if row, _ := v.summarize(record); !v.Plan.Upserts() {
			v.markUnverifiable(row.id)
		}
		return ctx.Err()
	}, func(float64) {})
	written := map[rowID]writtenRow{}
	for partition := 0; partition < v.rows.Count() && err == nil; partition++ {
		v.Progress(float64(partition) / float64(v.rows.Count()))
		clear(written)
		err = v.rows.Drain(partition, func(encoded []byte) error {
			if row := decodeRowSummary(encoded); row.expected == nil {
				addRevision(written, row)
			} else {
				v.judgeExpected(row, written[row.id])
				delete(written, row.id)
			}
			return nil
		})
		for _, row := range written {
			v.judgeUnexpected(row)
		}
		err = cmp.Or(err, ctx.Err())
	}
	return v.report, err
}

func addRevision(written map[rowID]writtenRow, row rowSummary) {
	w, found := written[row.id]
	if !found || row.revision < w.first {
		w.first = row.revision
	}
	if !found || row.revision >= w.revision {
		w.rowSummary = row
	}
	w.count++
	written[row.id] = w
}

func (v *Verifier) judgeExpected(row rowSummary, w writtenRow) {
	if row.id.end > v.To || !v.isVerifiable(row.id) {
		v.report.Skipped++
		return
	}
	v.report.Compared++
	switch {
	case w.count == 0:
		v.differ("%s was never written; expected %s", row.id, row.expected)
	case w.retracted || w.values != row.values:
		v.differ("%s differs at partition %d offset %d; expected %s", row.id, w.partition, w.offset, row.expected)
	default:
		v.checkRevisions(w)
	}
}

func (v *Verifier) judgeUnexpected(w writtenRow) {
	switch {
	case !v.isVerifiable(w.id):
		v.report.Skipped++
	case w.retracted:
		v.checkRevisions(w)
	default:
		v.report.Compared++
		v.differ("%s is at partition %d offset %d, but the input has no such events", w.id, w.partition, w.offset)
	}
}

func (v *Verifier) checkRevisions(w writtenRow) {
	if w.first != 0 || w.count != w.revision+1 {
		v.differ("%s has %d records for its revisions %d to %d", w.id, w.count, w.first, w.revision)
	}
}

func (v *Verifier) differ(format string, args ...any) {
	v.report.Differences++
	if len(v.report.Examples) < maxExamples {
		v.report.Examples = append(v.report.Examples, fmt.Sprintf(format, args...))
	}
}

func (id rowID) String() string {
	return strings.TrimSpace(fmt.Sprintf("%sfrom %s to %s", id.key, eventtime.Append(nil, id.start), eventtime.Append(nil, id.end)))
}

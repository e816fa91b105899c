package exchange

import (
	"bytes"
	"slices"
	"strings"

	"troupe/codecs/debezium"
	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/definition"
	"troupe/engine/plan"
)

const maxSampleFields = 50

// parser reads one event's JSON into the fields of a plan. Routers and the check of a publisher's keys share it,
// so that they cannot disagree on an event's key.
type parser struct {
	plan    *plan.Plan
	scanner *event.Scanner
	changes debezium.Decoder
	// hasSchema means that the last event came with a Kafka Connect schema.
	hasSchema bool
	// namesPayload means that the plan names a field under `payload`, the wrapper around a row with a schema.
	namesPayload bool
	// keepsSchema means that a record which is not Debezium's is never unwrapped, since the plan reads the wrapper.
	keepsSchema bool

	unseen []plan.NamedSlot
	// usage is what batches tell of the fields. It is replaced, not changed, when a further one is seen.
	usage *stored.FieldUsage
}

func newParser(plan *plan.Plan) parser {
	return parser{
		plan: plan, scanner: event.NewScanner(&plan.Fields), unseen: slices.Clone(plan.Named), namesPayload: plan.NamesField("payload"),
		keepsSchema: plan.NeedsRecord || plan.NamesField("schema"),
	}
}

// startsWithSchema compares with a constant, which unlike bytes.HasPrefix costs no call for each event.
func startsWithSchema(record []byte) bool {
	const prefix = `{"schema"`
	return len(record) > len(prefix) && string(record[:len(prefix)]) == prefix
}

// parse fills p.scanner.Values, and returns the JSON that they were read from.
func (p *parser) parse(record []byte) (_ []byte, err error) {
	p.hasSchema = false
	if p.plan.Changes == definition.Debezium || (!p.keepsSchema && startsWithSchema(record)) {
		if record, err = p.unwrap(record); err != nil {
			return nil, err
		}
	}
	if err := p.scanner.Scan(record); err != nil {
		return nil, err
	}
	if p.isFlattened() {
		deleted := p.scanner.Values[p.plan.Change.Deleted].AppendJSON(nil)
		record = slices.Concat([]byte(`{"op":"u","__deleted":`), deleted, []byte(`,"after":`), record, []byte("}"))
		if err := p.scanner.Scan(record); err != nil {
			return nil, err
		}
	}
	if (len(p.unseen) > 0 || p.usage == nil) && !p.isDeletion() { // which need have no field but the id
		p.noteFields(record)
	}
	return record, nil
}

// unwrap removes a Kafka Connect schema, and converts the columns as it says.
func (p *parser) unwrap(record []byte) ([]byte, error) {
	payload, hasSchema, err := p.changes.Decode(record)
	p.hasSchema = hasSchema
	if err == nil && p.namesPayload && p.plan.Changes != definition.Debezium && len(payload) < len(record) {
		return slices.Concat([]byte(`{"payload":`), payload, []byte("}")), nil
	}
	return payload, err
}

// isFlattened reports whether a Debezium topic has a row with no envelope, as the ExtractNewRecordState transform writes.
func (p *parser) isFlattened() bool {
	if p.plan.Changes != definition.Debezium || !p.plan.Upserts() {
		return false
	}
	fields, slots := p.scanner.Values, &p.plan.Change
	return fields[slots.Op].Kind() == value.Null && (p.hasSchema || fields[slots.Deleted].Kind() != value.Null)
}

func (p *parser) isDeletion() bool {
	fields, slots := p.scanner.Values, &p.plan.Change
	return p.plan.Upserts() && (fields[slots.Op].Text() == "d" || fields[slots.Deleted].AsBool().True())
}

// readDeletedRow fills the fields from a Debezium event's `before`, so that they give a deleted row's id and key.
func (p *parser) readDeletedRow() {
	if p.plan.Changes != definition.Debezium || !p.plan.Upserts() || p.scanner.Values[p.plan.Change.Op].Text() != "d" {
		return
	}
	if before := p.scanner.Values[p.plan.Change.Before]; before.Kind() == value.Nested {
		_ = p.scanner.Scan([]byte(`{"op":"d","after":` + before.Text() + "}")) // it has been scanned once
	}
}

func (p *parser) noteFields(record []byte) {
	isSeen := func(field plan.NamedSlot) bool {
		return p.scanner.HasSeen(field.Slot) || (field.LiteralKey != plan.NoSlot && p.scanner.HasSeen(field.LiteralKey))
	}
	if p.usage != nil && !slices.ContainsFunc(p.unseen, isSeen) {
		return
	}
	p.unseen = slices.DeleteFunc(p.unseen, isSeen)
	p.usage = &stored.FieldUsage{}
	for _, field := range p.plan.Named {
		if isSeen(field) {
			p.usage.Seen = append(p.usage.Seen, field.Name)
		}
	}
	if len(p.unseen) == 0 {
		return
	}
	for _, path := range event.ListPaths(bytes.TrimSpace(record), maxSampleFields) {
		if p.plan.Changes == definition.Debezium {
			path = strings.TrimPrefix(path, "after.")
		}
		p.usage.Sample = append(p.usage.Sample, strings.ToValidUTF8(path[:min(len(path), 100)], ""))
	}
}

// NewKeyReader returns a function that reads keyFields from a record as a stage with the format of `reader` does.
// It is not safe for concurrent use.
func NewKeyReader(keyFields []string, reader definition.Pipeline) func(record []byte) (key []byte, ok bool) {
	plan, err := plan.CompileKeyed(definition.Pipeline{Key: keyFields, Changes: reader.Changes, Decode: reader.Decode, UpsertByKey: reader.Upserts()}, "")
	if err != nil {
		return func([]byte) ([]byte, bool) { return nil, false }
	}
	if plan.Upserts() {
		plan.AddChangeInputs()
	}
	parser, evaluator := newParser(plan), plan.NewEvaluator()
	return func(record []byte) ([]byte, bool) {
		record, err := plan.JSON(record)
		if err == nil {
			_, err = parser.parse(record)
		}
		if err != nil {
			return nil, false
		}
		parser.readDeletedRow()
		fault := evaluator.ReadKey(parser.scanner.Values)
		return evaluator.Key, fault == ""
	}
}

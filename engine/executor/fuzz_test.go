package executor_test

import (
	"strings"
	"testing"

	"troupe/codecs/event"
	"troupe/engine/definition"
)

// Each line is a record's key and value, with a bar between them. Whatever they are, each is accounted for, and the state restores.
func FuzzChangesAreAccountedFor(f *testing.F) {
	const row = `{"id":1,"sku":"a","k":"east","ts":1798876800,"doc":"{\"x\":2}"}`
	for _, seed := range []string{
		`{"id":1}|{"op":"c","after":` + row + "}\n" + `{"id":1}|{"op":"d","before":{"id":1},"source":{"lsn":3}}`,
		`1|` + row + "\n1|\n|[" + row + ",7]",
		`|{"op":"c","after":` + row + "}\n" + `|{"op":"u","after":{"sku":"a","ts":1798876800,"k":"east","doc":"__debezium_unavailable_value"}}`,
		`{"schema":{"type":"struct","fields":[]},"payload":{"id":1}}|{"schema":{"type":"struct","fields":[]},"payload":` + row + "}",
	} {
		for variant := range uint8(8) {
			f.Add(seed, variant)
		}
	}
	f.Fuzz(func(t *testing.T, lines string, variant uint8) {
		s := spec(definition.Window{Size: hour, DefaultKeep: true}, "sum", "sum(doc.x)", "last", "last(lower(sku))")
		s.Key, s.Changes, s.UpsertByKey = []string{"k"}, definition.Changes(variant&1), variant&2 == 0
		if !s.UpsertByKey {
			s.Upsert = []string{"sku"}
		}
		w := newHarness(t, s, 1, 1, options{})
		var recordCount int64
		hasArray := false
		for line := range strings.SplitSeq(lines, "\n") {
			key, value, _ := strings.Cut(line, "|")
			sender := ""
			if variant&4 != 0 && recordCount%2 == 1 {
				sender = limitedTo("east")
			}
			w.writeRecord(0, key, value, sender)
			recordCount++
			hasArray = hasArray || event.IsArray(event.TrimFraming([]byte(value)))
		}
		w.run(0)
		view := w.view()
		w.restartShard(0)
		counts := w.shards[0].Metadata().Counts
		if counts.Read < recordCount || (counts.Read > recordCount && !hasArray) || counts.Read != counts.Counted+counts.Filtered+int64(len(w.rejects)) {
			t.Fatalf("%d records give %v", recordCount, counts)
		}
		if len(w.view()) != len(view) {
			t.Fatalf("the view was %s, and is %s after a restart", view, w.view())
		}
	})
}

package executor_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/definition"
	"troupe/internal/naive"
)

func (w *harness) writeRecord(partition int, key, value, sender string) {
	w.input[partition] = append(w.input[partition], record{value: []byte(value), arrival: w.now, key: []byte(key), sender: []byte(sender)})
	w.now = w.now.Add(1000)
}

func limitedTo(keys ...string) string {
	scope := &stored.KeyScope{Fields: []string{"k"}}
	for _, key := range keys {
		scope.Prefixes = append(scope.Prefixes, []byte(key))
	}
	return stored.JoinSender("tenant", scope)
}

// Two tenants insert, update, filter out and delete the same few ids, in any partition. The first has two keys.
// Each must end with exactly its own rows. Some of the second's are written by a sender with no limit.
func TestTenantsWhoTryEachOthersIDsKeepTheirOwnRows(t *testing.T) {
	tenantKeys := [][]string{{"k0", "k1"}, {"k2"}}
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 6))
			s := defaultKeepSpec(shapes[0])
			s.Upsert = []string{"id"}
			w := newHarness(t, s, 1+random.IntN(3), 1+int(seed%3), options{})
			tables := []map[int]naive.Event{{}, {}}
			for id := range 5 {
				row := naive.NewEvent(random, id, epoch, 1)
				row.Key = "k2"
				tables[1][id] = row
				w.writeRecord(0, "", string(row.JSON()), "backend")
			}
			w.run(0)
			scatters := seed%2 == 0
			for step := range 300 {
				tenant, id := random.IntN(2), random.IntN(10)
				keys := tenantKeys[tenant]
				row := naive.NewEvent(random, id+1000*step, epoch.Add(-time.Duration(random.IntN(15))*second), 1)
				row.ID = id
				row.Key = keys[random.IntN(len(keys))]
				partition := id % len(w.input)
				if scatters {
					partition = random.IntN(len(w.input))
				}
				if random.IntN(3) == 0 {
					delete(tables[tenant], id)
					w.writeRecord(partition, "", fmt.Sprintf(`{"id":%d,"k":%q,"__op":"d"}`, id, row.Key), limitedTo(keys...))
				} else {
					tables[tenant][id] = row
					w.writeRecord(partition, "", string(row.JSON()), limitedTo(keys...))
				}
				switch random.IntN(25) {
				case 0:
					w.run(second)
				case 1:
					w.restartShard(random.IntN(len(w.shards)))
				case 2, 3:
					w.route(random.IntN(len(w.input)), 10, true, -1)
				}
			}
			w.run(minute)
			w.expectRejects()
			rows := slices.AppendSeq(slices.Collect(maps.Values(tables[0])), maps.Values(tables[1]))
			w.must(naive.Compare(w.results, naive.GroupBy(rows, shapes[0])))
		})
	}
}

func upsertHarness(t *testing.T, change func(*definition.Pipeline), aggregates ...string) *harness {
	s := spec(definition.Window{Size: hour, DefaultKeep: true}, aggregates...)
	change(&s)
	return newHarness(t, s, 1, 1, options{})
}

func TestASenderWithNoLimitReachesATenantsRow(t *testing.T) {
	w := upsertHarness(t, func(s *definition.Pipeline) { s.Upsert, s.Key = []string{"id"}, []string{"k"} })
	for id := range 3 {
		w.writeRecord(0, "", fmt.Sprintf(`{"id":%d,"k":"east","ts":%d}`, id, epoch.Unix()), limitedTo("east"))
	}
	w.run(0)
	w.restartShard(0)
	w.writeRecord(0, "", `{"id":0,"__op":"d"}`, "")
	w.writeRecord(0, "", fmt.Sprintf(`{"id":1,"k":"west","ts":%d}`, epoch.Unix()), "")
	w.writeRecord(0, "", `{"id":1,"k":"east","__op":"d"}`, limitedTo("east"))
	w.run(0)
	w.expectView(`{"k":"east","n":1}{"k":"west","n":1}`)
}

func TestALimitedSenderCannotChangeAPipelineThatLacksItsKey(t *testing.T) {
	w := upsertHarness(t, func(s *definition.Pipeline) { s.Upsert = []string{"id"} })
	w.event(0, 0, `"id":1,"k":"west"`)
	w.writeRecord(0, "", `{"id":1,"k":"east","__op":"d"}`, limitedTo("east"))
	w.run(0)
	w.expectView(`{"n":1}`)
	w.expectRejects("malformed in/0/1")
}

func changeEvent(op, before, after string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"op":%q}`, before, after, op)
}

func TestAnUnchangedToastColumnKeepsItsValue(t *testing.T) {
	w := upsertHarness(t, func(s *definition.Pipeline) {
		s.Changes, s.UpsertByKey, s.Where, s.Key = definition.Debezium, true, `price > 1 and note contains "gift"`, []string{"doc.region"}
	}, "sum", "sum(price)")
	update := func(id, price int, note, doc string) {
		row := fmt.Sprintf(`{"id":%d,"ts":%d,"price":%d,"note":%q,"doc":%q}`, id, epoch.Unix(), price, note, doc)
		w.write(0, changeEvent("u", "null", row))
		w.run(0)
		w.restartShard(0)
	}
	const unchanged = "__debezium_unavailable_value"
	update(1, 1, "gift"+strings.Repeat(" ", 3000), `{"region":"east"}`)
	w.expectView("")
	update(1, 6, unchanged, unchanged)
	w.expectView(`{"doc.region":"east","n":1,"sum":6}`)
	update(1, 7, unchanged, `{"region":"west"}`)
	update(1, 8, unchanged, unchanged)
	w.expectView(`{"doc.region":"west","n":1,"sum":8}`)
	update(2, 9, unchanged, unchanged)
	w.expectRejects("malformed in/0/4")
	w.write(0, changeEvent("d", `{"id":1}`, "null"))
	w.run(0)
	update(1, 9, unchanged, unchanged) // the deleted row's values are gone
	w.expectRejects("malformed in/0/4", "malformed in/0/6")
}

func TestAnUnchangedToastColumnFollowsAChangeOfPrimaryKey(t *testing.T) {
	w := upsertHarness(t, func(s *definition.Pipeline) { s.Changes, s.UpsertByKey = definition.Debezium, true }, "gifts", `count_if(note contains "gift")`)
	insert := func(id, lsn int, note string) {
		w.write(0, fmt.Sprintf(`{"after":{"id":%d,"ts":%d,"note":%q},"source":{"lsn":%d},"op":"c"}`, id, epoch.Unix(), note, lsn))
	}
	insert(1, 10, "gift"+strings.Repeat(" ", 3000))
	w.write(0, `{"before":{"id":1},"after":null,"source":{"lsn":20},"op":"d"}`)
	w.run(0)
	w.restartShard(0)
	insert(2, 20, "__debezium_unavailable_value")
	insert(3, 30, "__debezium_unavailable_value")
	w.run(0)
	w.expectView(`{"n":1,"gifts":1}`)
	w.expectRejects("malformed in/0/3")
}

func TestASmallRowKeepsTheResultsOfUnchangedColumns(t *testing.T) {
	w := upsertHarness(t, func(s *definition.Pipeline) {
		s.Changes, s.UpsertByKey, s.Where, s.Key = definition.Debezium, true, `note != "test"`, []string{"note"}
	}, "sum", "sum(price)", "last", "last(upper(note))", "mixed", `count_if(tag == "a" and price > 1)`)
	const unchanged = "__debezium_unavailable_value"
	for price, texts := range [][2]string{{"gift", "a"}, {unchanged, "a"}, {unchanged, "a"}, {"gift", unchanged}} {
		w.write(0, changeEvent("u", "null", fmt.Sprintf(`{"id":1,"ts":%d,"price":%d,"note":%q,"tag":%q}`, epoch.Unix(), price, texts[0], texts[1])))
	}
	w.run(0)
	w.expectView(`{"note":"gift","n":1,"sum":2,"last":"GIFT","mixed":1}`)
	w.expectRejects("malformed in/0/3")
}

func TestADeletionByPrimaryKeyFindsARowWithAnotherID(t *testing.T) {
	w := upsertHarness(t, func(s *definition.Pipeline) { s.Changes, s.Upsert = definition.Debezium, []string{"sku"} })
	put := func(id int, sku string) {
		w.writeRecord(0, fmt.Sprintf(`{"id":%d}`, id), changeEvent("u", "null", fmt.Sprintf(`{"id":%d,"sku":%q,"ts":%d}`, id, sku, epoch.Unix())), "")
	}
	put(1, "a")
	put(2, "b")
	put(3, "c")
	put(3, "renamed")
	w.run(0)
	w.expectView(`{"n":3}`)
	w.restartShard(0)
	w.writeRecord(0, `{"id":1}`, changeEvent("d", `{"id":1,"sku":null}`, "null"), "")
	w.writeRecord(0, `{"id":3}`, changeEvent("d", `{"id":3,"sku":""}`, "null"), "") // the default of a NOT NULL column
	w.writeRecord(0, `{"id":4}`, changeEvent("d", `{"id":4}`, "null"), "")
	w.run(0)
	w.expectView(`{"n":1}`)
	w.expectRejects("malformed in/0/6")
}

func TestATombstoneDeletesOnlyWhereKeysAreIDs(t *testing.T) {
	w := upsertHarness(t, func(s *definition.Pipeline) { s.Upsert = []string{"id"} })
	row := func(id int) string { return fmt.Sprintf(`{"id":%d,"ts":%d}`, id, epoch.Unix()) }
	for id, key := range []string{`0`, `"1"`, `{"id": 2}`, `3`} {
		w.writeRecord(0, key, row(id), "")
		if id < 3 {
			w.writeRecord(0, key, "", "")
		}
	}
	w.run(0)
	w.expectView(`{"n":1}`)
	w.writeRecord(0, "3", row(4), "") // so the key is something else, such as a customer
	w.writeRecord(0, "3", "", "")
	w.run(0)
	w.expectView(`{"n":2}`)
	w.expectRejects("malformed in/0/8")
}

func TestALimitedSenderReachesNoRowByRecordKeyOrLogPosition(t *testing.T) {
	w := upsertHarness(t, func(s *definition.Pipeline) {
		s.Changes, s.Upsert, s.Key = definition.Debezium, []string{"sku", "k"}, []string{"k"}
	}, "note", "last(note)")
	insert := func(recordKey, key, note, sender string) {
		row := fmt.Sprintf(`{"sku":%q,"k":%q,"ts":%d,"note":%q,"other":"%2000s"}`, recordKey, key, epoch.Unix(), note, "")
		w.writeRecord(0, recordKey, `{"op":"c","source":{"lsn":7},"after":`+row+`}`, sender)
	}
	insert(`{"id":1}`, "west", "kept", "")
	insert(`{"id":2}`, "west", "private", "")
	w.writeRecord(0, `{"id":2}`, `{"op":"d","source":{"lsn":7},"before":{"id":2}}`, "")
	w.writeRecord(0, `{"id":1}`, changeEvent("d", `{"sku":"q","k":"east"}`, "null"), limitedTo("east"))
	insert(`{"id":3}`, "east", "__debezium_unavailable_value", limitedTo("east"))
	w.run(0)
	w.expectView(`{"k":"west","n":1,"note":"kept"}`)
}

func TestRowsThatShareARecordKeyAllCount(t *testing.T) {
	w := upsertHarness(t, func(s *definition.Pipeline) { s.Changes, s.Upsert = definition.Debezium, []string{"id"} })
	for i, op := range []string{"c", "c", "c", "u"} {
		w.writeRecord(0, `{"customer":7}`, changeEvent(op, "null", fmt.Sprintf(`{"id":%d,"ts":%d}`, i%3, epoch.Unix())), "")
	}
	w.run(0)
	w.expectView(`{"n":3}`)
	w.writeRecord(0, `{"customer":7}`, changeEvent("d", `{"id":1}`, "null"), "")
	w.run(0)
	w.expectView(`{"n":2}`)
}

func TestADeletionThatFitsTwoTenantsRowsIsSetAside(t *testing.T) {
	w := upsertHarness(t, func(s *definition.Pipeline) { s.Upsert, s.Key = []string{"id"}, []string{"k"} })
	for _, key := range []string{"east", "west"} {
		w.writeRecord(0, "", fmt.Sprintf(`{"id":1,"k":%q,"ts":%d}`, key, epoch.Unix()), limitedTo(key))
	}
	w.writeRecord(0, "", `{"id":1,"__op":"d"}`, "")
	w.run(0)
	w.expectRejects("malformed in/0/2")
}

func TestCellsThatRowsHaveLeftAreFreed(t *testing.T) {
	s := spec(definition.Window{Size: hour, DefaultKeep: true}, "high", "max(x)")
	s.Upsert, s.Key = []string{"id"}, []string{"k"}
	w := newHarness(t, s, 1, 1, options{})
	for step := range 300 {
		for id := range 20 {
			w.event(0, -2*hour, fmt.Sprintf(`"id":%d,"k":"%d-%[1]d","x":%[2]d`, id, step))
		}
		w.run(10 * second)
	}
	if usage := w.shards[0].Usage(); usage.Keys > 500 || len(w.results) < 2*299*20 {
		t.Fatalf("%+v, %d results", usage, len(w.results))
	}
}

func TestASumOfNoNumbersIsNullAgain(t *testing.T) {
	w := upsertHarness(t, func(s *definition.Pipeline) { s.Upsert = []string{"id"} }, "sum", "sum(x)", "mean", "avg(x)")
	for _, step := range [][2]string{
		{"0.1", `"sum":0.1,"mean":0.1`}, {"1e30", `"sum":1000000000000000000000000000000,"mean":1000000000000000000000000000000`},
		{"0", `"sum":0,"mean":0`}, {"null", `"sum":null,"mean":null`},
	} {
		w.event(0, 0, `"id":1,"x":`+step[0])
		w.run(0)
		w.expectView(`{"n":1,` + step[1] + "}")
	}
}

func TestRowsFromAnotherShardFillACommit(t *testing.T) {
	const rowCount = 6000
	s := spec(definition.Window{Size: hour}, "notes", "distinct(note)")
	s.Changes, s.Upsert, s.Key = definition.Debezium, []string{"id"}, []string{"k"} // shard 0 has all of the first stage
	w := newHarness(t, s, 1, 2, options{})
	for id := range rowCount {
		w.write(0, changeEvent("c", "null", fmt.Sprintf(`{"id":%d,"ts":%d,"k":%d,"note":"%1000d"}`, id, epoch.Unix(), id%20, id)))
	}
	w.route(0, rowCount, true, -1)
	w.apply(0)
	w.commit(0)
	w.apply(1)
	if !w.shards[1].IsFull() {
		t.Fatal("shard 1 has megabytes of uncommitted rows, and Full is false")
	}
}

func TestAnUnchangedToastColumnFollowsItsRowOnSeveralShards(t *testing.T) {
	const rowCount = 20
	s := spec(definition.Window{Size: hour, DefaultKeep: true}, "gifts", `count_if(note contains "gift")`)
	s.Changes, s.UpsertByKey = definition.Debezium, true
	w := newHarness(t, s, 1, 4, options{})
	insert := func(id, lsn int, note string) {
		w.write(0, fmt.Sprintf(`{"after":{"id":%d,"ts":%d,"note":%q},"source":{"lsn":%d},"op":"c"}`, id, epoch.Unix(), note, lsn))
	}
	for id := range rowCount {
		insert(id, 2*id+1, "gift"+strings.Repeat(" ", 3000))
		w.write(0, fmt.Sprintf(`{"before":{"id":%d},"after":null,"source":{"lsn":%d},"op":"d"}`, id, 2*id+2))
		insert(rowCount+id, 2*id+2, "__debezium_unavailable_value")
	}
	w.run(2 * hour)
	w.expectRejects()
	w.expect("08:00:00 09:00:00 r0 n:20 gifts:20")
}

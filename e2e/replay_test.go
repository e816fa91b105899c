package e2e

import (
	"strings"
	"testing"
)

// replayCase is a pipeline's settings, its input, and parts of what `troupe replay` must print.
// Times in the output lose their seconds and the quotes, so that a row reads "08:00 08:01 n:1".
type replayCase struct {
	name, topic, settings, input string
	expected                     []string
}

const (
	countPerMinute = "window: {size: 1m}, aggregate: {n: count()}"
	debeziumTopic  = "{format: debezium}"
)

// withSchema wraps a change event that inserts `row`, whose columns have the given schemas.
func withSchema(row string, columns ...string) string {
	return `{"schema":{"type":"struct","fields":[{"field":"after","type":"struct","fields":[` + strings.Join(columns, ",") +
		`]}]},"payload":{"before":null,"after":` + row + `,"op":"c"}}`
}

var replayCases = []replayCase{
	{
		name: "markers for no value", settings: "window: {size: 1m}, aggregate: {n: count(), mean: avg(x)}",
		input: `{"ts":"2027-01-02T08:00:05Z","x":"0.010"}
			{"ts":"2027-01-02T08:00:05Z","x":"-"}
			{"ts":"2027-01-02T08:00:05Z","x":"NA"}
			{"ts":"2027-01-02T08:00:05Z","x":"#N/A"}`,
		expected: []string{"n:4,mean:0.01}"},
	},
	{
		name: "NA stays text as a key", settings: "key: country, where: country >= 'NA', " + countPerMinute,
		input: "ts,country\n2027-01-02 08:00,NA", expected: []string{"country:NA,n:1}"},
	},
	{
		name: "Python's NaN", settings: "window: {size: 1m}, aggregate: {n: count(), total: sum(x)}",
		input:    `[{"ts":1798876805,"x":1},{"ts":1798876805,"x":NaN},{"ts":1798876805,"x":4,"ratio":-Infinity}]`,
		expected: []string{"n:3,total:5}"},
	},
	{
		name: "times of nginx and runtimes", settings: countPerMinute,
		input: `{"ts":"02/Jan/2027:16:00:05 +0800"}
			{"ts":"Sat Jan 02 08:00:05 UTC 2027"}
			{"ts":"Sat Jan 02 2027 16:00:05 GMT+0800 (China Standard Time)"}
			{"ts":"2027-01-02 16:00:05.123 +0800 CST m=+0.000012"}
			{"ts":"02/Jan/2027:16:01:05 +0800"}`,
		expected: []string{"2027-01-02T08:00 2027-01-02T08:01 n:4}", "2027-01-02T08:01 2027-01-02T08:02 n:1}"},
	},
	{
		name: "skipped local time", settings: "timezone: America/New_York, " + countPerMinute,
		input: `{"ts":"2026-03-08 02:30:00"}`, expected: []string{"2026-03-08T07:30 "},
	},
	{
		name: "repeated local time", settings: "timezone: America/New_York, " + countPerMinute,
		input: `{"ts":"2026-11-01 01:30:00"}`, expected: []string{"2026-11-01T06:30 "},
	},
	{
		name: "nested name with a dot", settings: "key: attributes.service.name, " + countPerMinute,
		input: `{"ts":1798876805,"attributes":{"service.name":"a"}}
			{"ts":1798876805,"attributes":{"service.name":"b"}}`,
		expected: []string{"attributes.service.name:a,n:1}", "attributes.service.name:b,n:1}"},
	},
	{
		name: "JSON in a string", settings: "key: message.region, window: {size: 1m}, aggregate: {total: sum(message.price)}",
		input: `{"ts":1798876805,"message":"{\"region\": \"east\", \"price\": 5}"}`, expected: []string{"message.region:east,total:5}"},
	},
	{
		name: "computed key", settings: `key: ["lower(region)", "weight(kg)", order-id], ` + countPerMinute,
		input: `{"ts":1798876805,"region":"East","weight(kg)":2,"order-id":"x"}
			{"ts":1798876805,"region":"EAST","weight(kg)":2,"order-id":"x"}`,
		expected: []string{"lower(region):east,weight(kg):2,order-id:x,n:2}"},
	},
	{
		name: "names that only look like formulas or wrappers", settings: `time: payload.ts, key: [schema.name, "Plan - Type"], ` + countPerMinute,
		input: `{"schema":{"name":"orders"},"payload":{"ts":1798876805}}`, expected: []string{"schema.name:orders,Plan - Type:null,n:1}"},
	},
	{
		name: "text without quotes", settings: "where: status != cancelled, " + countPerMinute,
		input:    `{"ts":1798876805,"status":"cancelled"}`,
		expected: []string{"the field cancelled is in none of the 1 events", "write it in quotes"},
	},
	{
		name: "mistyped fields", settings: "key: regon, window: {size: 1m}, aggregate: {total: sum(prise)}",
		input:    `{"ts":1798876805,"region":"a","price":1}`,
		expected: []string{"regon is in none of the 1 events read, so it is null; did you mean region?", "did you mean price?"},
	},
	{
		name:     "percentile within the extremes",
		settings: `window: {size: 1m}, aggregate: {top: "percentile(x, 1)", middle: "percentile(x, 0.5)", bottom: "percentile(x, 0)"}`,
		input:    "ts,x\n1798876805,1999.99\n1798876805,1999.5\n1798876805,1999.01",
		expected: []string{"top:1999.99,middle:1999.99,bottom:1999.01}"},
	},
	{
		name: "weeks", settings: "timezone: Europe/Berlin, window: {size: 1w}, aggregate: {n: count()}",
		input:    "ts\n2027-01-03 23:59\n2027-01-04 00:00",
		expected: []string{"2026-12-27T23:00 2027-01-03T23:00 n:1}", "2027-01-03T23:00 2027-01-10T23:00 n:1}"},
	},
	{
		name: "months", settings: "timezone: Europe/Berlin, window: {size: 1mo}, aggregate: {n: count()}",
		input:    "ts\n2026-02-28 23:59\n2026-03-01 00:00\n2026-03-31 23:59\n1969-12-31 12:00",
		expected: []string{"2026-01-31T23:00 2026-02-28T23:00 n:1}", "2026-02-28T23:00 2026-03-31T22:00 n:2}", "1969-11-30T23:00 1969-12-31T23:00 n:1}"},
	},
	{
		name: "round and null tests",
		settings: `where: x is not null and note != "is null", window: {size: 1m}, ` +
			`aggregate: {whole: sum(round(x)), cents: "round(avg(x), 2)", low: min(floor(x)), high: max(ceil(x)), gaps: count_if(note IS NULL)}`,
		input:    "ts,x,note\n1798876805,2.5,\n1798876805,-0.5,a\n1798876805,,a\n1798876805,1.006,a\n1798876805,9,is null",
		expected: []string{"whole:3,cents:1,low:-1,high:3,gaps:1}"},
	},
	{
		name: "Debezium's timestamp with no zone", topic: debeziumTopic, settings: "timezone: Asia/Shanghai, window: {size: 1d}, aggregate: {n: count()}",
		input:    withSchema(`{"id":1,"ts":1798920000000}`, `{"field":"ts","type":"int64","name":"io.debezium.time.Timestamp"}`),
		expected: []string{"2027-01-01T16:00 2027-01-02T16:00 n:1}"},
	},
	{
		name: "the same without a schema", topic: debeziumTopic, settings: "timezone: Asia/Shanghai, " + countPerMinute,
		input: `{"after":{"id":1,"ts":1798920000000},"op":"c"}`, expected: []string{"set `epoch: local`", "counted 0"},
	},
	{
		name: "the same with epoch", topic: debeziumTopic, settings: "timezone: Asia/Shanghai, epoch: local, " + countPerMinute,
		input: `{"after":{"id":1,"ts":1798920000000},"op":"c"}
			{"after":{"id":2,"ts":20820},"op":"c"}`,
		expected: []string{"2027-01-02T12:00 ", "2027-01-01T16:00 "},
	},
	{
		name: "Debezium's decimal", topic: debeziumTopic, settings: "window: {size: 1m}, aggregate: {total: sum(price)}",
		input: withSchema(`{"id":1,"ts":1798876805000,"price":"B88="}`,
			`{"field":"price","type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}`),
		expected: []string{"total:19.99}"},
	},
	{
		name: "unchanged TOAST column", topic: debeziumTopic,
		settings: `window: {size: 1m}, aggregate: {total: sum(price), gifts: count_if(note contains "gift")}`,
		input: `{"after":{"id":1,"ts":1798876805,"price":5,"note":"gift wrap"},"op":"c"}
			{"after":{"id":1,"ts":1798876805,"price":6,"note":"__debezium_unavailable_value"},"op":"u"}`,
		expected: []string{"total:6,gifts:1}"},
	},
	{
		name: "MongoDB's document", topic: debeziumTopic, settings: "key: region, window: {size: 1m}, aggregate: {total: sum(price)}",
		input:    `{"after":"{\"_id\": {\"$oid\": \"a1\"},\"ts\": {\"$date\": 1798876805000},\"region\": \"east\",\"price\": 5}","op":"c"}`,
		expected: []string{"region:east,total:5}"},
	},
	{
		name: "flattened rows with a schema", settings: "time: payload.ts, upsert: payload.id, " + countPerMinute,
		input: `{"schema":{"type":"struct","fields":[]},"payload":{"id":1,"ts":1798876805,"__deleted":"false"}}
			{"schema":{"type":"struct","fields":[]},"payload":{"id":2,"ts":1798876805,"__deleted":"false"}}
			{"schema":{"type":"struct","fields":[]},"payload":{"id":1,"ts":1798876805,"__deleted":"true"}}`,
		expected: []string{" n:1}"},
	},
}

func TestReplayReadsEventsAsTheyAreMeant(t *testing.T) {
	t.Parallel()
	shorten := strings.NewReplacer(`{"window_start":"`, "", `:00Z","window_end":"`, " ", `:00Z","revision":0,`, " ", `"`, "")
	for _, c := range replayCases {
		t.Run(c.name, func(t *testing.T) {
			config := "pipelines: {p: {from: in, " + c.settings + "}}\n"
			if !strings.HasPrefix(c.settings, "time:") {
				config = strings.Replace(config, "from: in, ", "from: in, time: ts, ", 1)
			}
			if c.topic != "" {
				config += "topics: {in: " + c.topic + "}\n"
			}
			n := newNode(t, config)
			n.writeFile("input", []string{c.input})
			output, _ := n.cli("replay --config config.yaml input") // it fails if nothing counts
			must(t, contains(shorten.Replace(output), c.expected...))
		})
	}
}

package config

import (
	"strings"
	"testing"
	"time"

	"troupe/examples"
)

const minimal = `pipelines:
  sales:
    from: orders
    time: ts
    window: {size: 60s}
    aggregate:
      n: count()
`

func TestConfigFaultsGiveTheLineAndTheFix(t *testing.T) {
	for _, c := range [][3]string{
		{"pipelines:", "pipeline:", `line 1: unknown key "pipeline"; did you mean "pipelines"?`},
		{"    time: ts", "\ttime: ts", `indent with spaces`},
		{"window:", "windw:", `line 5: pipelines.sales: unknown key "windw"; did you mean "window"?`},
		{"size: 60s", "size: 60s, evry: 1s", `line 5: pipelines.sales.window: unknown key "evry"; did you mean "every"?`},
		{"60s", "60", `line 5: pipelines.sales.window.size: "60" is not a duration`},
		{"60s", "1M", `is not a duration`},
		{"60s", "0s", `at least 1ms`},
		{"60s", "10s, every: 1m", `line 5: pipelines.sales.window: every (1m0s) is longer than size`},
		{"60s", "30d, every: 1s", `past the limit of 100000`},
		{"size: 60s", "size: 1s, gap: 1s", `either a gap or a size`},
		{"    time: ts\n", "", "line 2: pipelines.sales: `time` is missing"},
		{"time: ts", "time:", "line 4: pipelines.sales.time: it has no value"},
		{"time: ts", "time: ts\n    timezone: Mars/Base", `line 5: pipelines.sales.timezone: unknown time zone`},
		{"time: ts", "time: ts\n    where: !refund", `line 5`},
		{"time: ts", "time: ts\n    where: status = \"x\"", `line 5: pipelines.sales.where: unexpected token Operator("=") at character 8; write ==`},
		{"time: ts", "time: ts\n    upsert: id\n    dedupe: id", `line 5: pipelines.sales.upsert: a pipeline has either upsert or dedupe`},
		{"pipelines:", "sources: {a: {table: t, database: 'postgres://u:se/cret@h/d'}}\npipelines:", `line 1: sources.a.database: write the address as`},
		{"pipelines:", "sinks: {a: {pipeline: sale, database: 'postgres://h/d'}}\npipelines:", `did you mean "sales"?`},
		{"pipelines:", "alarms: {a: {from: t}}\npipelines:", `exactly one of when, inside`},
		{"pipelines:", "alarms: {a: {from: t, when: x = 1}}\npipelines:", `alarms.a.when: unexpected token`},
		{"pipelines:", "alarms: {a: {from: t, silent_for: 1m, for: 1s}}\npipelines:", `alarms.a.for: it has no meaning`},
		{"pipelines:", "alarms: {a: {from: t, outside: no.geojson}}\npipelines:", `alarms.a.outside: no.geojson: open`},
		{"pipelines:", "devices: {jt809: {listen: ':1'}}\npipelines:", `did you mean "jt808"?`},
		{"pipelines:", "devices: {jt808: {listen: ':1', signals: {oil: {item: E1}}}}\npipelines:", "as in `item: 0xE1`"},
		{"pipelines:", "ocr: {profiles: {a: {cost: -1}}}\npipelines:", `ocr.profiles.a.cost: "-1" is not a number from`},
		{"time: ts", "time: ts\n    key: [n]", `already has a field named "n"`},
		{"count()", "cuont()", `line 7: pipelines.sales.aggregate.n: unknown function "cuont"; did you mean "count"?`},
		{"count()", "price", `a field goes inside a function`},
		{"count()", "n + 1", `defined by itself`},
		{"count()", "sum(max(x))", `works on a window`},
		{"count()", "percentile(x, 99)", `with a rank from 0 to 1`},
		{"count()", "count()\n      n: sum(x)", `line 8`},
		{"orders", "sales.windows", `line 3: pipelines.sales.from: a pipeline cannot read its own results`},
		{"orders", "a/b", `not a valid name`},
		{"orders", "${TROUPE_TEST_UNSET}", `TROUPE_TEST_UNSET is not set`},
		{"    from", "\tfrom", `line 3`},
	} {
		if _, err := Parse("f", []byte(strings.Replace(minimal, c[0], c[1], 1)), Extensions{}); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q: got %v, want %q", c[1], err, c[2])
		}
	}
}

func compileHash(t *testing.T, text string) string {
	config, err := Parse("f", []byte(text), Extensions{})
	if err != nil {
		t.Fatal(err)
	}
	return config.Pipelines[0].Definition
}

func TestOnlyAChangeOfMeaningChangesTheDefinition(t *testing.T) {
	t.Setenv("TROUPE_TEST_TOPIC", "orders")
	for edit, same := range map[[2]string]bool{
		{"60s", "1 minute"}: true, {"60s", "60s, every: 1m, keep: 1h"}: true, {"count()", `"count( )" # all`}: true, {"\n", "\r\n"}: true,
		{"pipelines", "\ufeff---\npipelines"}: true, {"orders", "${TROUPE_TEST_TOPIC}"}: true, {"orders", "${TROUPE_TEST_UNSET:-orders}"}: true,
		{"{size: 60s}", "{<<: &w {size: 60s}}"}: true,
		{"60s", "61s"}:                          false, {"count()", "count(x)"}: false, {"time: ts", "time: ts\n    key: k"}: false, {"n:", "m:"}: false,
	} {
		if got := compileHash(t, strings.ReplaceAll(minimal, edit[0], edit[1])) == compileHash(t, minimal); got != same {
			t.Errorf("%q: same is %v", edit[1], got)
		}
	}
}

func TestTopicSettings(t *testing.T) {
	config, err := Parse("f", append([]byte("topics:\n  a: {partitions: 12, retention: 1d12h, retention_size: 2GB, key: id}\n  b: {retention: forever}\n"), examples.Sales...), Extensions{})
	if a, b := config.Topics["a"], config.Topics["b"]; err != nil || a.Partitions != 12 || a.Retention != 36*time.Hour || a.RetentionBytes != 2e9 || a.Key != "id" || b.Retention >= 0 {
		t.Fatalf("%+v, %v", config.Topics, err)
	}
}

func FuzzConfigFaultsNameTheFile(f *testing.F) {
	f.Add([]byte(minimal))
	f.Add(examples.Sales)
	f.Add([]byte("topics: &a {<<: *a, b: *a}\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if _, err := Parse("the file", text, Extensions{}); err != nil && !strings.HasPrefix(err.Error(), "the file") {
			t.Fatal(err)
		}
	})
}

func TestAFieldUnderAfterMeansDebeziumUnlessTheTopicSaysOtherwise(t *testing.T) {
	const pipeline = "pipelines: {p: {from: in, time: ts, key: after.region, timezone: '+08:00', window: {size: 1m}, aggregate: {n: count()}}}\n"
	for topics, upserts := range map[string]bool{"": true, "topics: {in: {format: json}}": false} {
		config, err := Parse("file", []byte(pipeline+topics), Extensions{})
		if err != nil || config.Pipelines[0].Upserts() != upserts {
			t.Errorf("%q: %v", topics, err)
		}
	}
}

package config

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"troupe/codecs/stored"
)

func parseText(t *testing.T, text string) Config {
	t.Helper()
	c, err := Parse("test", []byte(text), Extensions{})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAStoredDefinitionCompilesToTheSamePlan(t *testing.T) {
	c := parseText(t, `
topics: {changes: {format: debezium}}
sources: {table: {database: "postgres://localhost/db", table: t, cursor: id}}
pipelines:
  full: {from: in, to: out, time: ts, timezone: "+08:00", dates: day-first, where: x > 1, dedupe: id, key: [a, lower(b)],
    window: {size: 1m, every: 1s, lateness: 1s, idle: 2s, keep: 3s, future: 4s}, aggregate: {n: count(), half: n / 2}}
  months: {from: in, time: ts, timezone: Europe/Berlin, key: [], upsert: [id], window: {size: 3mo}, aggregate: {n: count()}}
  sessions: {from: in, time: ts, epoch: utc, window: {gap: 1m}, aggregate: {n: count()}}
  stream: {from: changes, time: after.ts, epoch: local, window: {size: 1d}, aggregate: {n: count()}}
  polled: {from: table, time: ts, window: {size: 1d}, aggregate: {n: count()}}
  rollup: {from: out, window: {size: 1h}, aggregate: {n: sum(n)}}
`)
	for _, original := range c.Pipelines {
		compiled, err := c.CompileDefinition(original.Encode())
		if err != nil {
			t.Fatal(err)
		}
		if compiled.Definition != original.Definition || !reflect.DeepEqual(compiled.Pipeline, original.Pipeline) {
			t.Errorf("%+v has become %+v", original.Pipeline, compiled.Pipeline)
		}
	}
}

func TestWithDefinitionsDerivesRulesAndSinksAgain(t *testing.T) {
	const (
		before = "pipelines: {sales: {from: in, time: ts, key: region, window: {size: 1m}, aggregate: {n: count()}}}\n"
		after  = "pipelines: {sales: {from: in, to: out, time: ts, upsert: id, key: shop, window: {size: 1m}, aggregate: {n: count()}}}\n"
		sink   = "sinks: {table: {database: 'postgres://localhost/db', pipeline: sales}}\n"
	)
	file := parseText(t, before+sink)
	c, err := file.WithDefinitions(parseText(t, after).ListDefinitions())
	if err != nil || c.Sinks[0].Topic.Name != "out" || c.Topics["in"].Key != "id" || !slices.Equal(c.ListTopicKeys()["out"], []string{"shop"}) {
		t.Errorf("the sinks are %+v, and the topics %+v: %v", c.Sinks, c.Topics, err)
	}
	if file.Sinks[0].Topic.Name != "sales.windows" || file.Topics["in"].Key != "" {
		t.Errorf("the original has changed: %+v", file)
	}

	file = parseText(t, before+"alarms: {inherits: {from: sales.windows, when: n > 1}, fixed: {from: sales.windows, key: region, when: n > 1}}")
	c, err = file.WithDefinitions(parseText(t, strings.Replace(before, "region", "shop", 1)).ListDefinitions())
	if err == nil || !strings.Contains(err.Error(), "alarms.fixed") || len(c.Alarms) != 1 || c.Alarms[0].Input.Key[0] != "shop" {
		t.Errorf("the rules are %+v: %v", c.Alarms, err)
	}
}

func TestADefinitionThatNeedsADescriptorIsRefusedWithoutOne(t *testing.T) {
	_, err := parseText(t, "{}").CompileDefinition(&stored.Definition{Name: "sales", From: "orders", NeedsDecoder: true})
	if err == nil || !strings.Contains(err.Error(), "the topic orders has no descriptor") {
		t.Errorf("error: %v", err)
	}
}

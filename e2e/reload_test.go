package e2e

import (
	"testing"
	"time"
)

func TestRetentionGoesOnAfterAReloadRemovesAPipeline(t *testing.T) {
	t.Parallel()
	const topics = "topics: {$P.in: {partitions: 1, retention: 1s}}\n"
	n := runNode(t, topics+keyed)
	n.sendKeys()
	n.awaitRead(30)
	n.configure(topics)
	n.succeeds("reload")
	n.sendKeys()
	waitUntil(t, func() error { return count(n.get("/v1/topics/$P.in"), "\n", 0) })
}

func TestAReloadWithAComponentThatFailsChangesNothing(t *testing.T) {
	t.Parallel()
	rule := func(key string) string { return "alarms: {$P: {from: $P.in, key: " + key + ", when: heat > 100}}\n" }
	n := runNode(t, "topics: {$P.in: {partitions: 1}}\n"+keyed+rule("k"), "--kafka", kafka(t))
	n.send(event(time.Now(), `"k":1,"heat":120`))
	n.awaitAlarms("1 raised")

	// It removes the pipeline, redefines the rule, and adds a pipeline whose input one broker cannot create.
	n.configure("topics: {$P.in: {partitions: 1}, $P.new: {replicas: 3}}\n" + rule("site") +
		"pipelines: {$P-2: {from: $P.new, time: ts, window: {size: 1h}, aggregate: {n: count()}}}")
	n.refuses("reload", "unchanged", n.expand("pipelines.$P-2"), "INVALID_REPLICATION_FACTOR")

	must(t, contains(n.get("/admin/pipelines/$P-2"), "404 "))
	n.send(event(time.Now(), `"k":1,"heat":130`), event(time.Now(), `"k":2,"heat":130`))
	n.awaitRead(3)
	n.awaitAlarms("1 raised", "2 raised")
}

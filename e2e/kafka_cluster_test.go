package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"troupe/actors/pipeline"
	"troupe/internal/testutil"
)

// findRepartitionTopic returns the topic between the two stages of the pipeline $P.
func (n *node) findRepartitionTopic() string {
	var cluster struct{ Shards []pipeline.Shard }
	must(n.t, n.Get(n.t.Context(), "/admin/cluster", &cluster))
	return cluster.Shards[len(cluster.Shards)-1].Topic
}

func (n *node) findStateTopic() string {
	return strings.TrimSuffix(n.findRepartitionTopic(), ".batches") + ".state"
}

// newSibling returns a node that is not started yet, and in which "$P" stands for the same name as in n.
func (n *node) newSibling(config string, flags ...string) *node {
	sibling := newNode(n.t, "", append([]string{"--kafka", kafka(n.t)}, flags...)...)
	sibling.name = n.name
	sibling.configure(config)
	return sibling
}

func TestANodeOutsideTheRunningClusterIsRefused(t *testing.T) {
	t.Parallel()
	config := "topics: {$P.in: {partitions: 2, retention: 7d}}\n" + keyed
	production := newTroupe(t, config).run("a")
	production.sendKeys()
	changed := "topics: {$P.in: {partitions: 4, retention: 1s}}\n" + counting("size: 2h", "key: k", "to: $P.staging")
	gossipAddress := testutil.FreeAddress()
	strangers := []*node{
		production.newSibling(config),
		production.newSibling(changed),
		production.newSibling(config, "--name", "a", "--cluster-listen", gossipAddress, "--seeds", gossipAddress),
	}
	for _, stranger := range strangers {
		must(t, stranger.Start())
		defer stranger.Kill()
	}
	idle := production.newSibling("")
	idle.run()
	idle.configure(config)
	for _, stranger := range strangers {
		stranger.awaitOutput("refusing to start", "is running on node a", "--namespace")
		<-stranger.Exited()
	}
	idle.refuses("reload", "unchanged", "is running on node a")

	production.awaitOwners(4, "a")
	production.sendKeys()
	production.awaitEachKey(2)
	configs := describeTopicConfigs(t, admin(t, kafka(t)), production.expand("$P.in"))
	must(t, errors.Join(contains(configs, "\nretention.ms=604800000\n"), count(production.Output(), "out of the consumer group", 0)))
}

func TestNamespacesSeparateDeployments(t *testing.T) {
	t.Parallel()
	topics := "topics: {$P.in: {partitions: 1}}\n"
	production := runNode(t, topics+keyed, "--kafka", kafka(t), "--name", "a")
	production.sendKeys()
	staging := production.newSibling(topics+counting("size: 2h"), "--name", "a", "--namespace", production.expand("staging-$P"))
	staging.run()
	staging.send(formatEvents(0, 5))
	staging.awaitRead(5)
	reader := production.newSibling("topics: {$P.in: {partitions: 3}}\n"+keyed,
		"--namespace", production.expand("reader-$P"), "--shared-topics", production.expand("$P.in"))
	reader.run()
	must(t, contains(reader.send(formatEvents(0, 1)), "403 ", "--shared-topics"))
	production.sendKeys()
	reader.awaitEachKey(2)

	staging.configure("{}")
	staging.succeeds("reload")
	staging.succeeds("reset $P --namespace staging-$P --kafka " + kafka(t))
	production.awaitOwners(2, "a")
	production.awaitEachKey(2)
	listed, err := admin(t, kafka(t)).ListTopics(t.Context())
	must(t, err)
	expected := []string{"staging-$P.$P.in", "staging-$P.$P.windows", "troupe.ns.staging-$P.pipelines"}
	for _, name := range append(expected, production.findStateTopic()) {
		if !listed.Has(production.expand(name)) {
			t.Errorf("the topic %s does not exist", production.expand(name))
		}
	}
	production.refuses("reset $P --namespace a.b --kafka "+kafka(t), `--namespace "a.b"`)
}

func TestSourcesPauseWhileAShardFails(t *testing.T) {
	t.Parallel()
	n := runNode(t, "topics: {$P.in: {partitions: 1}}\n"+counting("size: 1h", "key: k"), "--kafka", kafka(t))
	client, repartitionTopic, stateTopic := admin(t, kafka(t)), n.findRepartitionTopic(), n.findStateTopic()
	setMaxMessageBytes := func(limit string) {
		_, err := client.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: &limit}}, stateTopic)
		must(t, err)
	}
	fetchBatchCount := func() int64 {
		ends, err := client.ListEndOffsets(t.Context(), repartitionTopic)
		must(t, err)
		return ends[repartitionTopic][0].Offset
	}
	sentCount := 0
	sendEvents := func(eventCount int) {
		line := event(time.Now(), `"k":"`+strings.Repeat("x", 50_000)+`"`) + "\n"
		must(t, contains(n.send(strings.Repeat(line, eventCount)), "200 "))
		sentCount += eventCount
	}
	setMaxMessageBytes("1000") // less than one key, so the shard fails at its first commit after each start
	waitUntil(t, func() error {
		sendEvents(1)
		return contains(n.Output(), "MESSAGE_TOO_LARGE")
	})
	sendEvents(100)
	waitUntil(t, func() error {
		before := fetchBatchCount()
		sendEvents(1)
		time.Sleep(time.Second)
		if fetchBatchCount() > before {
			return errors.New("the repartition topic is still growing")
		}
		return contains(n.get("/admin/pipelines/$P"), "paused until shard 0 has committed its backlog")
	})
	setMaxMessageBytes("1000000")
	n.awaitRead(sentCount)
}

func TestRecordCountersOnlyRiseWhenShardsMove(t *testing.T) {
	t.Parallel()
	c := newTroupe(t, "topics: {$P.in: {partitions: 2}}\n"+keyed)
	a, b := c.run("a"), c.run("b")
	readCounters := func() (counters [2]int) {
		for i, n := range []*node{a, b} {
			values := captured(`^troupe_pipeline_records_total\{outcome="counted".* (\d+)$`, n.get("/metrics"))
			counters[i], _ = strconv.Atoi(values[0])
		}
		return counters
	}
	checkCounters := func(expected [2]int) {
		t.Helper()
		actual := readCounters()
		if actual != expected {
			t.Fatalf("the counters of a and b are %v, expected %v", actual, expected)
		}
	}
	a.awaitOwners(4, "a", "b")
	must(t, contains(a.request(http.MethodPost, "/admin/nodes/b/drain", ""), "200"))
	a.awaitOwners(4, "a")
	a.sendKeys()
	a.awaitRead(30)
	checkCounters([2]int{30, 0})

	must(t, contains(a.request(http.MethodPost, "/admin/nodes/b/resume", ""), "200"))
	waitUntil(t, func() error { return contains(a.request(http.MethodPost, "/admin/nodes/a/drain", ""), "200") })
	b.awaitOwners(4, "b")
	checkCounters([2]int{30, 0})
	b.sendKeys()
	b.awaitRead(60)
	checkCounters([2]int{30, 30})

	b.configure(fmt.Sprint("topics: {$P.in: {partitions: 2, retention: 1d}}\n", keyed))
	b.succeeds("reload", b.expand("pipelines.$P"))
	b.awaitRead(60)
	checkCounters([2]int{30, 30})
}

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"troupe/actors/pipeline"
	"troupe/internal/naive"
	"troupe/storage/log"
)

// rollUpLevels has the window size of a pipeline and of its two levels of roll-ups, by the suffix of each name.
var rollUpLevels = map[string]time.Duration{"": time.Second, "-2": 5 * time.Second, "-3": 20 * time.Second}

// newRollUpConfig returns entries of the section pipelines. The first counts the naive.Events whose qty is at least minQuantity.
func newRollUpConfig(name string, minQuantity int) string {
	const rollUp = "key: k, aggregate: {n: sum(n), qty: sum(qty)}"
	return fmt.Sprintf(`  %[1]s: {from: $P.in, time: ts, where: qty >= %[2]d, window: {size: 1s, idle: 300ms}, key: k, aggregate: {n: count(), qty: sum(qty)}}
  %[1]s-2: {from: %[1]s.windows, window: {size: 5s, idle: 300ms}, %[3]s}
  %[1]s-3: {from: %[1]s-2.windows, window: {size: 20s, idle: 300ms}, %[3]s}
`, name, minQuantity, rollUp)
}

// compareTotals checks that each row's revisions run 0, 1, 2…, and that the last ones have the count and the sum of qty
// of events in tumbling windows of this size.
func compareTotals(results []string, events []naive.Event, size time.Duration) error {
	type rowID struct {
		key   string
		start int64
	}
	expected, actual, nextRevision := map[rowID][2]int64{}, map[rowID][2]int64{}, map[rowID]int{}
	for _, e := range events {
		id := rowID{e.Key, e.Time.Truncate(size).Unix()}
		expected[id] = [2]int64{expected[id][0] + 1, expected[id][1] + e.Qty}
	}
	for _, result := range results {
		var row struct {
			Start     time.Time `json:"window_start"`
			K         string
			N, Qty    int64
			Revision  int
			Retracted bool
		}
		err := json.Unmarshal([]byte(result), &row)
		id := rowID{row.K, row.Start.Unix()}
		if err != nil || row.Revision != nextRevision[id] {
			return errors.Join(err, fmt.Errorf("expected revision %d: %s", nextRevision[id], result))
		}
		nextRevision[id]++
		actual[id] = [2]int64{row.N, row.Qty}
		if row.Retracted {
			delete(actual, id)
		}
	}
	for _, id := range slices.Concat(slices.Collect(maps.Keys(expected)), slices.Collect(maps.Keys(actual))) {
		if actual[id] != expected[id] {
			return fmt.Errorf("row %v has %v, expected %v; there are %d rows, expected %d", id, actual[id], expected[id], len(actual), len(expected))
		}
	}
	return nil
}

// checkRollUps compares the results of the pipelines of newRollUpConfig with events, once none is being rebuilt.
func (n *node) checkRollUps(name string, minQuantity int, events []naive.Event) error {
	events = slices.DeleteFunc(slices.Clone(events), func(e naive.Event) bool { return e.Qty < int64(minQuantity) })
	for _, suffix := range slices.Sorted(maps.Keys(rollUpLevels)) {
		status := n.get("/admin/pipelines/" + name + suffix)
		err := errors.Join(contains(status, "200 "), count(status, `"rebuild"`, 0))
		if err == nil {
			err = compareTotals(n.topic(name+suffix+".windows"), events, rollUpLevels[suffix])
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name+suffix, err)
		}
	}
	return nil
}

// sendHistory returns, once every level has results, the time at which its events end. Their ids are not those of a load.
func (n *node) sendHistory() time.Time {
	const eventCount, firstID = 2000, 1_000_000
	random, at := rand.New(rand.NewPCG(1, 1)), time.Now().Add(-24*time.Hour)
	var events []string
	for id := range eventCount {
		at = at.Add(30 * time.Millisecond)
		events = append(events, string(naive.NewEvent(random, firstID+id, at, 20).JSON()))
	}
	must(n.t, contains(n.send(events...), "200 "))
	n.awaitText("/v1/topics/$P-3.windows", "revision")
	return at
}

func (n *node) awaitRollUps(minQuantity int, events []naive.Event) {
	n.t.Helper()
	waitUntil(n.t, func() error { return n.checkRollUps("$P", minQuantity, events) })
	for suffix := range rollUpLevels {
		n.awaitText("/admin/pipelines/$P"+suffix+"/verify", `200 `, `"differences":0`)
	}
}

// listBuilds returns the builds of the node's pipelines that topics or groups with these names belong to.
func (n *node) listBuilds(names []string) (builds []string) {
	for _, name := range names {
		if strings.HasPrefix(name, "troupe."+n.name+".") || strings.HasPrefix(name, "troupe."+n.name+"-") {
			builds = append(builds, strings.TrimSuffix(strings.TrimSuffix(name, ".batches"), ".state"))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(builds)))
}

// listActiveBuilds returns what listBuilds does when nothing is left of any other build.
func (n *node) listActiveBuilds() (builds []string) {
	var answer struct{ Pipelines []pipeline.Summary }
	must(n.t, n.Get(n.t.Context(), "/admin/pipelines", &answer))
	for _, s := range answer.Pipelines {
		builds = append(builds, "troupe."+s.Name+"."+s.Build)
	}
	return n.listBuilds(builds)
}

func TestAReplacementSurvivesKillsAtAnyPoint(t *testing.T) {
	t.Parallel()
	config := func(minQuantity int) string {
		return "topics: {$P.in: {partitions: 2}}\npipelines:\n" + newRollUpConfig("$P", minQuantity)
	}
	n := runNode(t, config(0))
	load := startLoad(n.expand("$P.in"), n.sendHistory(), 20, n.Client)

	n.configure(config(100))
	n.refuses("reload", "unchanged", "set `to:` to a new topic", "troupe reload --replace")
	n.succeeds("reload --replace", n.expand("Rebuilding $P, $P-2, $P-3."))
	n.configure(config(0)) // every restart is with the stale file
	random := rand.New(rand.NewPCG(3, 3))
	for _, name := range []string{"$P", "$P-2"} {
		// It stops in each state that the status shows, and at random moments of the takeover.
		for _, state := range []string{`"building"`, `"taking_over"`, `"taking_over"`} {
			for deadline := time.Now().Add(testTimeout); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
				status := n.get("/admin/pipelines/" + name)
				if strings.Contains(status, state) || !strings.Contains(status, `"rebuild"`) {
					break
				}
			}
			time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
			n.Kill()
			must(t, n.Run())
		}
	}
	n.awaitRollUps(100, load.finish(n))
	must(t, contains(n.Output(), "the node runs the catalog's"))
	must(t, contains(n.get("/admin/pipelines/$P"), `"stale_file":true`))

	expected := n.listActiveBuilds()
	n.succeeds("reload --replace", "Started or stopped: nothing", "apply it with --force")
	n.Stop(syscall.SIGTERM)
	n.editLog(func(ctx context.Context, l log.Log) {
		groups, err := l.Groups(ctx, func(string) bool { return true })
		must(t, err)
		names := slices.Collect(maps.Keys(groups))
		for _, topic := range l.(interface{ Topics() []log.Topic }).Topics() {
			names = append(names, topic.Name)
		}
		must(t, compareRows(n.listBuilds(names), expected))
	})
}

func TestAReloadOnOneNodeReplacesAPipelineOnAll(t *testing.T) {
	t.Parallel()
	config := func(minQuantity int) string {
		topics := "topics: {$P.in: {partitions: 3}, $P.windows: {partitions: 2}, $P-2.windows: {partitions: 1}}\n"
		const view = "  $P-view: {from: $P.in, time: ts, where: qty >= %d, window: {size: 7d, every: 1d, idle: 300ms}, aggregate: {n: count()}}\n"
		return topics + "pipelines:\n" + newRollUpConfig("$P", minQuantity) + fmt.Sprintf(view, minQuantity)
	}
	cluster := newTroupe(t, config(0))
	a, b, c := cluster.run("a"), cluster.run("b"), cluster.run("c")
	load := startLoad(a.expand("$P.in"), a.sendHistory(), 10, a.Client, c.Client)
	subscriber := c.dial()
	subscriber.say(`{"v":1,"type":"subscribe","channel":"$P-view"}`, `{"n":`)

	a.configure(config(100))
	a.succeeds("reload --replace")
	c.awaitText("/admin/pipelines/$P", `"rebuild"`, `"stale_file":true`)
	b.Kill() // its shards of the old build may have transactions open
	must(t, b.Run())
	events := load.finish(c)
	c.awaitRollUps(100, events)
	subscriber.say("", fmt.Sprintf(`{"n":%d}`, len(slices.DeleteFunc(events, func(e naive.Event) bool { return e.Qty < 100 }))))

	client := admin(t, kafka(t))
	waitUntil(t, func() error {
		topics, topicsErr := client.ListTopics(t.Context())
		groups, groupsErr := client.ListGroups(t.Context())
		actual := a.listBuilds(append(topics.Names(), groups.Groups()...))
		return errors.Join(topicsErr, groupsErr, compareRows(actual, a.listActiveBuilds()), compareRows(actual, b.listActiveBuilds()))
	})
	tree, _ := b.cli("tree /node/pipelines --depth 1")
	must(t, errors.Join(count(tree, "(pipeline,", 4), count(tree, "@", 0)))
}

func TestARunningPipelineIsChangedAndReset(t *testing.T) {
	t.Parallel()
	const (
		topics = "topics: {$P.in: {partitions: 1}, $P.windows: {partitions: 1}}\n"
		window = "size: 1h, idle: 100ms, keep: 1s"
		rule   = "alarms: {$P: {from: $P.windows, when: n > 1 and k != 3}}\n" // the key 3 is for the live view, and its hour may end
	)
	n, hour := runNode(t, topics+counting(window, "key: k")+rule), time.Now().Add(-24*time.Hour).Truncate(time.Hour)
	n.send(event(hour, `"k":1,"x":1`), event(hour, `"k":1,"x":2`), event(hour, `"k":2,"x":2`), event(hour, `"k":2,"x":2`))
	n.awaitAlarms("1 raised", "2 raised")
	subscriber, future := n.dial(), time.Now().Add(30*time.Second) // which the live view has, even if the hour ends first
	n.send(event(future, `"k":3,"x":1`), event(future, `"k":3,"x":2`))
	subscriber.say(`{"v":1,"type":"subscribe","channel":"$P"}`, `{"k":3,"n":2}`)

	n.configure(topics + counting(window, "key: k", "where: x > 1") + rule)
	n.succeeds("reload --replace --wait", "is live")
	subscriber.say("", `{"k":3,"n":1}`)
	n.awaitText("/v1/topics/$P.windows", `"revision":0,"k":1,"n":1}`, `"revision":0,"k":2,"n":2}`)
	must(t, count(n.get("/v1/topics/$P.windows"), `"k":1`, 1))
	n.awaitAlarms("1 cleared", "1 raised", "2 raised")

	// Without `keep`, a reset counts the record that was late.
	waitUntil(t, func() error {
		n.send(event(hour.Add(-time.Hour), `"k":4,"x":2`))
		return contains(n.get("/v1/topics/$P.rejects"), `"late"`)
	})
	n.configure(topics + counting("size: 1h, idle: 100ms", "key: k", "where: x > 1") + rule)
	n.succeeds("reload")
	before := n.summary().Build
	n.succeeds("reset $P --wait", "is live")
	if s := n.summary(); s.Build == before || s.SetAside["late"] != 0 || len(n.topic("$P.rejects")) != 0 {
		t.Errorf("after the reset: %+v", s)
	}
	n.awaitText("/v1/topics/$P.windows", `"k":4`)
	n.awaitText("/admin/audit?limit=1", n.expand("POST /admin/pipelines/$P/reset"), `"outcome":"ok"`)
	n.refuses("reset alarm.$P", "--data or --kafka")
	n.refuses("cancel $P", "is not being rebuilt")

	// A rule whose key changes with the pipeline's starts anew, and does not see the results that are copied in.
	n.configure(topics + counting("size: 1h, idle: 100ms", "key: x") + rule)
	n.succeeds("reload --replace --wait")
	n.awaitText("/v1/topics/alarms", `"key":2,"state":"cleared"`)
	n.awaitText("/admin/pipelines/alarm.$P", `"key":["x"]`, `"complete":true`)
	must(t, count(n.get("/v1/topics/alarms"), `"key":2,"state":"raised"`, 1))

	// A new result topic needs no flag, and the old one keeps its rows.
	n.configure(topics + counting("size: 1h, idle: 100ms", "to: $P.second"))
	n.succeeds("reload --wait", "is live")
	n.awaitText("/v1/topics/$P.second", `"revision":0,"n":4}`)
	must(t, contains(n.get("/v1/topics/$P.windows"), `"x":2,"n":3}`))
}

func TestANodeOnItsOwnTakesTheSettingsThatItStartsWith(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	for i, future := range []string{"1m", "1h", "1m"} {
		n.configure(counting("size: 1m, future: " + future))
		n.run()
		n.send(event(time.Now().Add(30 * time.Minute)))
		if s := n.awaitRead(i + 1); s.StaleFile || s.SetAside["future"] != int64(i/2+1) {
			t.Fatalf("with future: %s: %+v", future, s)
		}
		n.Stop(syscall.SIGTERM)
	}
}

func TestARebuildShowsItsProgressAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	// The rebuild writes no window, and so does not take over, while a partition that is not idle has had no event.
	config := func(settings ...string) string {
		return "topics: {$P.in: {partitions: 2, key: k}}\n" + counting(settings[0], settings[1:]...) +
			"  $P-2: {from: $P.windows, window: {size: 1d}, aggregate: {n: sum(n)}}\n"
	}
	n := newNode(t, config("size: 1m, idle: 100ms"))
	n.Env = []string{"TROUPE_SECRET=" + strings.Repeat("s", 32)}
	n.run()
	authorize := func(flags string) []string {
		token, err := n.cli("token " + flags)
		must(t, err)
		return []string{"Authorization", "Bearer " + strings.TrimSpace(token)}
	}
	all, past := authorize("--admin --publish * --subscribe *"), time.Now().Add(-time.Hour)
	sendAndAwait := func(expected string) {
		n.request(http.MethodPost, "/v1/topics/$P.in", event(past, `"k":1,"x":1`), all...)
		waitUntil(t, func() error {
			return contains(n.request(http.MethodGet, "/v1/topics/$P.windows", "", all...), expected)
		})
	}
	sendAndAwait(`"revision":0`)

	n.configure(config("size: 1m, idle: 1d", "where: x > 0"))
	n.succeeds("reload --replace")
	waitUntil(t, func() error {
		output, _ := n.cli("status")
		return contains(output, "building: 100%, 0 records behind", "has written no window")
	})
	sendAndAwait(`"n":2}`) // the old version goes on

	narrow := authorize(`--grant {"action":"admin","name":"$P"}`)
	must(t, contains(n.request(http.MethodPost, "/admin/pipelines/$P/reset", "", narrow...), "403 ", n.expand("$P-2")))
	must(t, contains(n.request(http.MethodDelete, "/admin/pipelines/$P-2/rebuild", "", narrow...), "403 "))
	must(t, contains(n.request(http.MethodDelete, "/admin/pipelines/$P/rebuild", "", narrow...), n.expand(`200 {"cancelled":["$P"]}`)))
	sendAndAwait(`"n":3}`)
	n.succeeds("status", "another version than the catalog")
	n.succeeds("reload --replace", "apply it with --force")
	n.succeeds("reload --replace --force", "Rebuilding")
	n.succeeds("cancel $P", "Cancelled")
}

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/actors/pipeline"
	"troupe/cluster/membership"
	"troupe/internal/testutil"
)

// troupe is nodes that share a configuration, and so the name that "$P" stands for.
type troupe struct {
	t      *testing.T
	config string
	name   string
	seed   string
}

func newTroupe(t *testing.T, config string) *troupe {
	return &troupe{t: t, config: config, name: fmt.Sprint("p", names.Add(1)), seed: testutil.FreeAddress()}
}

// member returns a node that is not started yet. The one named "a" is the seed, which the others know by a DNS name.
func (c *troupe) member(name string, flags ...string) *node {
	gossip := testutil.FreeAddress()
	if name == "a" {
		gossip = c.seed
	}
	seeds := testutil.FreeAddress() + "," + strings.Replace(c.seed, "127.0.0.1", "localhost", 1)
	if !strings.Contains(fmt.Sprint(flags), "--kafka") {
		flags = append(flags, "--kafka", kafka(c.t))
	}
	n := newNode(c.t, "", append([]string{"--name", name, "--cluster-listen", gossip, "--seeds", seeds}, flags...)...)
	n.name = c.name
	n.configure(c.config)
	return n
}

func (c *troupe) run(name string, flags ...string) *node {
	n := c.member(name, flags...)
	n.run()
	return n
}

// awaitOwners waits until the partitions, so many in all, are on exactly these nodes.
func (n *node) awaitOwners(partitions int, owners ...string) {
	n.t.Helper()
	must(n.t, n.settles(partitions, owners...))
}

func (n *node) settles(partitions int, owners ...string) error {
	return testutil.Await(testTimeout, func() error {
		var cluster struct {
			Members []membership.Member
			Shards  []pipeline.Shard
		}
		var summary pipeline.Summary
		err := errors.Join(n.Get(n.t.Context(), "/admin/cluster", &cluster), n.Get(n.t.Context(), "/admin/pipelines/"+n.name, &summary))
		owned := map[string]int{}
		cluster.Shards = slices.DeleteFunc(cluster.Shards, func(s pipeline.Shard) bool {
			return s.Pipeline == "devices" || strings.HasPrefix(s.Pipeline, "alarm.") || strings.HasPrefix(s.Pipeline, extraPrefix)
		})
		for _, shard := range cluster.Shards {
			owned[shard.Node]++
		}
		for _, owner := range owners {
			if err != nil || !summary.Complete || len(cluster.Shards) != partitions || len(owned) != len(owners) || owned[owner] < partitions/len(owners) {
				return fmt.Errorf("the partitions are on %v, not on %v: %v: %w", owned, owners, summary.Problems, err)
			}
		}
		return nil
	})
}

// sendKeys sends one event for each of 30 keys, which reach every shard.
func (n *node) sendKeys() {
	n.t.Helper()
	var events []string
	for k := range 30 {
		events = append(events, event(time.Now(), fmt.Sprint(`"k":`, k)))
	}
	must(n.t, contains(n.send(events...), "200"))
}

func (n *node) awaitEachKey(times int) {
	n.t.Helper()
	waitUntil(n.t, func() error {
		view := n.get("/v1/views/$P")
		return errors.Join(count(view, fmt.Sprintf(`"n":%d}`, times), 30), count(view, "stale", 0))
	})
}

var keyed = counting("size: 1h, every: 1m", "key: k")

func admin(t *testing.T, address string) *kadm.Client {
	client, err := kadm.NewOptClient(kgo.SeedBrokers(address))
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func TestNodesShareWorkAndAnyServesAnyClient(t *testing.T) {
	t.Parallel()
	c := newTroupe(t, keyed)
	b := c.run("b") // before its seed
	b.sendKeys()
	a, front := c.run("a"), c.run("front", "--roles", "gateway")
	front.awaitOwners(12, "a", "b")
	a.sendKeys()
	front.awaitEachKey(2)
	tree, _ := front.cli("tree")
	must(t, errors.Join(contains(tree, "(bucket, on a", "(bucket, on b", "(channel, on front"), count(tree, "(pipeline,", 1), count(tree, "(shard,", 12)))
	must(t, count(front.get("/metrics")+a.get("/metrics")+b.get("/metrics"), "troupe_actor_restarts_total 0", 3))

	// A partition moves away and back, and its first owner must not go on from what it remembers.
	must(t, contains(front.request(http.MethodPost, "/admin/nodes/a/drain", ""), "200"))
	must(t, errors.Join(contains(a.get("/readyz"), "503", "drained"), contains(b.get("/admin/cluster"), `"roles":["gateway"]`)))
	front.awaitOwners(12, "b")
	front.awaitText("/admin/cluster", `"drained":true`)
	must(t, contains(front.request(http.MethodPost, "/admin/nodes/b/drain", ""), "400", "no other node"))
	front.sendKeys()
	front.awaitRead(90)
	must(t, contains(front.request(http.MethodPost, "/admin/nodes/a/resume", ""), "200"))
	front.awaitOwners(12, "a", "b")
	must(t, contains(front.request(http.MethodPost, "/admin/actors/restart?path=/node/pipelines/$P/window/3", ""), `"restarted":1`))
	front.awaitText("/admin/actors?path=/node/pipelines/$P/window/3&depth=0", `"restarts":1`)
	front.sendKeys()
	a.awaitEachKey(4)

	// Partitions are added, and one key is written to several.
	_, err := admin(t, kafka(t)).UpdatePartitions(t.Context(), 8, front.expand("$P.in"))
	must(t, err)
	front.awaitOwners(14, "a", "b")
	for _, partition := range []string{"0", "6", "7"} {
		kcat(t, event(time.Now(), `"k":"same"`)+"\n", "-t", front.expand("$P.in"), "-p", partition)
	}
	front.awaitText("/v1/views/$P", `{"k":"same","n":3}`)

	b.Signal(syscall.SIGSTOP)
	front.awaitText("/v1/views/$P", `"stale":true`)
	must(t, contains(front.get("/admin/pipelines/$P"), `"unanswered":["b"]`))
	b.Kill()
	front.awaitOwners(14, "a")
	front.awaitEachKey(4)
	front.awaitRead(123)
}

func TestNodesThatDoNotFitAreRefused(t *testing.T) {
	t.Parallel()
	c := newTroupe(t, keyed)
	a := c.run("a")
	a.awaitOwners(12, "a")
	changed := c.member("changed")
	changed.configure(counting("size: 2h, every: 1m", "key: k"))
	for want, n := range map[string]*node{
		"a is running at " + c.seed:       c.member("twin", "--name", "a"),
		"with a different definition":     changed,
		"a cluster needs --kafka":         newNode(t, "", "--seeds", c.seed),
		"without TROUPE_CLUSTER_SECRET":   c.member("open", "--cluster-listen", "0.0.0.0:7946"),
		`did you mean "compute"`:          c.member("role", "--roles", "computer"),
		"--seeds needs --cluster-listen,": newNode(t, "", "--seeds", c.seed, "--kafka", kafka(t)),
	} {
		must(t, n.Start())
		<-n.Exited()
		must(t, contains(n.Output(), want))
	}
	stranger := c.member("stranger", "--roles", "gateway")
	stranger.Env = []string{"TROUPE_CLUSTER_SECRET=the secret of another cluster"}
	stranger.run()
	waitUntil(t, func() error { return contains(stranger.Output(), "the same TROUPE_CLUSTER_SECRET") })
	a.sendKeys()
	a.awaitEachKey(1)
	must(t, errors.Join(count(a.get("/admin/cluster"), "stranger", 0), contains(a.get("/metrics"), "troupe_actor_restarts_total 0")))
}

func TestAPipelineChangesAcrossARunningCluster(t *testing.T) {
	t.Parallel()
	c := newTroupe(t, keyed)
	nodes := []*node{c.run("a"), c.run("b")}
	nodes[0].sendKeys()
	second := "  $P-2: {from: $P.in, time: ts, window: {size: 1h, every: 1m}, aggregate: {total: count()}}\n"
	for _, config := range []string{keyed + second, "pipelines:\n" + second} {
		for i, n := range nodes {
			if code := n.Stop(syscall.SIGTERM); code != 0 {
				t.Fatalf("exit code %d", code)
			}
			nodes[1-i].sendKeys()
			n.configure(config)
			must(t, n.Run())
		}
	}
	if output, err := nodes[0].cli("reset $P --kafka " + kafka(t)); err != nil {
		t.Fatal(output)
	}
	nodes[0].awaitText("/v1/views/$P-2", `{"total":150}}}`)
	nodes[1].awaitText("/admin/cluster", `"unanswered":[]`)
}

func TestInputDeletedUnreadStopsTheShard(t *testing.T) {
	t.Parallel()
	n := runNode(t, "topics: {$P.in: {partitions: 1}}\n"+keyed, "--kafka", kafka(t))
	n.sendKeys()
	n.awaitRead(30)
	n.Stop(syscall.SIGTERM)
	kcat(t, strings.Repeat(event(time.Now())+"\n", 5), "-t", n.expand("$P.in"))
	var offsets kadm.Offsets
	offsets.AddOffset(n.expand("$P.in"), 0, 33, -1)
	_, err := admin(t, kafka(t)).DeleteRecords(t.Context(), offsets)
	must(t, err)
	must(t, n.Run())
	n.awaitText("/admin/pipelines/$P", "input was deleted before it was read", "offset 30", "troupe reset", `"read":30`)
	n.awaitText("/v1/views/$P", `"stale":true`)
	n.succeeds("reset $P --wait")
	n.awaitRead(2)
}

func TestOneBatchBetweenTheStagesFailsAndOthersLand(t *testing.T) {
	t.Parallel()
	n := runNode(t, counting("size: 1h, every: 1m", "key: k"), "--kafka", kafka(t))
	var cluster struct{ Shards []pipeline.Shard }
	must(t, n.Get(t.Context(), "/admin/cluster", &cluster))
	limit := func(bytes string) {
		_, err := admin(t, kafka(t)).AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: &bytes}}, cluster.Shards[len(cluster.Shards)-1].Topic)
		must(t, err)
	}
	limit("2000")
	rounds := 0
	waitUntil(t, func() error { // the long key's batch is too large, and those for the other shards are not
		rounds++
		n.send(event(time.Now(), `"k":"`+strings.Repeat("x", 3000)+`"`))
		n.sendKeys()
		return contains(n.Output(), "MESSAGE_TOO_LARGE")
	})
	limit("1000000")
	n.awaitRead(31 * rounds)
	waitUntil(t, func() error { return count(n.get("/v1/views/$P"), fmt.Sprintf(`"n":%d}`, rounds), 31) })
}

func TestAFrozenOwnerCommitsNothingWhenItWakes(t *testing.T) {
	t.Parallel()
	c := newTroupe(t, counting("size: 1s, lateness: 4s, idle: 500ms", "key: k"))
	a, b := c.run("a"), c.run("b")
	a.awaitOwners(12, "a", "b")
	a.sendKeys()
	a.awaitRead(30)
	a.Signal(syscall.SIGSTOP) // its windows fall due while it is frozen
	b.awaitOwners(12, "b")
	waitUntil(t, func() error { return count(b.get("/v1/topics/$P.windows"), "\n", 30) })
	a.Signal(syscall.SIGCONT)
	b.awaitOwners(12, "a", "b")
	a.awaitRead(30)
	must(t, count(a.get("/v1/topics/$P.windows"), "\n", 30))
}

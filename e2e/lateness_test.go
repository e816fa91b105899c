package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"troupe/internal/naive"
)

// onePartition makes event time advance with each event, and not only once the other partitions are idle.
const onePartition = "topics: {$P.in: {partitions: 1}}\n"

func (n *node) writeFile(name string, lines []string) {
	must(n.t, os.WriteFile(filepath.Join(n.Dir, name), []byte(strings.Join(lines, "\n")+"\n"), 0o600))
}

// A year of history follows live events, month by month in a seeded order, and a roll-up reads the results.
func TestHistoryInAnyOrderOnARunningNodeEqualsReplay(t *testing.T) {
	bothLogs(t, func(t *testing.T, flags ...string) {
		const rollUp = "  $Pdays: {from: $P.windows, window: {size: 1d, idle: 300ms}, aggregate: {n: sum(n)}}\n"
		n := runNode(t, naive.Pipeline("$P", "$P.in", "{size: 1h, idle: 300ms}")+rollUp, flags...)
		random := rand.New(rand.NewPCG(uint64(len(flags)), 16))
		var events []naive.Event
		sendAround := func(start time.Time, span time.Duration) {
			var lines []string
			for range 100 {
				events = append(events, naive.NewEvent(random, len(events), start.Add(time.Duration(random.Int64N(int64(span)))), 3))
				lines = append(lines, string(events[len(events)-1].JSON()))
			}
			must(t, contains(n.send(lines...), "200"))
		}
		sendAround(time.Now().Add(-3*time.Hour), time.Hour)
		waitUntil(t, func() error { return contains(n.get("/v1/topics/$P.windows"), "revision") })
		year := time.Date(time.Now().Year()-2, time.January, 1, 0, 0, 0, 0, time.UTC)
		for i, month := range append(random.Perm(12), random.Perm(12)...) {
			sendAround(year.AddDate(0, month, 1), 5*24*time.Hour)
			if i%8 == 0 {
				n.awaitRead(len(events))
			}
		}
		if s := n.awaitRead(len(events)); s.SetAside["late"] != 0 || len(s.Problems) != 0 {
			t.Fatalf("%+v", s)
		}
		expected := naive.GroupBy(events, naive.Shape{Size: time.Hour, Every: time.Hour})
		waitUntil(t, func() error { return naive.Compare(n.topic("$P.windows"), expected) })
		waitUntil(t, func() error { // it skips the newest windows until every shard has reported them written
			output, err := n.cli("verify $P")
			must(t, err)
			return contains(output, fmt.Sprintf("%d rows compared", len(expected)))
		})
		secondOfMarch := slices.DeleteFunc(slices.Clone(events), func(e naive.Event) bool {
			return e.Status == "test" || !e.Time.Truncate(24*time.Hour).Equal(year.AddDate(0, 2, 1))
		})
		waitUntil(t, func() error {
			rows := slices.DeleteFunc(n.topic("$Pdays.windows"), func(row string) bool {
				return !strings.HasPrefix(row, fmt.Sprintf(`{"window_start":"%d-03-02`, year.Year()))
			})
			return contains(strings.Join(rows[max(len(rows)-1, 0):], ""), fmt.Sprintf(`"n":%d}`, len(secondOfMarch)))
		})
	})
}

func TestATrackersBacklogCountsWhileOthersAreLive(t *testing.T) {
	t.Parallel()
	n := runNode(t, onePartition+`pipelines:
  $P: {from: $P.in, time: ts, key: machine, window: {size: 1d, idle: 300ms}, aggregate: {hours: max(hours) - min(hours)}}`)
	day := time.Now().Add(-48 * time.Hour).Truncate(24 * time.Hour)
	reading := func(hour int) string {
		return event(day.Add(time.Duration(hour)*time.Hour), `"machine":"m1"`, fmt.Sprint(`"hours":`, 100+hour))
	}
	n.send(reading(6), reading(8), event(time.Now(), `"machine":"m2"`, `"hours":5`))
	n.awaitText("/v1/topics/$P.windows", `"hours":2}`)
	n.send(reading(12), reading(16))
	n.awaitText("/v1/topics/$P.windows", `"revision":1,"machine":"m1","hours":10}`)
}

func TestAnOldRowCanChangeAndBeDeleted(t *testing.T) {
	t.Parallel()
	n := runNode(t, onePartition+`pipelines:
  $P: {from: $P.in, time: ts, upsert: id, window: {size: 1m, idle: 300ms}, aggregate: {total: sum(price)}}`)
	old := time.Now().Add(-400 * 24 * time.Hour)
	n.send(event(old, `"id":1,"price":10`), event(old, `"id":2,"price":7`), event(old, `"id":3,"price":1`), event(time.Now(), `"id":4`))
	n.awaitText("/v1/topics/$P.windows", `"total":18}`)
	n.send(event(old, `"id":1,"price":4`), `{"id":2,"__op":"d"}`, event(old.Add(time.Hour), `"id":3,"price":1`))
	n.awaitText("/v1/topics/$P.windows", `"total":4}`, `"revision":0,"total":1}`)
	n.succeeds("verify $P", "matches its input")
	n.succeeds("explain $P --window "+old.UTC().Format(time.RFC3339), `"total":4}`, "Records: 1", `"price":4`)
}

func TestLateRecordsAndMissingFieldsAreReportedEverywhere(t *testing.T) {
	t.Parallel()
	n := runNode(t, onePartition+counting("size: 1m, idle: 300ms, keep: 1m", "key: regon"))
	n.send(event(time.Now().Add(-time.Hour), `"region":"east"`), event(time.Now(), `"region":"east"`))
	n.awaitText("/v1/topics/$P.windows", `"n":1}`)
	n.writeFile("old.jsonl", slices.Repeat([]string{event(time.Now().Add(-time.Hour), `"region":"east"`)}, 3))
	reports := []string{"3 late records are in no result", "Raise `keep`", "is in none of the", "did you mean"}
	n.succeeds("send $P.in old.jsonl", append(reports, "has set aside 3 as late")...)
	must(t, contains(strings.Join(n.summary().Problems, "\n"), reports...))
	n.succeeds("verify $P", reports...)
	waitUntil(t, func() error { return contains(n.Output(), reports...) })
}

// The readings of two boilers go to six partitions in turn, with no record key, while the node is stopped.
func TestARuleRaisesWhatReplayDoesAfterABacklog(t *testing.T) {
	t.Parallel()
	n := runNode(t, "alarms: {$P: {from: $P.in, time: ts, key: boiler, when: temp > 100, for: 2s}}", "--kafka", kafka(t))
	n.awaitText("/admin/pipelines/alarm.$P", `"complete":true`)
	n.Kill()
	random, start := rand.New(rand.NewPCG(1, 17)), time.Now().Add(-3*time.Hour)
	partitions, all := make([][]string, 6), []string{}
	for i := range 6000 {
		reading := event(start.Add(time.Duration(i)*time.Second), fmt.Sprint(`"boiler":`, i%2), fmt.Sprint(`"temp":`, 90+random.IntN(21)))
		partition := random.IntN(len(partitions))
		partitions[partition], all = append(partitions[partition], reading), append(all, reading)
	}
	for partition, readings := range partitions {
		kcat(t, strings.Join(readings, "\n")+"\n", "-t", n.name+".in", "-p", fmt.Sprint(partition))
	}
	n.writeFile("all.jsonl", all)
	replayed, err := n.cli("replay --config config.yaml --alarm $P all.jsonl")
	must(t, err)
	expected := slices.DeleteFunc(strings.Split(replayed, "\n"), func(line string) bool { return !strings.HasPrefix(line, "{") })
	slices.Sort(expected)
	must(t, n.Run())
	waitUntil(t, func() error {
		actual := slices.DeleteFunc(n.topic("alarms"), func(line string) bool { return !strings.Contains(line, n.expand(`"alarm":"$P"`)) })
		if slices.Sort(actual); len(expected) < 500 || !slices.Equal(actual, expected) {
			return fmt.Errorf("%d alarm records, and replay has %d", len(actual), len(expected))
		}
		return nil
	})
}

func TestARollUpIsResetWithItsPipeline(t *testing.T) {
	t.Parallel()
	config := func(settings ...string) string {
		return counting("size: 1m, idle: 300ms", settings...) + "  $Phours: {from: $P.windows, window: {size: 1h, idle: 300ms}, aggregate: {n: sum(n)}}\n"
	}
	n := runNode(t, config())
	hour := time.Now().Add(-24 * time.Hour).Truncate(time.Hour)
	n.send(event(hour, `"x":1`), event(hour.Add(time.Minute), `"x":2`))
	n.awaitText("/v1/topics/$Phours.windows", `"n":2}`)
	n.Stop(syscall.SIGTERM)

	n.configure(config("where: x == 1"))
	n.succeeds("reset $P --data data")
	_ = n.Run() // it may be ready for a moment
	waitUntil(t, func() error { return contains(n.Output(), n.expand("Run `troupe reset $Phours` too")) })
	<-n.Exited()
	n.succeeds("reset $Phours --data data")
	must(t, n.Run())
	n.awaitText("/v1/topics/$Phours.windows", `"revision":0,"n":1}`)
	waitUntil(t, func() error {
		output, _ := n.cli("verify $Phours")
		return contains(output, "1 rows compared")
	})
}

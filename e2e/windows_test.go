package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"
)

// The window package tests each case of time against a made-up clock. These run the ones that depend on real parts.

func TestSilenceLatenessAndTheFuture(t *testing.T) {
	bothLogs(t, func(t *testing.T, flags ...string) {
		n := runNode(t, counting("size: 4s, every: 2s, idle: 500ms, lateness: 500ms, keep: 1m"), flags...)
		now := time.Now()
		n.send(event(now.Add(24*time.Hour)), event(now), event(now), event(now), event(now))
		n.awaitText("/v1/topics/$P.windows", `"revision":0,"n":4}`)
		n.awaitText("/v1/views/$P", `{"rows":{}}`)
		n.send(event(now), event(now.Add(-10*time.Minute)))
		n.awaitText("/v1/topics/$P.windows", `"revision":1,"n":5}`)
		if s := n.awaitRead(7); s.Counted != 5 || s.SetAside["future"] != 1 || s.SetAside["late"] != 1 {
			t.Fatalf("%+v", s)
		}
		n.awaitText("/admin/pipelines/$P", `{"up_to_seconds":900,"events":1}`)
		n.awaitText("/v1/topics/$P.rejects", `"reason":"future"`, `"reason":"late"`, `"offset":0`)
		n.awaitText("/metrics", n.expand(`troupe_pipeline_records_total{outcome="counted",pipeline="$P"} 5`))
	})
}

func TestADayOfHistoryHasNothingLate(t *testing.T) {
	bothLogs(t, func(t *testing.T, flags ...string) {
		n := runNode(t, counting("size: 1h"), flags...)
		start := time.Now().Add(-48 * time.Hour).Truncate(time.Hour)
		for hour := range time.Duration(24) {
			var events []string
			for second := range time.Duration(900) {
				events = append(events, event(start.Add(hour*time.Hour+4*second*time.Second)))
			}
			n.send(events...)
		}
		if s := n.awaitRead(24 * 900); s.Counted != s.Read {
			t.Fatalf("%+v", s)
		}
		waitUntil(t, func() error { return count(n.get("/v1/topics/$P.windows"), `"n":900}`, 24) })
	})
}

func TestTheAdminPageNamesLargeStateAndWhatHoldsTimeBack(t *testing.T) {
	t.Parallel()
	n := runNode(t, counting("size: 1m, idle: 1h, keep: 1h", "key: k"), "--state-memory", "1MiB")
	const minutes, keys = 10, 5000
	start := time.Now().Add(-time.Hour).Truncate(time.Minute)
	for minute := range time.Duration(minutes) {
		var events []string
		for key := range keys {
			events = append(events, event(start.Add(minute*time.Minute), fmt.Sprintf(`"k":"%d-%d"`, minute, key)))
		}
		n.send(events...)
	}
	waitUntil(t, func() error {
		if s := n.summary(); s.Counted != minutes*keys || s.State.Spilled == 0 || s.HeldBy == nil || s.HeldBy.Topic != n.name+".in" {
			return fmt.Errorf("%+v", s)
		}
		return nil
	})
}

func count(text, part string, want int) error {
	if got := strings.Count(text, part); got != want {
		return fmt.Errorf("%q is %d times, not %d, in:\n%.3000s", part, got, want, text)
	}
	return nil
}

func TestAnotherProducersTopic(t *testing.T) {
	t.Parallel()
	n := newNode(t, counting("size: 1h, idle: 500ms"), "--kafka", kafka(t))
	topic, old := n.expand("$P.in"), time.Now().Add(-5*time.Hour)
	kcat(t, strings.Join([]string{"k|" + event(old), "k|", "k|{", `k|{"x":1}`, "k|" + event(old)}, "\n")+"\n", "-t", topic, "-K|", "-p", "0")
	for partition, compression := range []string{"gzip", "snappy", "lz4", "zstd"} {
		kcat(t, strings.Repeat(event(old.Add(time.Hour))+"\n", 100), "-t", topic, "-z", compression, "-p", fmt.Sprint(partition+1))
	}
	kcat(t, event(old.Add(2*time.Hour))+"\n", "-t", topic, "-p", "5", "-X", "transactional.id="+topic)
	for range 2 {
		n.run()
		if s := n.awaitRead(406); s.Counted != 403 || s.SetAside["malformed"] != 3 {
			t.Fatalf("%+v", s)
		}
		n.awaitText("/v1/topics/$P.windows", `"n":2}`, `"n":400}`, `"n":1}`)
		must(t, count(n.get("/v1/topics/$P.rejects"), `"reason":"malformed"`, 3))
		must(t, contains(n.get("/metrics"), "troupe_actor_restarts_total 0"))
		n.Kill()
	}
}

func TestAChangedDefinitionNeverMeetsOldState(t *testing.T) {
	bothLogs(t, func(t *testing.T, flags ...string) {
		const window = "size: 1m, idle: 300ms"
		n := runNode(t, counting(window), flags...)
		old := time.Now().Add(-time.Hour)
		n.send(event(old, `"x":1`), event(old, `"x":2`), event(old, `"x":3`))
		n.awaitText("/v1/topics/$P.windows", `"n":3}`)
		n.Stop(syscall.SIGTERM)

		n.configure(counting(window, "where: x > 1"))
		if n.Run() == nil {
			t.Fatal("it started")
		}
		must(t, contains(n.Output(), n.expand("set `to:` to a new topic"), n.expand("troupe reset $P")))
		if output, err := n.cli("reset $P --data data", flags...); err != nil {
			t.Fatal(output)
		}
		must(t, n.Run())
		n.awaitText("/v1/topics/$P.windows", `"revision":0,"n":2}`)
		must(t, count(n.get("/v1/topics/$P.windows"), "\n", 1))
		n.Stop(syscall.SIGTERM)

		n.configure(counting(window, "where: x > 2", "to: $P.second"))
		must(t, n.Run())
		n.awaitText("/v1/topics/$P.second", `"revision":0,"n":1}`)
		n.awaitText("/v1/topics/$P.windows", `"n":2}`)
		n.Stop(syscall.SIGTERM)

		n.configure(counting(window))
		if n.Run() == nil {
			t.Fatal("it started")
		}
		must(t, contains(n.Output(), n.expand("troupe reset $P --results $P.windows")))
		n.refuses("reset $P --results $P.in --data data "+strings.Join(flags, " "), "does not hold")
		n.succeeds("reset $P --results $P.windows --data data " + strings.Join(flags, " "))
		must(t, n.Run())
		n.awaitText("/v1/topics/$P.windows", `"revision":0,"n":3}`)
		n.awaitText("/v1/topics/$P.second", `"n":1}`)
	})
}

func TestARebuildSkipsWindowsThatAreOnlyPartlyRetained(t *testing.T) {
	t.Parallel()
	const topics = "topics: {$P.in: {partitions: 1, retention_size: 2KB}}\n"
	n := runNode(t, topics)
	start := time.Now().Add(-48 * time.Hour).Truncate(time.Hour)
	for i := range time.Duration(150) {
		n.send(event(start.Add(i * 6 * time.Minute)))
	}
	waitUntil(t, func() error { return count(n.get("/v1/topics/$P.in"), event(start), 0) })
	n.Stop(syscall.SIGTERM)
	n.configure(strings.Replace(topics, "2KB", "1GB", 1) + counting("size: 1h, idle: 300ms"))
	must(t, n.Run())
	n.awaitText("/v1/topics/$P.windows", start.Add(15*time.Hour).UTC().Format(`"window_end":"2006-01-02T15:04:05Z"`))
	rows := n.get("/v1/topics/$P.windows")
	must(t, count(rows, `"n":10}`, strings.Count(rows, "\n")))
	must(t, contains(n.request(http.MethodGet, "/admin/pipelines/$P", ""), "whole_from"))
}

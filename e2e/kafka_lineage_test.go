package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"troupe/internal/testutil"
)

// This file tests the consumers of a topic whose records are deleted, or whose offsets are reused.

// formatEvents returns JSON Lines with the ids [first, first+eventCount).
func formatEvents(first, eventCount int) string {
	var lines strings.Builder
	for id := first; id < first+eventCount; id++ {
		fmt.Fprintln(&lines, event(time.Now(), fmt.Sprintf(`"id":%d,"k":%d`, id, id%7)))
	}
	return lines.String()
}

func recreateTopic(t *testing.T, topic string, partitionCount int32) {
	client := admin(t, kafka(t))
	_, err := client.DeleteTopic(t.Context(), topic)
	must(t, err)
	var created kadm.CreateTopicResponse
	waitUntil(t, func() error {
		created, err = client.CreateTopic(t.Context(), partitionCount, 1, nil, topic)
		return err
	})
	// The controller answers first. Until the broker has followed, a producer would write to the old topic.
	waitUntil(t, func() error {
		topics, err := client.ListTopics(t.Context())
		if err == nil && topics[topic].ID != created.ID {
			return fmt.Errorf("the broker has the topic id %s, expected %s", topics[topic].ID, created.ID)
		}
		return err
	})
}

func deleteRecordsBelow(t *testing.T, topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	responses, err := admin(t, kafka(t)).DeleteRecords(t.Context(), offsets)
	must(t, errors.Join(err, responses.Error()))
}

func checkRowCount(db *testutil.Database, table string, expected int) error {
	var actual int
	err := db.QueryRow("select count(*) from " + table).Scan(&actual)
	if err == nil && actual != expected {
		return fmt.Errorf("%s has %d rows, expected %d", table, actual, expected)
	}
	return err
}

func (n *node) awaitRowCount(db *testutil.Database, table string, expected int) {
	n.t.Helper()
	waitUntil(n.t, func() error { return checkRowCount(db, n.expand(table), expected) })
}

func (n *node) awaitOutput(parts ...string) {
	n.t.Helper()
	waitUntil(n.t, func() error { return contains(n.Output(), parts...) })
}

func TestKafkaConsumersAfterRecordsAreDeleted(t *testing.T) {
	t.Parallel()
	db := startDatabase(t, "postgres")
	sinkConfig := "topics: {$P.in: {partitions: 1}}\nsinks: {$P: {database: '" + db.URL + "', archive: $P.in}}\n"
	stagesConfig := counting("size: 1h", "key: k") + "alarms: {$P: {from: $P.in, key: k, when: id < 0}}\n"

	// A frozen node stands for one that is busy: its next fetch follows the recreation, on the same connection.
	for name, signal := range map[string]syscall.Signal{"frozen": syscall.SIGSTOP, "killed": syscall.SIGKILL} {
		t.Run("topic recreated while the node is "+name, func(t *testing.T) {
			n := runNode(t, sinkConfig+stagesConfig, "--kafka", kafka(t))
			n.send(formatEvents(0, 100))
			n.awaitRead(100)
			n.awaitRowCount(db, "$P", 100)
			n.Signal(signal)
			recreateTopic(t, n.expand("$P.in"), 1)
			kcat(t, formatEvents(100, 130), "-t", n.expand("$P.in"))
			if signal == syscall.SIGKILL {
				<-n.Exited()
				must(t, n.Run())
			}
			n.Signal(syscall.SIGCONT)
			n.awaitText("/admin/pipelines/$P", "deleted and created again", n.expand("troupe reset $P"), `"read":100,`)
			n.awaitText("/admin/pipelines/alarm.$P", "deleted and created again", n.expand("troupe reset alarm.$P"))
			n.awaitRowCount(db, "$P", 230)
			waitUntil(t, func() error { return contains(n.send(formatEvents(230, 1)), "200 ") })
			n.awaitRowCount(db, "$P", 231)

			n.Stop(syscall.SIGTERM)
			n.succeeds("reset $P --kafka " + kafka(t))
			must(t, n.Run())
			n.awaitRead(131)
			n.awaitText("/admin/pipelines/alarm.$P", "deleted and created again") // which was not reset
		})
	}

	t.Run("topic recreated with another partition count", func(t *testing.T) {
		n := runNode(t, strings.Replace(sinkConfig, "topics: {$P.in: {partitions: 1}}", "", 1), "--kafka", kafka(t))
		awaitConsumerCount := func(expected int) {
			waitUntil(t, func() error { return count(n.get("/admin/actors?path=/node/sinks"), `"consumer"`, expected) })
		}
		awaitConsumerCount(6)
		rowCount := 0
		for _, partitionCount := range []int32{2, 3} {
			recreateTopic(t, n.expand("$P.in"), partitionCount)
			for partition := range partitionCount {
				kcat(t, formatEvents(rowCount, 5), "-t", n.expand("$P.in"), "-p", fmt.Sprint(partition))
				rowCount += 5
			}
			n.awaitRowCount(db, "$P", rowCount)
			awaitConsumerCount(int(partitionCount))
		}
	})

	t.Run("feeds report the gap", func(t *testing.T) {
		n := runNode(t, "topics: {$P.in: {partitions: 1}}", "--kafka", kafka(t))
		n.send(formatEvents(0, 3))
		socket := n.dial()
		socket.say(n.expand(`{"v":1,"type":"subscribe","channel":"topic:$P.in"}`), `"payload":[]`)
		stream := n.follow("$P.in")
		stream.awaitLine(`"id":2,`)
		n.Signal(syscall.SIGSTOP)
		recreateTopic(t, n.expand("$P.in"), 1)
		kcat(t, formatEvents(3, 5), "-t", n.expand("$P.in"))
		n.Signal(syscall.SIGCONT)
		if stream.Scan() || stream.Err() == nil {
			t.Fatalf("the stream continues with %q, expected a broken connection", stream.Text())
		}
		socket.say("", "interrupted")
	})

	t.Run("a sink stops at unread records that are deleted", func(t *testing.T) {
		n := runNode(t, sinkConfig, "--kafka", kafka(t))
		n.send(formatEvents(0, 10))
		n.awaitRowCount(db, "$P", 10)
		n.Stop(syscall.SIGTERM)
		kcat(t, formatEvents(10, 10), "-t", n.expand("$P.in"))
		deleteRecordsBelow(t, n.expand("$P.in"), 15)
		expireOffsets(t, n.expand("troupe.sink.$P."))
		must(t, n.Run())
		n.awaitOutput("records below offset 15 were deleted before they were read", n.expand("troupe reset sink.$P"))
		n.awaitText("/metrics", "troupe_failed_duties 1")
		must(t, checkRowCount(db, n.name, 10))

		n.Stop(syscall.SIGTERM)
		n.succeeds("reset sink.$P --kafka " + kafka(t))
		must(t, n.Run())
		n.awaitRowCount(db, "$P", 15)
	})

	t.Run("a sink goes on after a reset deletes its unread results", func(t *testing.T) {
		config := "topics: {$P.in: {partitions: 1}}\n" + counting("size: 1m, idle: 50ms")
		sink := "sinks: {$P: {database: '" + db.URL + "', pipeline: $P}}\n"
		n := runNode(t, config+sink)
		n.send(event(time.Now().Add(-2 * time.Hour)))
		n.awaitRowCount(db, "$P", 1)
		n.configure(config)
		n.succeeds("reload")
		n.send(event(time.Now().Add(-time.Hour)))
		waitUntil(t, func() error { return count(n.get("/v1/topics/$P.windows"), "\n", 2) })
		n.Stop(syscall.SIGTERM)
		n.succeeds("reset $P --data data")
		n.configure(config + sink)
		must(t, n.Run())
		n.awaitRowCount(db, "$P", 2)
	})
}

// expireOffsets deletes the groups with a prefix, as a broker does after they have been empty for a week.
func expireOffsets(t *testing.T, prefix string) {
	client := admin(t, kafka(t))
	groups, err := client.ListGroups(t.Context())
	must(t, err)
	for name := range groups {
		if strings.HasPrefix(name, prefix) {
			_, err = client.DeleteGroup(t.Context(), name)
			must(t, err)
		}
	}
}

// topicStream is the response to a request with follow=true.
type topicStream struct {
	*bufio.Scanner
	t *testing.T
}

func (n *node) follow(topic string) topicStream {
	body, err := n.Do(n.t.Context(), http.MethodGet, n.expand("/v1/topics/"+topic+"?follow=true"), nil)
	must(n.t, err)
	timeout := time.AfterFunc(testTimeout, func() { _ = body.Close() })
	n.t.Cleanup(func() { timeout.Reset(0) })
	return topicStream{bufio.NewScanner(body), n.t}
}

func (s topicStream) awaitLine(part string) {
	s.t.Helper()
	for s.Scan() {
		if strings.Contains(s.Text(), part) {
			return
		}
	}
	s.t.Fatalf("the stream has ended before %s: %v", part, s.Err())
}

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const stateRowCount = 3_000_000

func (n *node) sendRows(makeEvent func(index int) string) {
	events := make([]string, 10_000)
	for first := 0; first < stateRowCount; first += len(events) {
		for i := range events {
			events[i] = makeEvent(first + i)
		}
		must(n.t, contains(n.send(events...), "200"))
	}
}

// awaitSlowly is waitUntil for work that takes minutes.
func awaitSlowly(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(5 * time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(250 * time.Millisecond)
	}
}

func TestLargeStateTakesBoundedMemory(t *testing.T) {
	if !*long {
		t.Skip("it needs -long")
	}
	hour := time.Now().Truncate(time.Hour)
	upsert := func(key string) string {
		return "pipelines:\n  $P: {from: $P.in, time: ts, upsert: id, key: " + key + ", window: {size: 1d}, aggregate: {n: count(), total: sum(x), high: max(x)}}"
	}
	makeRow := func(i int) string {
		return event(hour.Add(-time.Duration(48+i%200)*time.Hour), fmt.Sprintf(`"id":"order-%d","region":"r%d","x":%d.5`, i, i%8, i))
	}
	makeKey := func(at time.Time) func(int) string {
		return func(i int) string { return event(at, fmt.Sprintf(`"k":"customer-%d"`, i)) }
	}
	for _, test := range []struct {
		name, config     string
		limitMiB, peakMB int
		makeEvent        func(int) string
		writtenRows      int64 // at least
	}{
		{"upsert", upsert("region"), 64, 250, makeRow, 72},
		{"upsert with a key for each row", upsert("id"), 64, 250, makeRow, stateRowCount},
		{"sliding", counting("size: 4h, every: 1h", "key: k"), 32, 200, makeKey(hour.Add(-5 * time.Hour)), 4 * stateRowCount},
		{"30 days", counting("size: 30d", "key: k"), 32, 200, makeKey(hour), 0},
	} {
		for logName, flags := range map[string][]string{"embedded": nil, "kafka": {"--kafka", kafka(t)}} {
			t.Run(test.name+"/"+logName, func(t *testing.T) {
				n := runNode(t, test.config, append(flags, "--state-memory", fmt.Sprint(test.limitMiB, "MiB"))...)
				measure := func(phase string, read int, work func()) {
					began := time.Now()
					work()
					awaitSlowly(t, func() error {
						s := n.summary()
						if s.Counted != int64(read) || s.Lag > 0 || s.Written < test.writtenRows || s.WrittenTo == nil {
							return fmt.Errorf("%+v", s)
						}
						return nil
					})
					_, peak := n.Memory()
					usage := n.summary().State
					t.Logf("%s: %.0f MB at the peak, %v, %v of CPU; reported %+v", phase, peak, time.Since(began).Round(time.Second/10), n.CPU(), usage)
					if peak > float64(test.peakMB) || usage.Bytes > test.limitMiB<<20 {
						t.Errorf("%s: the limit is %d MB", phase, test.peakMB)
					}
				}
				measure("loading", stateRowCount, func() { n.sendRows(test.makeEvent) })
				n.Kill()
				measure("restoring", stateRowCount+1, func() {
					must(t, n.Run())
					waitUntil(t, func() error { return contains(n.send(test.makeEvent(7)), "200") })
				})
			})
		}
	}
}

func TestReplayOfAGigabyteTakesBoundedMemory(t *testing.T) {
	if !*long {
		t.Skip("it needs -long")
	}
	const fileBytes, peakMB = 1 << 30, 200
	directory := t.TempDir()
	config := "pipelines:\n  p: {from: in, time: ts, upsert: id, key: region, window: {size: 1d}, aggregate: {n: count(), total: sum(x), high: max(x)}}"
	must(t, os.WriteFile(filepath.Join(directory, "config.yaml"), []byte(config), 0o600))
	file, err := os.Create(filepath.Join(directory, "rows.jsonl"))
	must(t, err)
	writer, idCount := bufio.NewWriter(file), 0
	for line, written := 0, 0; written < fileBytes; line++ {
		id := idCount
		if line%4 == 3 { // an update of an old row
			id = line * 7919 % idCount
		} else {
			idCount++
		}
		length, _ := fmt.Fprintf(writer, `{"id":"order-%d","ts":%d,"region":"r%d","x":%d.5,"note":"%060d"}`+"\n", id, 1_790_000_000, line%8, line, 0)
		written += length
	}
	must(t, writer.Flush())
	must(t, file.Close())
	replay := exec.Command(binary, "replay", "--config", "config.yaml", "--state-memory", "32MiB", "rows.jsonl")
	replay.Dir = directory
	began := time.Now()
	output, err := replay.Output()
	must(t, err)
	counted := 0
	for row := range strings.Lines(string(output)) {
		var fields struct{ N int }
		must(t, json.Unmarshal([]byte(row), &fields))
		counted += fields.N
	}
	peak := replay.ProcessState.SysUsage().(*syscall.Rusage).Maxrss * 1024 / 1e6
	t.Logf("%d rows, %d MB at the peak, %v", idCount, peak, time.Since(began))
	if counted != idCount || peak > peakMB {
		t.Errorf("%d rows are counted", counted)
	}
}

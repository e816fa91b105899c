package e2e

import (
	"fmt"
	"testing"
	"time"
)

func TestVerifyTakesBoundedMemory(t *testing.T) {
	if !*long {
		t.Skip("it needs -long")
	}
	const minutes, keys, maxGrowthMB = 300, 10_000, 150
	n := runNode(t, counting("size: 1m, idle: 300ms, keep: 1m", "key: k"))
	start := time.Now().Add(-24 * time.Hour).Truncate(time.Minute)
	events := make([]string, keys)
	for minute := range time.Duration(minutes) {
		for key := range events {
			events[key] = event(start.Add(minute*time.Minute), fmt.Sprint(`"k":`, key))
		}
		must(t, contains(n.send(events...), "200"))
	}
	n.awaitText("/admin/pipelines/$P", fmt.Sprintf(`"written":%d`, minutes*keys))
	n.Kill() // so that the peak is the verification's
	must(t, n.Run())
	n.awaitRead(minutes * keys)
	waitUntil(t, func() error {
		if s := n.summary(); s.WrittenTo == nil || time.Since(*s.WrittenTo) > time.Hour {
			return fmt.Errorf("%+v", s)
		}
		return nil
	})
	before, _ := n.Memory()
	began := n.CPU()
	n.succeeds("verify $P", fmt.Sprintf("%d rows compared", minutes*keys), "%")
	_, peak := n.Memory()
	t.Logf("%.0f MB before, %.0f MB at the peak, %v of CPU", before, peak, n.CPU()-began)
	if peak-before > maxGrowthMB {
		t.Errorf("the node grew from %.0f MB to %.0f MB", before, peak)
	}
}

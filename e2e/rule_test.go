package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"troupe/engine/alarm"
)

// awaitAlarms waits until the rule $P has written just these, each as its key and state.
func (n *node) awaitAlarms(want ...string) {
	n.t.Helper()
	waitUntil(n.t, func() error {
		var got []string
		for _, line := range n.topic("alarms") {
			var a alarm.Record
			if must(n.t, json.Unmarshal([]byte(line), &a)); a.Alarm == n.name {
				got = append(got, fmt.Sprintf("%s %s", a.Key, a.State))
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("the alarms are %q, and not %q", got, want)
		}
		return nil
	})
}

func TestARuleThatIsRedefinedOrResetClearsItsAlarmsOnce(t *testing.T) {
	bothLogs(t, func(t *testing.T, flags ...string) {
		rule := func(key string) string {
			return "topics: {$P.in: {partitions: 1}}\nalarms: {$P: {from: $P.in, key: " + key + ", when: heat > 100}}"
		}
		n := runNode(t, rule("pump"), flags...)
		n.send(`{"pump":1,"heat":120}`, `{"pump":2,"heat":120}`, `{"pump":2,"heat":20}`)
		n.awaitAlarms("1 raised", "2 cleared", "2 raised")

		n.configure(rule("site"))
		n.succeeds("reload")
		n.awaitAlarms("1 cleared", "1 raised", "2 cleared", "2 raised")
		n.Kill()
		must(t, n.Run())
		n.send(`{"site":3,"heat":120}`)
		n.awaitAlarms("1 cleared", "1 raised", "2 cleared", "2 raised", "3 raised")

		n.Stop(syscall.SIGTERM)
		if output, err := n.cli("reset alarm.$P --data data", flags...); err != nil {
			t.Fatal(output)
		}
		must(t, n.Run())
		n.send(`{"site":4,"heat":120}`)
		n.awaitAlarms("1 cleared", "1 raised", "2 cleared", "2 raised", "3 cleared", "3 raised", "4 raised")
	})
}

func TestTheViewOfDevicesIsComputedAgainAfterAReset(t *testing.T) {
	t.Parallel()
	p := newDeployment(t)
	p.run()
	p.fill()
	p.Stop(syscall.SIGTERM)
	p.refuses("reset hot --data data", "alarm.NAME")
	p.succeeds("reset devices --data data")
	must(t, p.Run())
	p.awaitText("/v1/views/devices", `"lat":34`)
}

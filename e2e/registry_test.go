package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"syscall"
	"testing"

	"troupe/codecs/debezium"
	"troupe/codecs/stored"
	"troupe/storage/log"
)

func (n *node) awaitDevices(expected ...string) {
	n.t.Helper()
	waitUntil(n.t, func() error {
		var list struct{ Devices []struct{ Device string } }
		err := n.Get(n.t.Context(), "/admin/devices", &list)
		if err != nil {
			return err
		}
		var ids []string
		for _, d := range list.Devices {
			ids = append(ids, d.Device)
		}
		return compareRows(ids, expected)
	})
}

func TestTheRegistryFeedRemovesADeviceByItsRowsKey(t *testing.T) {
	t.Parallel()
	config := "topics: {$P.in: {partitions: 1}}\ndevices: {jt808: {listen: '${JT808}'}, registry: {topic: $P.in}}"
	f := runFleet(newNode(t, config))
	// A row that was applied before row ids were stored has its key among the attributes.
	f.ok("PUT", "/admin/devices/130", `{"attributes":{"id":30}}`)
	produce := func(records ...[2]string) {
		f.Stop(syscall.SIGTERM)
		f.editLog(func(ctx context.Context, l log.Log) {
			write := log.Write{Topic: f.name + ".in"}
			for _, record := range records {
				write.Entries = append(write.Entries, stored.Entry{Key: []byte(record[0]), Value: []byte(record[1])})
			}
			must(t, l.Append(ctx, write))
		})
		must(t, f.Run())
	}
	newKey := func(id int) string {
		return fmt.Sprintf(`{"schema":{"type":"struct","fields":[{"field":"id","type":"int32"}]},"payload":{"id":%d}}`, id)
	}
	newRow := func(id int, phone string) [2]string {
		return [2]string{newKey(id), fmt.Sprintf(`{"op":"c","before":null,"after":{"id":%d,"phone":%q}}`, id, phone)}
	}
	newDelete := func(id int) [2]string {
		return [2]string{newKey(id), fmt.Sprintf(`{"op":"d","before":{"id":%d,"phone":""},"after":null}`, id)}
	}
	const decimalPhone = `{"schema":{"type":"struct","fields":[{"field":"after","type":"struct","fields":[` +
		`{"field":"phone","type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"0"}}]}]},` +
		`"payload":{"op":"c","after":{"id":6,"phone":"B88=","note":"long"}}}`
	produce(newRow(1, "131"), newRow(2, "132"), newRow(3, "133"), newRow(4, "134"), [2]string{"", newRow(5, "135")[1]},
		[2]string{newKey(6), decimalPhone})
	f.awaitDevices("130", "131", "132", "133", "134", "135", "1999")

	toasted, err := json.Marshal(map[string]any{"id": 6, "phone": "1999", "note": debezium.Placeholder, "site": "north"})
	must(t, err)
	produce(
		newDelete(1), [2]string{newKey(1), ""},
		[2]string{newKey(2), ""},
		newRow(3, "143"),                // its device is replaced
		newRow(14, "134"), newDelete(4), // its key changes, and the two events swap between partitions
		[2]string{"", newDelete(5)[1]},
		newDelete(30),
		[2]string{newKey(6), `{"op":"u","after":` + string(toasted) + `}`},
	)
	f.awaitDevices("134", "143", "1999")
	f.awaitText("/admin/devices/1999", `"attributes":{"id":6,"note":"long","site":"north"}`)
}

func TestRegistrationIsOpenForALimitedTimeAndShowsWhoTookIt(t *testing.T) {
	t.Parallel()
	const path = "/admin/devices/13800000001"
	f := runFleet(newNode(t, "devices: {jt808: {listen: '${JT808}'}}"))
	importDevice := func() { f.ok("POST", "/admin/devices", "phone\n13800000001\n") }
	importDevice()
	f.ok("GET", path, "", `"registration":"open"`, `"registration_closes":"`)
	restart := func(registrationWindow string) {
		f.Stop(syscall.SIGTERM)
		f.editLog(func(ctx context.Context, l log.Log) { // an entry that was stored with no start for its window
			device := &stored.Device{Version: stored.Version, Protocol: "jt808"}
			entry := stored.Entry{Key: []byte("139"), Value: stored.Append(nil, device)}
			must(t, l.Append(ctx, log.Write{Topic: "troupe.registry", Entries: []stored.Entry{entry}}))
		})
		f.configure("devices: {jt808: {listen: '${JT808}', registration_window: " + registrationWindow + "}}")
		must(t, f.Run())
	}

	restart("1ms")
	importDevice()
	result, code := f.register()
	if result == 0 || code != "" {
		t.Fatalf("after the window, a registration got the result %d and the code %q", result, code)
	}
	f.ok("GET", path, "", `"registration":"closed"`)
	f.awaitText("/admin/devices/139", `"registration":"closed"`)

	restart("1h")
	f.ok("GET", "/admin/devices/139", "", `"registration":"open"`)
	before := f.get(path)
	f.ok("PUT", path, "{}", `"registration":"open"`)
	if f.get(path) == before {
		t.Fatalf("a PUT has not started the window again: %s", before)
	}
	_, code = f.register()
	f.login("13800000001", code)
	f.ok("GET", path, "", `"registration":"closed"`, `"registered":{"time":"`, `"address":"127.0.0.1:`, `"plate":"PLATE-1"`)
}

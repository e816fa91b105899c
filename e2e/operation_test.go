package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestReloadKeepsClientsAndTheLastGoodFile(t *testing.T) {
	t.Parallel()
	const more = "  extra: {from: $P.in, time: ts, window: {size: 1d}, aggregate: {heat: max(heat)}}\n" +
		"alarms:\n  hot: {from: $P.in, key: k, when: heat > 100}\n"
	first := "topics: {$P.in: {partitions: 1}}\n" + strings.TrimRight(counting("size: 1m, idle: 50ms"), " \n") + "\n"
	n, past := runNode(t, first), time.Now().Add(-time.Hour)
	k := n.dial()
	k.say(`{"v":1,"type":"subscribe","channel":"topic:$P.in"}`, `"payload":[]`)
	k.say(`{"v":1,"type":"subscribe","channel":"$P"}`, `"snapshot"`)
	stillServes := func(mark string) {
		t.Helper()
		n.send(event(past, `"k":"`+mark+`"`, `"heat":120`))
		k.say("", mark)
	}
	stillServes("before")
	n.awaitText("/v1/topics/$P.windows", `"n":1`)
	n.succeeds("reload", "nothing")

	n.configure(first + more)
	n.succeeds("reload", ": alarms.hot, pipelines.extra.")
	n.awaitText("/admin/pipelines/extra", `"read":1,`)
	stillServes("added")
	k.say(`{"v":1,"type":"subscribe","channel":"alarms"}`, `"alarm":"hot"`, "added")

	n.configure(first + strings.Replace(more, "window:", "widow:", 1))
	n.refuses("reload", "unchanged", `did you mean "window"`)
	n.Signal(syscall.SIGHUP)
	n.awaitText("/admin/audit?limit=1", `"who":"SIGHUP"`, `"outcome":"bad_request"`)
	n.configure(strings.Replace(first, "1m", "2m", 1))
	n.refuses("reload", "unchanged", "has changed")
	n.configure(first + "ocr: {}\n")
	n.refuses("reload", "needs a restart")
	n.configure("")
	n.refuses("reload", "empty")
	stillServes("refused")
	n.awaitText("/admin/pipelines/extra", `"read":3,`)

	n.configure(first)
	n.Signal(syscall.SIGHUP)
	k.say("", `"not_found"`)
	must(t, contains(n.get("/admin/pipelines/extra"), "404 "))
	stillServes("meanwhile")

	n.configure(first + more)
	n.succeeds("reload", "pipelines.extra")
	n.awaitText("/admin/pipelines/extra", `"read":4,`)
	n.awaitText("/v1/topics/alarms", "meanwhile")
	must(t, count(n.get("/v1/topics/alarms"), `"key":"added"`, 1))
	n.awaitText("/v1/topics/$P.windows", `"n":4`)
	n.send(event(time.Now().Add(30 * time.Second)))
	k.say("", `"update"`, `{"n":1}`)
}

func TestAuditAndProfilesAreForAdmins(t *testing.T) {
	t.Parallel()
	n := newNode(t, "devices: {jt808: {listen: '127.0.0.1:0'}}")
	n.Env = []string{"TROUPE_SECRET=" + strings.Repeat("s", 32)}
	n.run()
	as := func(flags string) []string {
		token, err := n.cli("token " + flags)
		must(t, err)
		return []string{"Authorization", "Bearer " + strings.TrimSpace(token)}
	}
	admin, reader := as("--admin --sub operator"), as("--subscribe * --publish *")
	n.request(http.MethodPut, "/admin/devices/13800000001", `{"protocol":"jt808","auth_code":"hidden"}`, admin...)
	n.request(http.MethodPut, "/admin/limits", `{"wait_ms":"soon"}`, admin...)
	audit := n.request(http.MethodGet, "/admin/audit", "", admin...)
	newest, older, _ := strings.Cut(audit, "},{")
	must(t, contains(newest, `"who":"operator"`, `"address":"127.0.0.1"`, "PUT /admin/limits", "soon", `"outcome":"bad_request"`))
	must(t, contains(older, "PUT /admin/devices/13800000001", `"outcome":"ok"`))
	must(t, count(audit, "hidden", 0))

	must(t, contains(n.request(http.MethodGet, "/admin/pprof/goroutine?debug=1", "", admin...), "200 goroutine profile"))
	must(t, contains(n.request(http.MethodGet, "/admin/pprof/heap", "", reader...), "403 "))
	must(t, contains(n.request(http.MethodGet, "/admin/audit", "", reader...), "403 "))
	must(t, contains(n.request(http.MethodPost, "/v1/topics/troupe.audit", "{}", reader...), "reserved"))
}

func TestBackupRestoreAndMigrate(t *testing.T) {
	t.Parallel()
	original, file := newDeployment(t), filepath.Join(t.TempDir(), "backup.tar.gz")
	original.run()
	original.fill()
	original.succeeds("backup "+file, "Saved")
	original.publish("orders", 4, `"id":4,"region":"later","price":1`)
	original.refuses("migrate --config config.yaml --data data --kafka "+original.devices, "another node is using")
	original.Kill()
	original.refuses("backup " + file) // and leaves the good one

	restored := newDeployment(t)
	whole, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(restored.Dir, "cut"), whole[:len(whole)-4], 0o600))
	restored.refuses("restore cut --data data", "cut off")
	restored.succeeds("restore " + file + " --data data")
	restored.refuses("restore "+file+" --data data", "exists")
	restored.run()
	restored.goOn()
	must(t, count(restored.get("/v1/topics/orders"), "later", 0))
	restored.Kill()

	address := ownBroker(t)
	moved, migrate := newDeployment(t, "--kafka", address), "migrate --config config.yaml --data old --kafka "+address
	moved.succeeds("restore " + file + " --data old")
	moved.succeeds(migrate, "orders: 2 records", "sales.windows.old: ")
	moved.refuses(migrate, "doubled")
	moved.run()
	moved.goOn()
	must(t, contains(moved.get("/v1/topics/sales.windows.old"), `"total":3.75`))
	must(t, contains(moved.get("/admin/audit"), "PUT /admin/limits"))
	moved.refuses("backup "+file, "Kafka")
}

func TestCompletionVersionAndSchema(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	n.succeeds("version", "stored format 1")
	n.succeeds("schema", `"pipelines"`)
	n.Env = []string{"SHELL=/bin/bash"}
	n.succeeds("completion", "complete -C ")
	for line, want := range map[string]string{"troupe res": "restore", "troupe run --kafka-s": "--kafka-sasl", "troupe check con": "config.yaml"} {
		n.Env = []string{"COMP_LINE=" + line}
		n.succeeds("", want)
	}
}

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/goccy/go-yaml"

	"troupe/internal/testutil"
)

func deployed(t *testing.T, name string) string {
	text, err := os.ReadFile("../deploy/" + name)
	must(t, err)
	return string(text)
}

// captured returns the first group of each match.
func captured(pattern, text string) (all []string) {
	for _, match := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	return all
}

const deploySecret = "0123456789abcdef0123456789abcdef"

// runDeployed runs the binary as a file in deploy would, but for the addresses and directories, which later settings replace.
func runDeployed(t *testing.T, args, env []string, flags ...string) *node {
	n := newNode(t, strings.NewReplacer("sales:", "$P:", "from: orders", "from: $P.in").Replace(deployed(t, "troupe.yaml")))
	n.Command = slices.Concat([]string{binary}, args, []string{"--listen", n.Address, "--config", "config.yaml", "--data", "data"}, flags)
	n.Env = env
	help, err := n.cli(args[0] + " --help")
	must(t, err)
	for _, setting := range env {
		if name, _, _ := strings.Cut(setting, "="); !slices.Contains(captured(`(TROUPE_\w+)`, help), name) {
			t.Errorf("the node does not read %s", name)
		}
	}
	n.run()
	return n
}

func TestServiceUnitRunsAndReloads(t *testing.T) {
	t.Parallel()
	unit := deployed(t, "debian/troupe.service")
	env := append(captured(`^Environment=(.*)`, unit), captured(`^#(TROUPE_.*)`, deployed(t, "debian/environment"))...)
	env = slices.DeleteFunc(env, func(setting string) bool { return strings.HasPrefix(setting, "TROUPE_KAFKA=") })
	n := runDeployed(t, strings.Fields(captured(`^ExecStart=/usr/bin/troupe (.*)`, unit)[0]), env)
	n.succeeds(strings.Replace(captured(`^ExecReload=/usr/bin/troupe (.*)`, unit)[0], "/etc/troupe/troupe", "config", 1), "is valid")
	if code := n.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("systemd would take exit code %d for a failure", code)
	}
}

func TestComposeNodeAndPodFormACluster(t *testing.T) {
	t.Parallel()
	var compose struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]any
		}
	}
	must(t, yaml.Unmarshal([]byte(deployed(t, "compose.yaml")), &compose))
	type probe struct {
		HTTPGet struct{ Path string } `json:"httpGet"`
	}
	var pods []struct {
		Args      []string
		Env       []struct{ Name, Value string }
		Startup   probe `json:"startupProbe"`
		Liveness  probe `json:"livenessProbe"`
		Readiness probe `json:"readinessProbe"`
	}
	containers, err := yaml.PathString("$.spec.template.spec.containers")
	must(t, err)
	must(t, containers.Read(strings.NewReader(deployed(t, "kubernetes.yaml")), &pods))

	image, seed := captured(`^ENV (TROUPE_.*)`, deployed(t, "Dockerfile")), testutil.FreeAddress()
	run := func(args, env []string, gossip string) *node {
		return runDeployed(t, args, slices.Concat(image, env, []string{"TROUPE_KAFKA=" + kafka(t), "TROUPE_SEEDS=" + seed}),
			"--cluster-listen", gossip, "--advertise", "127.0.0.1", "--transport-port", "0")
	}
	var env []string
	service := compose.Services["node1"]
	for _, name := range slices.Sorted(maps.Keys(service.Environment)) {
		env = append(env, name+"="+regexp.MustCompile(`\$\{.*\}`).ReplaceAllString(fmt.Sprint(service.Environment[name]), deploySecret))
	}
	first := run(service.Command, env, seed)
	env = nil
	for _, variable := range pods[0].Env { // a name or a secret, if it has no value of its own
		env = append(env, variable.Name+"="+cmp.Or(variable.Value, deploySecret))
	}
	pod := run(pods[0].Args, env, testutil.FreeAddress())
	for _, p := range []probe{pods[0].Startup, pods[0].Liveness, pods[0].Readiness} {
		pod.awaitText(p.HTTPGet.Path, `200 {"status"`)
	}
	token, err := first.cli("token --admin")
	must(t, err)
	waitUntil(t, func() error {
		return contains(pod.request(http.MethodGet, "/admin/cluster", "", "Authorization", "Bearer "+strings.TrimSpace(token)), `"name":"node1"`, `"name":"`+deploySecret)
	})
}

func TestDashboardAndAlertsUseRealMetrics(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	n.Command, n.Env = []string{binary, "demo", "--machines", "1", "--listen", n.Address, "--data", "data"}, testutil.VideoEnv()
	n.run()
	must(t, contains(n.request(http.MethodPut, "/admin/limits", `{"publish":{"node":{"per_second":20}}}`), "200 ")) // for a refusal
	dashboard, rules := deployed(t, "grafana.json"), deployed(t, "alerts.yaml")
	must(t, json.Unmarshal([]byte(dashboard), new(any)))
	must(t, yaml.Unmarshal([]byte(rules), new(any)))
	used := captured(`\b((?:troupe|process)_\w+)`, dashboard+rules)
	if len(used) < 20 {
		t.Fatalf("only these are found: %q", used)
	}
	waitUntil(t, func() error {
		served := captured(`^(\w+)[{ ]`, n.get("/metrics"))
		if lacking := slices.DeleteFunc(slices.Clone(used), func(name string) bool { return slices.Contains(served, name) }); len(lacking) > 0 {
			return fmt.Errorf("the node has no %q", lacking)
		}
		return nil
	})
}

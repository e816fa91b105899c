package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"troupe/internal/testutil"
)

// isolated runs the test again in a network namespace of its own, and reports whether this is that run.
func isolated(t *testing.T) bool {
	if os.Getenv("TROUPE_TEST_ISOLATED") != "" {
		return true
	}
	t.Parallel()
	must(t, exec.Command(testutil.Root()+"/scripts/jars", testutil.Root()+"/scripts/kafka.pom.xml").Run()) // while there is a network
	again := exec.Command("unshare", "--map-root-user", "--net", "--mount", os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$",
		fmt.Sprint("-long=", *long), fmt.Sprint("-seed=", *seed), fmt.Sprint("-faults=", *faultCount))
	again.Env = append(os.Environ(), "TROUPE_TEST_ISOLATED=1", "TROUPE_TEST_BINARY="+binary, "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	output, err := again.CombinedOutput()
	if strings.HasPrefix(string(output), "unshare:") && os.Getenv("CI") == "" && !*long {
		t.Skipf("this machine does not let users make namespaces: %s", output)
	}
	if t.Logf("\n%s", output); err != nil {
		t.Fail()
	}
	return false
}

// testCluster is three nodes, each a host in a namespace of its own, and a broker, on a bridge.
type testCluster struct {
	t      *testing.T
	broker *testutil.Kafka
	nodes  []*node
	// minQuantity is the filter of the pipeline extra-sums, as it was last reloaded.
	minQuantity int
}

const (
	bridge      = "10.77.0.1"
	labTrackers = "127.0.0.1:8808" // on each host
)

func hostAddress(i int) string { return fmt.Sprint("10.77.0.", 10+i) }

func (l *testCluster) shell(format string, args ...any) {
	l.t.Helper()
	if output, err := exec.Command("sh", "-ec", fmt.Sprintf(format, args...)).CombinedOutput(); err != nil {
		l.t.Fatalf("%s: %v: %s", format, err, output)
	}
}

func newTestCluster(t *testing.T, config, program string) *testCluster {
	l := &testCluster{t: t, broker: testutil.NewKafka(t.TempDir(), testutil.QuickJVM, "KAFKA_LISTENERS=OTHER://"+bridge+":9092")}
	l.shell("mount -t tmpfs tmpfs /run; ip link set lo up; ip link add lab type bridge; ip address add %s/24 dev lab; ip link set lab up", bridge)
	must(t, l.broker.Run())
	t.Cleanup(l.broker.Kill)
	for i := range 3 {
		host := fmt.Sprint("n", i)
		l.shell(`ip netns add %[1]s; ip link add %[1]s master lab up type veth peer name eth0 netns %[1]s
			ip -n %[1]s address add %[2]s/24 dev eth0; ip -n %[1]s link set eth0 up; ip -n %[1]s link set lo up`, host, hostAddress(i))
		n := newNode(t, "", "--name", host, "--kafka", bridge+":9092", "--cluster-listen", hostAddress(i)+":7946", "--seeds", hostAddress(0)+":7946")
		n.name, n.Env = "lab", []string{"TROUPE_CLUSTER_SECRET=the secret of this test", "GORACE=atexit_sleep_ms=0", "JT808=" + labTrackers, "TELTONIKA=127.0.0.1:5027"}
		n.Command = append([]string{"ip", "netns", "exec", host, program}, n.Command[1:]...)
		n.Connect = dialIn(host) // clients are on the node's own host, so they stay connected through a cut
		n.configure(config)
		n.run()
		l.nodes = append(l.nodes, n)
	}
	return l
}

func dialIn(host string) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		namespace, err := os.Open("/run/netns/" + host)
		if err != nil {
			return nil, err
		}
		defer namespace.Close()
		done := make(chan struct{})
		go func() {
			defer close(done)
			runtime.LockOSThread() // for good: the thread ends with this goroutine
			if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
				conn, err = (&net.Dialer{}).DialContext(ctx, network, address)
			}
		}()
		<-done
		return conn, err
	}
}

// cut drops the packets between a node and some addresses, until heal is called.
func (l *testCluster) cut(i int, from string) (heal func()) {
	l.shell(`ip netns exec n%d nft 'add table ip cut
		add chain ip cut in { type filter hook input priority 0; }; add rule ip cut in iif eth0 ip saddr %[2]s drop
		add chain ip cut out { type filter hook output priority 0; }; add rule ip cut out oif eth0 ip daddr %[2]s drop'`, i, from)
	return func() { l.shell("ip netns exec n%d nft delete table ip cut", i) }
}

// What a node can be cut from.
const (
	everything = "10.77.0.0/24"
	otherNodes = "10.77.0.8/29"
)

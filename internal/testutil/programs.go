package testutil

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/client"
)

// Kafka is a broker run by scripts/kafka.
type Kafka struct {
	Process
	Address string
}

// QuickJVM trades a broker's top speed for a fast start.
const QuickJVM = "KAFKA_JAVA_OPTIONS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xshare:auto"

// NewKafka returns a broker that is not started yet.
func NewKafka(dir string, env ...string) *Kafka {
	k := &Kafka{Address: FreeAddress()}
	_, port, _ := net.SplitHostPort(k.Address)
	k.Command, k.Env = []string{filepath.Join(Root(), "scripts", "kafka"), port, dir}, env
	return k
}

// Run starts the broker and waits until it answers.
func (k *Kafka) Run() error {
	if err := k.Start(); err != nil {
		return err
	}
	probe, err := kgo.NewClient(kgo.SeedBrokers(k.Address))
	if err != nil {
		return err
	}
	defer probe.Close()
	return k.await(5*time.Minute, probe.Ping) // the first run fetches it
}

// Build compiles the troupe command into dir.
func Build(dir string, flags ...string) (string, error) {
	binary := filepath.Join(dir, "troupe")
	build := exec.Command("go", append(append([]string{"build", "-o", binary}, flags...), "./cmd/node")...)
	build.Dir = Root()
	if len(flags) == 0 { // as `make build` does
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return binary, nil
}

// Node is a troupe process.
type Node struct {
	Process
	*client.Client
	Address string
}

// NewNode returns a node that is not started yet. Its command is the binary, a subcommand and flags.
func NewNode(dir string, command ...string) *Node {
	n := &Node{Address: FreeAddress()}
	n.Command, n.Dir, n.Client = append(command, "--listen", n.Address), dir, client.New(n.Address)
	return n
}

// Run starts the node and waits until it is ready.
func (n *Node) Run() error {
	if err := n.Start(); err != nil {
		return err
	}
	return n.AwaitReady()
}

// AwaitReady waits for /readyz.
func (n *Node) AwaitReady() error {
	return n.await(time.Minute, func(ctx context.Context) error { return n.Get(ctx, "/readyz", &struct{}{}) })
}

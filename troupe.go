// Package troupe runs a node within a Go program, and lets the program add aggregates, actors, detectors and
// device protocols. See docs/go.md.
package troupe

import (
	"context"

	"troupe/config"
	"troupe/gateway"
	"troupe/internal/bridge"
	"troupe/node"
)

// Config is a checked configuration.
type Config struct{ parsed config.Config }

// LoadConfig reads and checks a file. Errors give the line and the likely fix.
func LoadConfig(path string, extensions ...Extension) (Config, error) {
	added, err := collectExtensions(extensions...)
	if err != nil {
		return Config{}, err
	}
	parsed, err := config.Load(path, added)
	return Config{parsed}, err
}

// ParseConfig is LoadConfig for text, which errors call by name.
func ParseConfig(name string, text []byte, extensions ...Extension) (Config, error) {
	added, err := collectExtensions(extensions...)
	if err != nil {
		return Config{}, err
	}
	parsed, err := config.Parse(name, text, added)
	return Config{parsed}, err
}

func init() {
	bridge.UnwrapConfig = func(c any) config.Config { return c.(Config).parsed }
	bridge.CompileExtension = func(extension any) (config.Extensions, error) { return collectExtensions(extension.(Extension)) }
}

// Node is one Troupe process.
type Node struct{ node *node.Node }

// New takes the node's addresses and opens its log. The caller must go on to Run, which releases them.
func New(c Config, options Options) (*Node, error) {
	n, err := node.New(c.parsed, options.toNodeOptions())
	if err != nil {
		return nil, err
	}
	return &Node{n}, nil
}

// Run serves until ctx ends, and then commits what it has and stops.
func (n *Node) Run(ctx context.Context) error { return n.node.Run(ctx) }

// AwaitReady returns once the node, which another goroutine must Run, can serve. If ctx ends first, it says what is missing.
func (n *Node) AwaitReady(ctx context.Context) error { return n.node.AwaitReady(ctx) }

// Publish returns once the events, which are JSON, JSON Lines or CSV, are stored.
func (n *Node) Publish(ctx context.Context, topic string, events []byte) (accepted int, err error) {
	return n.node.Publish(ctx, topic, events)
}

// Reload reads the file of LoadConfig again, and returns the names of what it has started or stopped.
// After an error, nothing has changed. It refuses a change that would replace a pipeline's stored results.
func (n *Node) Reload(ctx context.Context) (changed []string, err error) {
	result, err := n.node.Reload(ctx, gateway.ReloadOptions{})
	return result.Changed, err
}

// URL returns the node's address.
func (n *Node) URL() string { return n.node.URL() }

// DeviceAddress returns where a protocol's listener is, or "".
func (n *Node) DeviceAddress(protocol string) string { return n.node.DeviceAddress(protocol) }

// Migrate copies the embedded log in options.Data to options.Kafka, which must have none of its records yet.
// The node must be stopped. It tells progress of each topic.
func Migrate(ctx context.Context, c Config, options Options, progress func(topic string, records int)) error {
	return node.Migrate(ctx, c.parsed, options.toNodeOptions(), progress)
}

// Version returns the release that the program was built from.
func Version() string { return node.Version() }

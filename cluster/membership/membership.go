// Package membership finds a cluster's nodes by gossip and carries messages between them.
// It decides nothing: Kafka's consumer groups say who owns what, and any message here may be lost.
package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/memberlist"
	"google.golang.org/protobuf/proto"

	"troupe/codecs/peer"
)

// Config is how a node takes part in a cluster.
type Config struct {
	// Listen is the gossip address, and the only one that Seeds name.
	Listen string
	Seeds  []string
	// Advertise is the host by which others reach this node, if that is not Listen's.
	Advertise string
	// TransportPort is for messages between actors. Zero takes a free one.
	TransportPort int
	Secret        string

	Name, URL string
	Roles     []string
	Logger    *slog.Logger
}

// Member is a node of the cluster.
type Member struct {
	Name    string   `json:"name"`
	Address string   `json:"address"`
	URL     string   `json:"url"`
	Roles   []string `json:"roles"`
	Drained bool     `json:"drained,omitempty"`

	transport string
	leaving   bool
}

// Handler takes what other nodes send.
type Handler interface {
	// Deliver must not wait.
	Deliver(path string, message proto.Message)
	Answer(kind string, question []byte) ([]byte, error)
}

// Cluster is this node's end.
type Cluster struct {
	config    Config
	gossip    *memberlist.Memberlist
	transport *transport
	conflicts chan memberlist.Node
	// hasUnreached is true if the last Join could not reach some address.
	hasUnreached atomic.Bool

	mu       sync.Mutex
	profile  *peer.Profile
	members  map[string]Member
	failed   map[string]failure
	handler  Handler
	waiting  map[uint64]chan *peer.Answer
	asked    uint64
	answerer chan struct{}
}

type failure struct {
	address string
	at      time.Time
}

// Start listens for other nodes. It must come before any actor is spawned in the system.
func Start(config Config, system *actor.ActorSystem) (*Cluster, error) {
	listen, advertise, err := config.addresses()
	if err != nil {
		return nil, err
	}
	gossipKey, identity, err := credentials(config.Secret)
	if err != nil {
		return nil, err
	}
	m := &Cluster{
		config: config, conflicts: make(chan memberlist.Node, 16), members: map[string]Member{}, failed: map[string]failure{},
		waiting: map[uint64]chan *peer.Answer{}, answerer: make(chan struct{}, mostAnswers),
	}
	if m.transport, err = startTransport(system, netip.AddrPortFrom(listen.Addr(), uint16(config.TransportPort)), advertise, identity, m.receive); err != nil {
		return nil, err
	}
	m.profile = &peer.Profile{TransportPort: uint32(m.transport.address.Port()), Url: config.URL, Roles: config.Roles, Started: time.Now().UnixNano()}
	settings := memberlist.DefaultLANConfig()
	settings.Name, settings.SecretKey, settings.LogOutput = config.Name, gossipKey, io.Discard
	settings.BindAddr, settings.BindPort = listen.Addr().String(), int(listen.Port())
	settings.AdvertiseAddr, settings.AdvertisePort = advertise.String(), int(listen.Port())
	settings.TCPTimeout, settings.DeadNodeReclaimTime = 2*time.Second, time.Millisecond // a node may return at another address
	settings.Delegate, settings.Events, settings.Conflict = delegate{m}, delegate{m}, delegate{m}
	if m.gossip, err = memberlist.Create(settings); err != nil {
		m.transport.stop()
		return nil, fmt.Errorf("--cluster-listen %s: %w", config.Listen, err)
	}
	return m, nil
}

func (c Config) addresses() (listen netip.AddrPort, advertise netip.Addr, err error) {
	bind, err := net.ResolveTCPAddr("tcp", c.Listen)
	if err != nil {
		return listen, advertise, fmt.Errorf("--cluster-listen: %w", err)
	}
	listen = netip.AddrPortFrom(cmp.Or(bind.AddrPort().Addr().Unmap(), netip.IPv4Unspecified()), uint16(bind.Port))
	if advertise = listen.Addr(); c.Advertise != "" {
		resolved, err := net.ResolveIPAddr("ip", c.Advertise)
		if err != nil {
			return listen, advertise, fmt.Errorf("--advertise takes a host with no port: %w", err)
		}
		advertise, _ = netip.AddrFromSlice(resolved.IP)
	}
	switch {
	case c.Secret == "" && !listen.Addr().IsLoopback():
		err = fmt.Errorf("refusing to listen on %s without TROUPE_CLUSTER_SECRET: give every node the same one, such as the output of `openssl rand -hex 32`", c.Listen)
	case len(c.Secret) < MinSecret && !listen.Addr().IsLoopback():
		err = fmt.Errorf("TROUPE_CLUSTER_SECRET must have at least %d characters", MinSecret)
	case advertise.IsUnspecified():
		err = fmt.Errorf("--cluster-listen %s names no host, so say with --advertise by which one other nodes reach this one", c.Listen)
	}
	for _, seed := range c.Seeds {
		if _, _, fault := net.SplitHostPort(seed); fault != nil {
			err = errors.Join(err, fmt.Errorf("--seeds %s: write the host and port of a node's --cluster-listen", seed))
		}
	}
	return listen, advertise.Unmap(), err
}

// Serve sets who takes other nodes' messages. Until then they are dropped.
func (m *Cluster) Serve(handler Handler) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handler = handler
}

// Members returns the nodes that are alive, this one included, and the names of those that failed lately.
func (m *Cluster) Members() (alive []Member, failed []string) {
	const lately = 10 * time.Minute
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, member := range m.members {
		alive = append(alive, member)
	}
	for name, f := range m.failed {
		if time.Since(f.at) < lately {
			failed = append(failed, name)
		}
	}
	slices.SortFunc(alive, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return alive, failed
}

// SetDrained tells the others whether this node is drained.
func (m *Cluster) SetDrained(drained bool) { m.announce(func(p *peer.Profile) { p.Drained = drained }) }

func (m *Cluster) announce(change func(*peer.Profile)) {
	m.mu.Lock()
	change(m.profile)
	m.mu.Unlock()
	_ = m.gossip.UpdateNode(announceTimeout) // if it is slow, it spreads with later gossip
}

const announceTimeout = 600 * time.Millisecond

// Stop leaves the cluster. A node that gave way for its name says nothing, since that would be said of the other.
func (m *Cluster) Stop(ctx context.Context) {
	if !errors.Is(context.Cause(ctx), ErrNameUsed) {
		m.announce(func(p *peer.Profile) { p.Leaving = true })
		_ = m.gossip.Leave(announceTimeout) // otherwise the others find out by probing
	}
	_ = m.gossip.Shutdown()
	m.transport.stop()
}

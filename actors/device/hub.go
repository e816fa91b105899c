// Package device is the actor for one tracker's connection, and what those on a node share.
package device

import (
	"cmp"
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"troupe/actors/registry"
	"troupe/actors/table"
	"troupe/actors/tree"
	"troupe/codecs/tracker"
	"troupe/codecs/value"
	"troupe/storage/log"
)

// Protocol is one listener's settings.
type Protocol struct {
	Name, Listen string
	New          func(tracker.Link) tracker.Codec
	// Idle is how long a device may be silent.
	Idle time.Duration
	// Proxies are the load balancers, which must start each connection with a PROXY header.
	Proxies []netip.Prefix
	Zone    *time.Location
	Signals []tracker.Mapping
	// RegistrationWindow is how long a device may register after it is listed, or zero for the default.
	RegistrationWindow time.Duration
}

// Config is a hub's surroundings.
type Config struct {
	Protocols []*Protocol
	Log       log.Log
	Telemetry log.Topic
	Node      string
	// Alive lists the nodes that are running.
	Alive func() []string
	// Admit decides on a new connection.
	Admit func(from netip.Addr) bool
	// Tables is the parent of the hub's tables.
	Tables *tree.Ref
}

const mostUnknown = 1000

// Hub is a node's devices.
type Hub struct {
	Config
	Registry *registry.Registry
	// Stored and Repeated count reports.
	Stored, Repeated atomic.Int64

	group    *tree.Ref
	presence *presence
	store    *store
	watchers table.Watchers
	drained  atomic.Bool
	waiting  atomic.Int64 // connections that have not logged in

	mu      sync.Mutex
	open    map[*session]struct{}
	named   map[string]*session
	unknown *simplelru.LRU[string, *Unknown]
	dropped map[Dropped]int64
}

// Unknown is a device that tried to connect, and is not in the registry.
type Unknown struct {
	Device   string    `json:"device"`
	Protocol string    `json:"protocol"`
	Address  string    `json:"address"`
	LastSeen time.Time `json:"last_seen"`
	Attempts int       `json:"attempts"`
	// Claims is what it says of itself, which nothing has checked.
	Claims map[string]string `json:"claims,omitempty"`
}

// Dropped is a kind of input that was of no use.
type Dropped struct{ Protocol, Reason string }

// Start spawns /node/devices, and under /node/listeners, one actor for each protocol that has a socket.
func Start(root *tree.Ref, config Config, sockets map[string]*net.TCPListener) (h *Hub, err error) {
	h = &Hub{Config: config, open: map[*session]struct{}{}, named: map[string]*session{}, dropped: map[Dropped]int64{}}
	h.unknown, _ = simplelru.NewLRU[string, *Unknown](mostUnknown, nil) // fails only for a size below one
	h.store = newStore(h)
	registryConfig := registry.Config{RegistrationWindows: map[string]time.Duration{}, Changed: h.entryChanged}
	for _, p := range h.Protocols {
		registryConfig.Protocols = append(registryConfig.Protocols, p.Name)
		registryConfig.RegistrationWindows[p.Name] = p.RegistrationWindow
	}
	h.Registry, err = registry.Start(h.Tables, h.Log, registryConfig)
	if err != nil {
		return nil, err
	}
	if h.presence, err = startPresence(h); err != nil {
		return nil, err
	}
	if h.group, err = root.Spawn(tree.Group("devices")); err != nil || len(sockets) == 0 {
		return h, err
	}
	_, err = root.Spawn(tree.Spec{Name: "telemetry", Kind: "writer", Inline: true, New: func() tree.Actor { return &writer{store: h.store} }})
	listeners, failure := root.Spawn(tree.Group("listeners"))
	for i := 0; i < len(h.Protocols) && cmp.Or(err, failure) == nil; i++ {
		p := h.Protocols[i]
		_, err = listeners.Spawn(tree.Spec{Name: p.Name, Kind: "listener", New: func() tree.Actor { return &listener{hub: h, protocol: p, socket: sockets[p.Name]} }})
	}
	return h, cmp.Or(err, failure)
}

// Ready returns why devices cannot be served yet, or nil.
func (h *Hub) Ready() error { return cmp.Or(h.Registry.Ready(), h.presence.sessions.Ready()) }

// SetDrained disconnects the devices, so that they go to other nodes, or takes them again.
func (h *Hub) SetDrained(ctx context.Context, drained bool) error {
	if h.drained.Store(drained); !drained {
		return nil
	}
	for _, s := range h.sessions() {
		s.close()
	}
	return h.presence.announce(ctx)
}

func (h *Hub) sessions() []*session {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.open))
}

func (h *Hub) session(id string) *session {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.named[id]
}

func (h *Hub) entryChanged(id string) {
	if s := h.session(id); s != nil {
		s.tell(func() { s.review() })
	}
	h.watchers.Tell(rowID(id))
}

func (h *Hub) drop(protocol *Protocol, reason string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dropped[Dropped{protocol.Name, reason}]++
}

// Counts returns the number of devices that are logged in here, and what was dropped.
func (h *Hub) Counts() (sessions int, dropped map[Dropped]int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.named), maps.Clone(h.dropped)
}

func (h *Hub) noteUnknown(id string, s *session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	u := &Unknown{Device: strings.ToValidUTF8(id[:min(len(id), 64)], "?"), Protocol: s.protocol.Name, Address: s.address.String(), LastSeen: time.Now().UTC(), Attempts: 1, Claims: s.claims}
	if before, ok := h.unknown.Get(u.Device); ok {
		u.Attempts += before.Attempts
	}
	h.unknown.Add(u.Device, u)
	h.dropped[Dropped{u.Protocol, "unknown_device"}]++
}

// Unknown lists the devices that this node has refused, and that are still not admitted.
func (h *Hub) Unknown() []*Unknown {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(h.unknown.Values(), func(u *Unknown) bool { return h.Registry.Get(u.Device).GetProtocol() == u.Protocol })
}

func rowID(device string) string { return string(value.AppendQuoted(nil, device)) }

// Draw implements channel.Overlay. The view has the registry's devices that have reported or are online.
func (h *Hub) Draw(id string, row []byte) []byte {
	device := strings.Trim(id, `"`)
	entry, online := h.Registry.Get(device), h.Session(device) != nil
	if entry == nil || (row == nil && !online) {
		return nil
	} else if row == nil {
		row = []byte(`{"device":` + id + `,"signals":{}}`)
	}
	drawn := append(make([]byte, 0, len(row)+len(entry.Attributes)+64), row[:len(row)-1]...)
	drawn = strconv.AppendBool(append(drawn, `,"online":`...), online)
	drawn = value.AppendQuoted(append(drawn, `,"protocol":`...), entry.Protocol)
	return append(append(append(drawn, `,"attributes":`...), entry.Attributes...), '}')
}

// Watch implements channel.Overlay.
func (h *Hub) Watch(changed func(ids []string)) (stop func()) {
	stop = h.watchers.Add(changed)
	changed(h.presence.rowIDs())
	return stop
}

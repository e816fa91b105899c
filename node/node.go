// Package node wires one process together, and reconciles its running components with the configuration and the catalog.
//
// Node.changing guards every change to the components. The gateway reads them through an immutable Topology,
// which a reload replaces as a whole.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"troupe/actors/alarms"
	"troupe/actors/channel"
	"troupe/actors/connection"
	"troupe/actors/device"
	"troupe/actors/limits"
	"troupe/actors/ocr"
	"troupe/actors/pipeline"
	"troupe/actors/stream"
	"troupe/actors/tree"
	"troupe/cluster/catalog"
	"troupe/cluster/membership"
	"troupe/codecs/tracker"
	"troupe/config"
	"troupe/engine/access"
	"troupe/engine/admission"
	"troupe/gateway"
	"troupe/storage/log"
	"troupe/storage/statedb"
)

const (
	release     = "0.1.0-dev"
	stopTimeout = 5 * time.Second
	sweepEvery  = 2 * time.Second
)

// Node is one Troupe process.
type Node struct {
	options Options
	// initialConfig is the one that the node was started with, and config the one that it runs.
	initialConfig, config config.Config
	listener              net.Listener
	log                   log.Log
	stateDB               *statedb.DB
	tree                  *tree.Tree
	membership            *membershipGate             // in front of log, or nil for the embedded one
	cluster               *membership.Cluster         // nil for a node on its own
	sockets               map[string]*net.TCPListener // by device protocol
	started               chan struct{}               // closed once the start is over, even if it has failed
	failure               error                       // of the start

	catalog        *catalog.Catalog
	catalogLoaded  chan struct{}
	catalogFailure atomic.Pointer[error] // of the last attempt to load it
	rebuilder      *pipeline.Rebuilder

	gateway *gateway.Gateway
	gate    *limits.AdmissionController
	alarms  *alarms.AlarmStore
	// These are nil if they are not configured.
	streams *stream.Hub
	devices *device.Hub
	ocr     *ocr.Service
	tasks   []gateway.Task // besides the components

	changing             sync.Mutex                    // guards config, and the fields down to components
	counters             map[string]*pipeline.Counters // by the stage's name
	file                 configFile
	catalogState         *catalog.State // the one that components are of
	components           []*component
	sharers              atomic.Int64 // of the memory for state
	topology, topicsMade atomic.Pointer[gateway.Topology]
}

// Version returns the release that the program was built from.
func Version() string {
	build, _ := debug.ReadBuildInfo()
	version := release
	for _, setting := range cmp.Or(build, &debug.BuildInfo{}).Settings {
		if setting.Key == "vcs.revision" && build.Main.Path == "troupe" {
			version += fmt.Sprintf("+%.7s", setting.Value)
		}
	}
	return version
}

// New takes the node's address and opens its log. The caller must go on to Run.
func New(c config.Config, options Options) (*Node, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	listener, err := options.listen()
	if err != nil {
		return nil, err
	}
	n := &Node{config: c, options: options.withDefaults(listener.Addr()), listener: listener, sockets: map[string]*net.TCPListener{}, started: make(chan struct{})}
	n.initialConfig, n.catalogLoaded = c, make(chan struct{})
	n.counters = map[string]*pipeline.Counters{}
	n.stateDB = statedb.New(filepath.Join(n.spillDir(), "state"), n.options.StateMemory)
	n.topology.Store(&gateway.Topology{})
	for _, p := range c.Devices.Protocols {
		if !n.options.has(gateway.RoleGateway) {
			break
		}
		socket, err := device.Listen(p)
		if err != nil {
			return nil, errors.Join(err, n.closeSockets())
		}
		n.sockets[p.Name] = socket
	}
	if n.log, err = n.options.openLog(); err != nil {
		return nil, errors.Join(err, n.closeSockets())
	}
	if len(n.options.Kafka.Brokers) > 0 {
		n.membership = newMembershipGate(n.log, n.options)
		n.log = n.membership
	}
	n.catalog = catalog.New(n.log)
	n.rebuilder = &pipeline.Rebuilder{
		Log: n.log, Catalog: n.catalog, Logger: n.options.Logger,
		Summarize: func(ctx context.Context, p *pipeline.Pipeline) *pipeline.Summary { return n.gateway.Summarize(ctx, p) },
	}
	system := tree.NewSystem()
	if cluster := n.options.Cluster; cluster.Listen != "" {
		cluster.Name, cluster.URL, cluster.Roles, cluster.Logger = n.options.Name, n.URL(), n.options.Roles, n.options.Logger
		if n.cluster, err = membership.Start(cluster, system); err != nil {
			return nil, errors.Join(err, n.closeSockets(), n.log.Close())
		}
	}
	n.tree = tree.New(system, n.options.Name, n.options.Logger)
	return n, nil
}

func (n *Node) closeSockets() error {
	for _, socket := range n.sockets {
		_ = socket.Close()
	}
	return n.listener.Close()
}

// DeviceAddress returns where a protocol's listener is, or "".
func (n *Node) DeviceAddress(protocol string) string {
	if socket := n.sockets[protocol]; socket != nil {
		return socket.Addr().String()
	}
	return ""
}

// URL returns the node's address.
func (n *Node) URL() string {
	address := n.listener.Addr().(*net.TCPAddr)
	u := url.URL{Scheme: "http", Host: address.String()}
	if address.IP.IsUnspecified() {
		u.Host = net.JoinHostPort(cmp.Or(n.options.Cluster.Advertise, "localhost"), strconv.Itoa(address.Port))
	}
	if n.options.TLS != nil {
		u.Scheme = "https"
	}
	return u.String()
}

// Run serves until ctx ends, and then commits what it has and stops.
func (n *Node) Run(parent context.Context) error {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	handler, err := n.start(ctx, fail)
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: connection.HandshakeTime, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(n.options.Logger.Handler(), slog.LevelWarn),
	}
	var background sync.WaitGroup
	n.failure = err
	if close(n.started); err != nil {
		fail(err)
	} else {
		background.Go(func() { fail(server.Serve(n.listener)) })
		background.Go(func() { n.keepTopics(ctx) })
		background.Go(func() { n.followCatalog(ctx, fail) })
		background.Go(func() { n.tailCatalog(ctx) })
		if n.cluster != nil {
			background.Go(func() { fail(n.cluster.KeepJoining(ctx)) })
		}
		n.options.Logger.Info("node started", "name", n.options.Name, "url", n.URL(), "pipelines", len(n.topology.Load().Pipelines))
	}
	<-ctx.Done()
	n.stop(server)
	_ = n.closeSockets() // the server may have closed its own
	if background.Wait(); n.cluster != nil {
		n.cluster.Stop(ctx)
	}
	if err = errors.Join(n.log.Close(), n.stateDB.Close()); parent.Err() == nil {
		return context.Cause(ctx)
	}
	n.options.Logger.Info("node stopped")
	return err
}

func (n *Node) start(ctx context.Context, fail func(error)) (http.Handler, error) {
	if n.cluster != nil { // first, since a name that is taken must not reach Kafka
		if _, err := n.cluster.Join(ctx); err != nil {
			return nil, err
		}
	}
	n.changing.Lock()
	defer n.changing.Unlock()
	if err := errors.Join(os.RemoveAll(n.spillDir()), os.MkdirAll(n.spillDir(), 0o700), n.config.CheckDatabases(ctx, n.options.Logger)); err != nil {
		return nil, err
	}
	if err := n.startServices(fail); err != nil {
		return nil, err
	}
	var err error
	n.gateway, err = gateway.New(gateway.Config{
		Self: membership.Member{Name: n.options.Name, Address: n.listener.Addr().String(), URL: n.URL(), Roles: n.options.Roles}, Cluster: n.cluster,
		Tree: n.tree, Log: n.log, Topology: n.topology.Load, Reload: n.Reload, Connections: n.group("connections"),
		UpdateCatalog: n.updateCatalog, Rebuilder: n.rebuilder,
		Gate: n.gate, Alarms: n.alarms, Streams: n.streams, Devices: n.devices, OCR: n.ocr,
		Channels: &channel.Directory{
			Parent: n.group("channels"), Transport: n.newTransport(), Log: n.log,
			Catalog: func() *channel.Catalog { return &n.topology.Load().Catalog }, Gap: func() time.Duration { return n.gate.Pressure().UpdateGap() },
		},
		AllowOrigins: n.options.AllowOrigins, TrustedProxies: n.options.TrustedProxies, Accept: n.options.Tokens, Heartbeat: n.options.Heartbeat,
		Version: Version(), MapTiles: n.options.MapTiles, Logger: n.options.Logger, Ready: func() error { return n.ready(ctx) }, Stopping: ctx,
	})
	if err != nil {
		return nil, err
	}
	n.group("pipelines")
	n.catalogState = n.catalog.GetState()
	components := n.listComponents(n.config, n.catalogState)
	n.configureServices(n.config, components)
	if n.membership != nil {
		go n.openMembershipGate(ctx, n.listGroupNames(components), fail)
	}
	// The stages have views, which clients may ask for at once. They wait for the catalog, which then starts the tasks.
	components = slices.DeleteFunc(components, func(p *component) bool { return p.plan == nil })
	err = n.startComponents(components, fail)
	if err != nil {
		return nil, err
	}
	n.publishComponents(ctx, n.config, components, nil)
	if n.cluster != nil {
		n.cluster.Serve(inbox{n.gateway, n.findActor})
	}
	return n.gateway, nil
}

func (n *Node) spillDir() string { return filepath.Join(n.options.Data, "spill", n.options.Name) }

// startServices starts what a reload does not change.
func (n *Node) startServices(refuse func(error)) (err error) {
	root, tables := n.tree.Root, n.group("tables")
	n.gate, err = limits.Start(root, tables, n.log, admission.Defaults(n.options.ConnectRate), func(ctx context.Context) ([]limits.Demand, int) {
		if n.awaitStart(ctx) != nil {
			return nil, 0
		}
		return n.gateway.OthersDemand(ctx)
	})
	if err == nil {
		n.alarms, err = alarms.Start(tables, n.log)
	}
	if err == nil && n.config.OCR != nil && n.options.has(gateway.RoleGateway) {
		n.ocr, err = ocr.Start(root, *n.config.OCR, n.gate, refuse)
	}
	if err == nil && n.config.Devices.Protocols != nil {
		n.devices, err = device.Start(root, device.Config{
			Protocols: n.config.Devices.Protocols, Log: n.log, Telemetry: n.config.GetTopic(tracker.Topic).Topic, Node: n.options.Name, Tables: tables, Alive: n.alive,
			Admit: func(from netip.Addr) bool {
				return n.gate.Limiter(admission.Connect).Take(admission.Request{Address: gateway.ClientOf(from), Cost: 1}, time.Now()) == nil
			},
		}, n.sockets)
		n.tasks = append(n.tasks, n.devices)
	}
	if err != nil {
		return err
	}
	return n.startVideo(n.newTransport(), refuse)
}

// alive lists the nodes that are running.
func (n *Node) alive() (names []string) {
	if n.cluster == nil {
		return []string{n.options.Name}
	}
	members, _ := n.cluster.Members()
	for _, member := range members {
		names = append(names, member.Name)
	}
	return names
}

func (n *Node) awaitStart(ctx context.Context) error {
	select {
	case <-n.started:
		return n.failure
	case <-ctx.Done():
		return ctx.Err()
	}
}

// AwaitReady returns once the node, which another goroutine must Run, can serve. If ctx ends first, it says what is missing.
func (n *Node) AwaitReady(ctx context.Context) error {
	if err := n.awaitStart(ctx); err != nil {
		return err
	}
	for {
		if err := n.gateway.Ready(); err == nil || ctx.Err() != nil || n.gateway.Stopping.Err() != nil {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// Publish returns once the events, which are JSON, JSON Lines or CSV, are stored.
func (n *Node) Publish(ctx context.Context, topic string, events []byte) (accepted int, err error) {
	if err := n.awaitStart(ctx); err != nil {
		return 0, err
	}
	return n.gateway.Publish(ctx, access.Anyone, "", topic, events)
}

func (n *Node) ready(ctx context.Context) error {
	if ctx.Err() != nil {
		return errors.New("the node is stopping")
	}
	if err := n.membership.checkReady(); err != nil {
		return err
	}
	if err := n.checkCatalogLoaded(); err != nil {
		return err
	}
	for name, p := range n.topology.Load().Pipelines {
		if err := p.Ready(n.cluster == nil); err != nil {
			return fmt.Errorf("pipeline %s: %w", name, err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	err := cmp.Or(n.streams.Ready(), n.ocr.Ready(), n.log.Ping(ctx), n.gate.Ready(), n.alarms.Ready())
	if err == nil && n.devices != nil {
		err = n.devices.Ready()
	}
	if err == nil && n.topicsMade.Load() == nil {
		err = errors.New("the topics are being made")
	}
	return err
}

// keepTopics makes the configured topics, and then applies retention.
func (n *Node) keepTopics(ctx context.Context) {
	for reported := ""; ctx.Err() == nil; {
		var err error
		topology := n.topology.Load()
		if topology != n.topicsMade.Load() {
			_, err = n.log.Ensure(ctx, gateway.AuditTopic)
			for _, topic := range topology.Topics {
				_, failure := n.log.Ensure(ctx, topic.Topic)
				err = cmp.Or(err, failure)
			}
			if err == nil {
				n.topicsMade.Store(topology)
			}
		} else {
			err = n.applyRetention(ctx)
		}
		if err != nil && err.Error() != reported && ctx.Err() == nil {
			reported = err.Error()
			n.options.Logger.Warn("could not look after the topics", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(sweepEvery):
		}
	}
}

// applyRetention does nothing during a reload, or until every component has joined its group: the unread offsets are unknown.
func (n *Node) applyRetention(ctx context.Context) error {
	if n.checkCatalogLoaded() != nil || !n.changing.TryLock() {
		return nil
	}
	defer n.changing.Unlock()
	if n.topology.Load() != n.topicsMade.Load() || slices.ContainsFunc(n.components, func(p *component) bool { return !p.Joined() }) {
		return nil
	}
	return n.log.Sweep(ctx)
}

// stop finishes the requests under way and commits. What it does not get to in time is recovered from the log.
func (n *Node) stop(server *http.Server) {
	n.changing.Lock() // a reload under way finishes first
	tasks := n.topology.Load().Tasks
	n.changing.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	if connections := n.tree.Root.Child("connections"); connections != nil {
		connections.StopChildren()
	}
	var stopping sync.WaitGroup
	stopping.Go(func() {
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
	})
	for _, task := range tasks {
		stopping.Go(func() { _ = task.SetDrained(ctx, true) })
	}
	stopping.Wait()
	n.tree.Stop()
}

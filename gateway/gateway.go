// Package gateway is a node's HTTP and WebSocket listener.
package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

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
	"troupe/codecs/wire"
	"troupe/connectors/publish"
	"troupe/storage/log"
)

// Config is what the gateway serves.
type Config struct {
	Self    membership.Member
	Cluster *membership.Cluster // nil for a node on its own
	Tree    *tree.Tree
	Log     log.Log
	// Topology returns what the configuration has made. A reload replaces it.
	Topology func() *Topology
	Reload   func(context.Context, ReloadOptions) (ReloadResult, error)
	// UpdateCatalog is catalog.Catalog.Update.
	UpdateCatalog func(context.Context, func(*catalog.Transaction) error) error
	Rebuilder     *pipeline.Rebuilder
	Gate          *limits.AdmissionController
	Alarms        *alarms.AlarmStore
	// These are nil if they are not configured.
	Streams *stream.Hub
	Devices *device.Hub
	OCR     *ocr.Service

	Channels    *channel.Directory
	Connections *tree.Ref
	Accept      Tokens
	Heartbeat   time.Duration
	// TrustedProxies may say for whom they forward.
	TrustedProxies    []netip.Prefix
	Version, MapTiles string
	Logger            *slog.Logger
	// AllowOrigins lists the web origins that may connect, besides loopback and the node's own.
	AllowOrigins []string
	// Ready returns why the node should get no traffic, or nil.
	Ready func() error
	// Stopping ends when the node begins to stop, and with it the answers that never end by themselves.
	Stopping context.Context
}

// Topology is the part of a node that a reload can change.
type Topology struct {
	channel.Catalog
	Topics map[string]Topic // the configured ones
	// Writers says what writes each topic of results, rejects or alarms.
	Writers map[string]string
	// Pipelines has the keyed stages too.
	Pipelines map[string]*pipeline.Pipeline
	// Rebuilds has the stages that build beside those of Pipelines.
	Rebuilds map[string]*pipeline.Pipeline
	// FileVersions has the version of each pipeline in the node's file.
	FileVersions map[string]string
	Tasks        []Task
}

// Gateway handles every route.
type Gateway struct {
	Config
	http.Handler
	drained atomic.Bool
	*verifier
	publisher *publish.Publisher
	clients   *clients
	registry  *prometheus.Registry
	sockets   connection.Config
	verifying sync.Mutex
}

// New returns a gateway.
func New(config Config) (g *Gateway, err error) {
	g = &Gateway{
		Config: config, clients: newClients(),
		publisher: publish.New(config.Log, func() publish.Catalog { return config.Topology() }),
	}
	if g.verifier, err = newVerifier(config.Stopping, config.Accept); err != nil {
		return nil, err
	}
	g.sockets = connection.Config{
		Host: g, Node: config.Tree.Node(), Channels: config.Channels, Heartbeat: config.Heartbeat,
		Budget: connection.NewBudget(inputBudget),
	}
	g.registry = g.metrics()
	mux := http.NewServeMux()
	for pattern, handle := range g.routes() {
		mux.Handle(pattern, handle)
	}
	mux.Handle("/", route(func(_ http.ResponseWriter, r *http.Request) error {
		return wire.Errorf(wire.NotFound, "there is no route %s %.200s", r.Method, r.URL.Path)
	}))
	g.serveConsole(mux)
	g.Handler = g.guard(mux)
	return g, nil
}

// route returns an error only if it has written nothing.
type route func(http.ResponseWriter, *http.Request) error

var statusOf = map[string]int{
	wire.BadRequest: http.StatusBadRequest, wire.Forbidden: http.StatusForbidden, wire.NotFound: http.StatusNotFound,
	wire.Unauthorized: http.StatusUnauthorized, wire.TokenExpired: http.StatusUnauthorized, wire.TooMany: http.StatusTooManyRequests,
	wire.Conflict: http.StatusConflict, wire.TimedOut: http.StatusGatewayTimeout,
	wire.TooLarge: http.StatusRequestEntityTooLarge, wire.Unavailable: http.StatusServiceUnavailable, wire.DiskFull: http.StatusInsufficientStorage,
}

func (handle route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := handle(w, r)
	if err == nil {
		return
	}
	fault := wire.AsAPIError(err)
	if errors.Is(err, log.ErrNoTopic) {
		fault.Code = wire.NotFound
	}
	if fault.RetryAfter > 0 || fault.Code == wire.Unavailable || fault.Code == wire.DiskFull {
		w.Header().Set("Retry-After", strconv.Itoa(max(fault.RetryAfter, 1)))
	} else if statusOf[fault.Code] == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.Header().Set("Content-Type", "application/json")
	var body bytes.Buffer
	_ = encode(&body, map[string]*wire.APIError{"error": fault}) // text always encodes
	w.Header().Set("Content-Length", strconv.Itoa(body.Len()))
	if fault.RetryAfter > 0 && r.ContentLength != 0 && r.Header.Get("Expect") == "" {
		_ = http.NewResponseController(w).EnableFullDuplex() // or the server would read the upload first
		defer discardBody(w, r)
	}
	w.WriteHeader(statusOf[fault.Code])
	_ = write(w, body.Bytes()) // if this fails, the client has gone
}

// reply always returns nil: if the write fails, the client has gone.
func reply(w http.ResponseWriter, body any) error {
	w.Header().Set("Content-Type", "application/json")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(takePause))
	_ = encode(w, body)
	return nil
}

func encode(w io.Writer, body any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(body)
}

type status struct {
	Status string `json:"status"`
}

func (g *Gateway) ready(w http.ResponseWriter, r *http.Request) error {
	if g.drained.Load() {
		return errDrained
	}
	_, notAdmin := g.checkAdmin(r)
	if err := g.Ready(); err != nil && notAdmin != nil { // the reason names brokers and pipelines
		return wire.Errorf(wire.Unavailable, "the node is not ready; ask with an admin token to see why")
	} else if err != nil {
		return wire.Errorf(wire.Unavailable, "%v", err)
	}
	return reply(w, status{"ready"})
}

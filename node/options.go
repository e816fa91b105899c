package node

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"troupe/actors/connection"
	"troupe/cluster/membership"
	"troupe/codecs/settings"
	"troupe/gateway"
	"troupe/storage/log"
	"troupe/storage/log/embedded"
	"troupe/storage/log/kafka"
)

// Defaults for Options.
const (
	DefaultListen      = "127.0.0.1:8080"
	DefaultStateMemory = 512 << 20
	DefaultHeartbeat   = 25 * time.Second
	DefaultConnectRate = 5000
)

// Options are troupe.Options, which describes each, with the types of the packages that use them.
type Options struct {
	Listen         string
	Name, Data     string
	Kafka          kafka.Config
	Cluster        membership.Config
	Roles          []string
	Tokens         gateway.Tokens
	TLS            *tls.Config
	Heartbeat      time.Duration
	ConnectRate    int
	AllowOrigins   []string
	TrustedProxies []netip.Prefix
	MapTiles       string
	StateMemory    int
	Models         string
	Logger         *slog.Logger
}

var allRoles = []string{gateway.RoleGateway, gateway.RoleCompute, gateway.RoleVision}

func (o Options) has(role string) bool { return slices.Contains(o.Roles, role) }

func (o Options) check() error {
	for _, role := range o.Roles {
		if !slices.Contains(allRoles, role) {
			return fmt.Errorf("unknown role %q; %s", role, settings.Suggest(role, allRoles))
		}
	}
	clustered := o.Cluster.Listen != ""
	switch {
	case o.ConnectRate < 0 || (o.Heartbeat != 0 && o.Heartbeat < 100*time.Millisecond):
		return errors.New("--connect-rate must be positive, and --heartbeat at least 100ms")
	case o.MapTiles != "" && gateway.TileOrigin(o.MapTiles) == "":
		return errors.New("write --map-tiles as in https://tiles.example.com/{z}/{x}/{y}.png")
	case (clustered || len(o.Cluster.Seeds) > 0) && len(o.Kafka.Brokers) == 0:
		return errors.New("a cluster needs --kafka: nodes share their work through it, and the embedded log is for one node")
	case len(o.Cluster.Seeds) > 0 && !clustered:
		return errors.New("--seeds needs --cluster-listen, the address on which other nodes reach this one, as in 127.0.0.1:7946")
	case len(o.Roles) > 0 && (!o.has(gateway.RoleGateway) || !o.has(gateway.RoleCompute)) && !clustered:
		return errors.New("a node on its own needs the roles gateway and compute: leave out --roles, or join a cluster with --cluster-listen")
	}
	return nil
}

func (o Options) listen() (net.Listener, error) {
	address := cmp.Or(o.Listen, DefaultListen)
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("--listen %s: write a host and a port, as in %s", address, DefaultListen)
	}
	if secret := o.Tokens.Secret; !gateway.IsLoopback(host) && (!o.Tokens.Required() || (secret != "" && len(secret) < membership.MinSecret)) {
		return nil, fmt.Errorf("refusing to listen on %s without a way to check clients' tokens: set TROUPE_SECRET to at least %d characters, "+
			"such as the output of `openssl rand -hex 32`, or give --jwks", address, membership.MinSecret)
	}
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is in use: choose another port with --listen", address)
	} else if err != nil {
		return nil, err
	}
	if listener = (connection.Listener{Listener: listener}); o.TLS != nil {
		listener = tls.NewListener(listener, o.TLS)
	}
	return listener, nil
}

func (o Options) withDefaults(address net.Addr) Options {
	_, port, _ := net.SplitHostPort(address.String())
	host, _ := os.Hostname() // with none, the port alone is the name
	o.Name, o.Data = cmp.Or(o.Name, host+"-"+port), cmp.Or(o.Data, "troupe-data-"+port)
	o.StateMemory, o.Logger = cmp.Or(o.StateMemory, DefaultStateMemory), cmp.Or(o.Logger, slog.Default())
	o.Heartbeat, o.ConnectRate = cmp.Or(o.Heartbeat, DefaultHeartbeat), cmp.Or(o.ConnectRate, DefaultConnectRate)
	o.Kafka.Member, o.Kafka.Fingerprint = o.Name, o.computeFingerprint(host, address)
	if len(o.Roles) == 0 {
		o.Roles = allRoles
	}
	return o
}

// computeFingerprint is the same after a restart, and differs for a node of the same name in another deployment.
// A cluster's node may return at another address, so its fingerprint has none.
func (o Options) computeFingerprint(host string, address net.Addr) string {
	identity := []string{host, address.String()}
	if o.Cluster.Listen != "" {
		identity = append(slices.Sorted(slices.Values(o.Cluster.Seeds)), o.Cluster.Secret)
	}
	return fmt.Sprintf("%.4x", sha256.Sum256(fmt.Appendf(nil, "troupe node fingerprint %q", identity)))
}

func (o Options) openLog() (log.Log, error) {
	if err := log.CheckName(o.Name); err != nil {
		return nil, fmt.Errorf("--name: %w", err)
	}
	if len(o.Kafka.Brokers) > 0 {
		return kafka.Open(o.Kafka, o.Logger)
	} else if o.Kafka.Namespace != "" || len(o.Kafka.SharedTopics) > 0 {
		return nil, errors.New("--namespace and --shared-topics need --kafka; on the embedded log, --data separates nodes")
	}
	if err := os.MkdirAll(o.Data, 0o700); err != nil {
		return nil, fmt.Errorf("%w: choose a directory that this user can write with --data", err)
	}
	return embedded.Open(o.logDir(), o.Logger)
}

func (o Options) logDir() string { return filepath.Join(o.Data, "log") }

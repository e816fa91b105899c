package troupe

import (
	"crypto/tls"
	"log/slog"
	"net/netip"
	"time"

	"troupe/cluster/membership"
	"troupe/gateway"
	"troupe/node"
	"troupe/storage/log/kafka"
)

// Options say where and how a node runs, as the flags of `troupe run` do.
// The zero value is a node on 127.0.0.1:8080 with the embedded log.
type Options struct {
	Listen string
	// Name and Data default to values that have the port in them, so that nodes on one machine differ.
	Name, Data string
	// Kafka is the log if it has brokers.
	Kafka KafkaOptions
	// Cluster joins other nodes, if it has an address to listen on.
	Cluster ClusterOptions
	// Roles are some of "gateway", "compute" and "vision". The default is all.
	Roles []string
	// Tokens are required beyond loopback.
	Tokens TokenOptions
	// TLS is for clients. If nil, the node speaks plain HTTP.
	TLS       *tls.Config
	Heartbeat time.Duration
	// ConnectRate is how many connections of clients and devices may open in a second.
	ConnectRate  int
	AllowOrigins []string
	// TrustedProxies may name a client in X-Forwarded-For.
	TrustedProxies []netip.Prefix
	// MapTiles is the address of tiles for the console's map, with {z}, {x} and {y}.
	MapTiles string
	// StateMemory is the bytes of state in memory past which the rest goes to disk.
	StateMemory int
	// Models is the directory of detectors' weights.
	Models string
	Logger *slog.Logger
}

// KafkaOptions say how to reach the brokers.
type KafkaOptions struct {
	Brokers []string
	TLS     *tls.Config // nil for plain TCP
	// SASL is "", "plain", "scram-sha-256" or "scram-sha-512".
	SASL           string
	User, Password string
	// Namespace separates this deployment's topics and groups from those of others.
	Namespace string
	// SharedTopics keep their names outside the namespace, and are read-only.
	SharedTopics []string
}

// ClusterOptions say how nodes find each other.
type ClusterOptions struct {
	// Listen is the gossip address, and the only one that Seeds name.
	Listen string
	Seeds  []string
	// Advertise is the host by which others reach this node, if that is not Listen's.
	Advertise string
	// TransportPort is for messages between actors. Zero takes a free one.
	TransportPort int
	Secret        string
}

// TokenOptions say which tokens the node accepts.
type TokenOptions struct {
	// Secret checks tokens signed with HS256.
	Secret string
	// JWKS is the address or file of a set of public keys.
	JWKS string
	// If set, these must be a token's iss and among its aud.
	Issuer, Audience string
}

func (o Options) toNodeOptions() node.Options {
	return node.Options{
		Listen: o.Listen, Name: o.Name, Data: o.Data, Roles: o.Roles, Tokens: gateway.Tokens(o.Tokens), TLS: o.TLS,
		Heartbeat: o.Heartbeat, ConnectRate: o.ConnectRate, AllowOrigins: o.AllowOrigins, TrustedProxies: o.TrustedProxies,
		MapTiles: o.MapTiles, StateMemory: o.StateMemory, Models: o.Models, Logger: o.Logger,
		Kafka: kafka.Config{
			Brokers: o.Kafka.Brokers, TLS: o.Kafka.TLS, SASL: o.Kafka.SASL, User: o.Kafka.User, Password: o.Kafka.Password,
			Namespace: o.Kafka.Namespace, SharedTopics: o.Kafka.SharedTopics,
		},
		Cluster: membership.Config{
			Listen: o.Cluster.Listen, Seeds: o.Cluster.Seeds, Advertise: o.Cluster.Advertise,
			TransportPort: o.Cluster.TransportPort, Secret: o.Cluster.Secret,
		},
	}
}

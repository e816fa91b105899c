package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"troupe/cluster/membership"
	"troupe/config"
	"troupe/gateway"
	"troupe/node"
	"troupe/storage/log/kafka"
)

// logFlags say where a node's log is.
type logFlags struct {
	Listen string `default:"${listen}" help:"The address for HTTP and WebSocket."`
	Data   string `placeholder:"DIR" predictor:"file" help:"The directory for the embedded log and spilled state (default: troupe-data-PORT)."`

	Kafka             []string `group:"Kafka" placeholder:"HOST:PORT" help:"Use these Kafka brokers instead of the embedded log."`
	KafkaTLS          bool     `group:"Kafka" name:"kafka-tls" help:"Connect with TLS."`
	KafkaCA           string   `group:"Kafka" name:"kafka-ca" placeholder:"FILE" predictor:"file" help:"Trust this PEM authority instead of the system's. Implies TLS."`
	KafkaCert         string   `group:"Kafka" placeholder:"FILE" predictor:"file" and:"cert" help:"Present this PEM certificate. Implies TLS."`
	KafkaKey          string   `group:"Kafka" placeholder:"FILE" predictor:"file" and:"cert" help:"The certificate's key."`
	KafkaSASL         string   `group:"Kafka" name:"kafka-sasl" placeholder:"MECHANISM" help:"plain, scram-sha-256 or scram-sha-512."`
	KafkaUser         string   `group:"Kafka" placeholder:"NAME" help:"The SASL user."`
	KafkaPasswordFile string   `group:"Kafka" placeholder:"FILE" predictor:"file" help:"Read the SASL password from this file instead of TROUPE_KAFKA_PASSWORD."`
	Namespace         string   `group:"Kafka" placeholder:"NAME" help:"Prefix every topic and consumer group, to separate this deployment from others on the same brokers."`
	SharedTopics      []string `group:"Kafka" placeholder:"TOPIC" help:"Read these topics from outside the namespace. The node never writes or alters them."`
}

func (f *logFlags) options() (o node.Options, err error) {
	o = node.Options{Listen: f.Listen, Data: f.Data, Kafka: kafka.Config{Brokers: f.Kafka, SASL: f.KafkaSASL, User: f.KafkaUser}}
	o.Kafka.Namespace, o.Kafka.SharedTopics = f.Namespace, f.SharedTopics
	if o.Kafka.Password, err = secret("TROUPE_KAFKA_PASSWORD", f.KafkaPasswordFile); err != nil {
		return o, err
	}
	o.Kafka.TLS, err = f.kafkaTLS()
	return o, err
}

// secret is never a flag's value, which other users of the machine could see.
func secret(variable, file string) (string, error) {
	if file == "" {
		return os.Getenv(variable), nil
	}
	text, err := os.ReadFile(file)
	if text = bytes.TrimRight(text, "\r\n"); err == nil && len(text) == 0 { // or the node would run open
		err = fmt.Errorf("%s is empty", file)
	}
	return string(text), err
}

func (f *logFlags) kafkaTLS() (*tls.Config, error) {
	if !f.KafkaTLS && f.KafkaCA == "" && f.KafkaCert == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.KafkaCA != "" {
		pem, err := os.ReadFile(f.KafkaCA)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s has no PEM certificate", f.KafkaCA)
		}
	}
	if f.KafkaCert != "" {
		certificate, err := tls.LoadX509KeyPair(f.KafkaCert, f.KafkaKey)
		if err != nil {
			return nil, err
		}
		config.Certificates = append(config.Certificates, certificate)
	}
	return config, nil
}

// nodeFlags are those of every command that runs a node.
type nodeFlags struct {
	logFlags
	modelsFlag
	Name        string     `help:"The node's name (default: HOSTNAME-PORT)."`
	AllowOrigin []string   `placeholder:"ORIGIN" help:"Let pages from these origins connect, besides those on loopback."`
	StateMemory byteSize   `default:"${state_memory}" help:"The state in memory past which the rest goes to disk."`
	LogLevel    slog.Level `default:"info" help:"debug, info, warn or error."`
	LogJSON     bool       `name:"log-json" help:"Log as JSON."`

	SecretFile    string        `group:"Clients" placeholder:"FILE" predictor:"file" help:"Read the secret that signs tokens from this file instead of TROUPE_SECRET."`
	JWKS          string        `group:"Clients" name:"jwks" placeholder:"URL|FILE" help:"Accept tokens signed by these public keys."`
	TokenIssuer   string        `group:"Clients" placeholder:"ISS" help:"Accept only tokens from this issuer."`
	TokenAudience string        `group:"Clients" placeholder:"AUD" help:"Accept only tokens for this audience."`
	TLSCert       string        `group:"Clients" name:"tls-cert" placeholder:"FILE" predictor:"file" and:"tls" help:"Serve HTTPS with this PEM certificate."`
	TLSKey        string        `group:"Clients" name:"tls-key" placeholder:"FILE" predictor:"file" and:"tls" help:"The certificate's key."`
	TrustedProxy  []string      `group:"Clients" placeholder:"NETWORK" help:"Believe X-Forwarded-For from these addresses or networks."`
	MapTiles      string        `group:"Clients" placeholder:"URL" help:"Tiles for the console's map, as in https://tiles.example.com/{z}/{x}/{y}.png."`
	Heartbeat     time.Duration `group:"Clients" default:"${heartbeat}" help:"How often to ping each client. Keep it below your proxy's idle limit."`
	ConnectRate   int           `group:"Clients" default:"${connect_rate}" help:"New connections a second, unless /admin/limits says otherwise."`

	ClusterListen     string   `group:"Cluster" placeholder:"HOST:PORT" help:"Join a cluster, and gossip on this address."`
	Seeds             []string `group:"Cluster" placeholder:"HOST:PORT" help:"The gossip addresses of some other nodes. One that answers is enough."`
	Advertise         string   `group:"Cluster" placeholder:"HOST" help:"The host by which other nodes reach this one (default: that of --cluster-listen)."`
	TransportPort     uint16   `group:"Cluster" placeholder:"PORT" help:"The port for messages between actors (default: a free one)."`
	Roles             []string `group:"Cluster" placeholder:"ROLE" help:"Some of gateway, compute and vision (default: all)."`
	ClusterSecretFile string   `group:"Cluster" placeholder:"FILE" predictor:"file" help:"Read the cluster's secret from this file instead of TROUPE_CLUSTER_SECRET."`
}

type byteSize int

func (b *byteSize) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	if err != nil || size < 1<<20 || size > 1<<50 {
		return errors.New("write a size of at least 1MiB, such as 512MiB or 4GB")
	}
	*b = byteSize(size)
	return nil
}

func (f *nodeFlags) newNode(parsed config.Config) (*node.Node, error) {
	options, err := f.options()
	if err != nil {
		return nil, err
	}
	spareMemory()
	spareWakeups()
	options.Name, options.AllowOrigins, options.StateMemory = f.Name, f.AllowOrigin, int(f.StateMemory)
	options.Roles, options.Models = f.Roles, f.Models
	options.Cluster = membership.Config{Listen: f.ClusterListen, Seeds: f.Seeds, Advertise: f.Advertise, TransportPort: int(f.TransportPort)}
	if options.Cluster.Secret, err = secret("TROUPE_CLUSTER_SECRET", f.ClusterSecretFile); err != nil {
		return nil, err
	}
	if err := f.setClients(&options); err != nil {
		return nil, err
	}
	settings := &slog.HandlerOptions{Level: f.LogLevel}
	if options.Logger = slog.New(slog.NewTextHandler(os.Stderr, settings)); f.LogJSON {
		options.Logger = slog.New(slog.NewJSONHandler(os.Stderr, settings))
	}
	return node.New(parsed, options)
}

func (f *nodeFlags) setClients(o *node.Options) (err error) {
	o.Heartbeat, o.ConnectRate, o.MapTiles = f.Heartbeat, f.ConnectRate, f.MapTiles
	if o.TrustedProxies, err = config.ParseNetworks(f.TrustedProxy); err != nil {
		return fmt.Errorf("--trusted-proxy: %w", err)
	}
	o.Tokens = gateway.Tokens{JWKS: f.JWKS, Issuer: f.TokenIssuer, Audience: f.TokenAudience}
	if o.Tokens.Secret, err = secret("TROUPE_SECRET", f.SecretFile); err != nil || f.TLSCert == "" {
		return err
	}
	certificate, err := tls.LoadX509KeyPair(f.TLSCert, f.TLSKey)
	o.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	return err
}

type runCommand struct {
	Config string `placeholder:"FILE" predictor:"file" help:"The YAML file of pipelines, alarms and the rest. SIGHUP reads it again."`
	nodeFlags
}

func (c *runCommand) Run() (err error) {
	ctx := untilSignal()
	var parsed config.Config
	if c.Config != "" {
		if parsed, err = config.Load(c.Config, config.Extensions{}); err != nil {
			return err
		}
	}
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	n, err := c.newNode(parsed)
	if err != nil {
		return err
	}
	go func() {
		for range hangUps {
			n.ReloadFor(ctx, "SIGHUP")
		}
	}()
	return n.Run(ctx)
}

package membership

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	grpctls "google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/protobuf/proto"

	"troupe/codecs/peer"
)

// inbox is the one process that other nodes may address.
const inbox = "mesh"

var errNotAllowed = errors.New("nodes exchange only envelopes")

// transport is Proto.Actor's remote, with limits on what it queues and what it accepts.
type transport struct {
	system  *actor.ActorSystem
	remote  *remote.Remote
	address netip.AddrPort // as others reach it
	receive func(*peer.Envelope)

	mu    sync.Mutex
	links map[string]*link // by address
}

func startTransport(system *actor.ActorSystem, listen netip.AddrPort, advertise netip.Addr, identity *tls.Config, receive func(*peer.Envelope)) (t *transport, err error) {
	host := listen.Addr().String()
	if listen.Addr().Is6() {
		host = "[" + host + "]"
	}
	config := remote.Configure(host, int(listen.Port()),
		remote.WithEndpointWriterBatchSize(64), remote.WithEndpointWriterQueueSize(1024),
		remote.WithDialOptions(
			grpc.WithTransportCredentials(grpctls.NewTLS(identity)), grpc.WithNoProxy(),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 2 * time.Second}),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 3 * time.Second}),
		),
		remote.WithServerOptions(
			grpc.Creds(grpctls.NewTLS(identity)), grpc.ConnectionTimeout(5*time.Second),
			grpc.MaxRecvMsgSize(2*(creditBytes+MaxMessage)), // a batch is at most what credit allows
			grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}),
			grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 10 * time.Second}),
			grpc.UnaryInterceptor(refuseUnary), grpc.StreamInterceptor(screenStream),
		))
	config.MaxRetryCount = 1 // senders try again themselves
	t = &transport{system: system, remote: remote.NewRemote(system, config), receive: receive, links: map[string]*link{}}
	defer func() {
		if reason := recover(); reason != nil { // which is how it reports a port in use
			t, err = nil, fmt.Errorf("starting the transport between nodes: %v", reason)
		}
	}()
	t.remote.Start()
	bound, err := netip.ParseAddrPort(system.Address())
	t.address = netip.AddrPortFrom(advertise, bound.Port())
	system.ProcessRegistry.Add(t, inbox)
	return t, err
}

// refuseUnary keeps out remote's unary calls, which panic.
func refuseUnary(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
	return nil, errNotAllowed
}

func screenStream(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
	defer func() {
		if reason := recover(); reason != nil { // remote trusts the indexes in a batch
			err = fmt.Errorf("a bad batch: %v", reason)
		}
	}()
	return handle(server, screened{stream})
}

// screened lets through only envelopes for the inbox, so that a peer cannot stop or spawn actors.
type screened struct{ grpc.ServerStream }

func (s screened) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	envelope := string(proto.MessageName(&peer.Envelope{}))
	batch := message.(*remote.RemoteMessage).GetMessageBatch()
	if batch != nil && (!slices.Equal(batch.TypeNames, []string{envelope}) || !slices.Equal(batch.Targets, []string{inbox})) {
		return errNotAllowed
	}
	return nil
}

func (t *transport) send(address string, envelope *peer.Envelope) {
	t.mu.Lock()
	if t.links[address] == nil {
		t.links[address] = &link{}
	}
	envelope = t.links[address].admit(envelope, time.Now())
	t.mu.Unlock()
	if envelope != nil {
		t.post(address, envelope)
	}
}

func (t *transport) post(address string, envelope *peer.Envelope) {
	envelope.From = t.address.String()
	t.system.Root.Send(actor.NewPID(address, inbox), envelope)
}

// forget drops what is queued for a node that has gone.
func (t *transport) forget(address string) {
	t.mu.Lock()
	delete(t.links, address)
	t.mu.Unlock()
	t.system.EventStream.Publish(&remote.EndpointTerminatedEvent{Address: address})
}

// stop is not remote's graceful one, which waits for peers and races with senders.
func (t *transport) stop() { t.remote.Shutdown(false) }

// SendUserMessage implements actor.Process. It runs on the goroutine that reads from the peer.
func (t *transport) SendUserMessage(_ *actor.PID, message any) {
	envelope := actor.UnwrapEnvelopeMessage(message).(*peer.Envelope)
	if envelope.WantsReceipt != 0 {
		t.post(envelope.From, &peer.Envelope{Body: &peer.Envelope_Receipt{Receipt: envelope.WantsReceipt}})
	}
	if receipt := envelope.GetReceipt(); receipt == 0 {
		t.receive(envelope)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.links[envelope.From]; l != nil {
		l.received = max(l.received, min(envelope.GetReceipt(), l.sent))
	}
}

// SendSystemMessage implements actor.Process.
func (*transport) SendSystemMessage(*actor.PID, any) {}

// Stop implements actor.Process.
func (*transport) Stop(*actor.PID) {}

package membership

import (
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/grpc"
	grpctls "google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"troupe/codecs/peer"
	"troupe/codecs/stored"
)

func TestAFrozenPeerCostsBoundedMemory(t *testing.T) {
	var l link
	now, queued := time.Now(), 0
	big := func() *peer.Envelope { return &peer.Envelope{Path: strings.Repeat("x", 100_000)} }
	var last *peer.Envelope
	for i := range 1000 {
		if sent := l.admit(big(), now.Add(time.Duration(i)*10*time.Millisecond)); sent != nil {
			queued, last = queued+len(sent.Path), sent
		}
	}
	if queued > creditBytes+100_000 || last.Path != "" {
		t.Fatalf("%d bytes are queued", queued)
	}
	if l.received = last.WantsReceipt; l.admit(big(), now).GetPath() == "" {
		t.Fatal("a receipt did not renew the credit")
	}
}

// One transport serves all cases, because two in a process race on gRPC's logger.
func TestTheTransportTakesOnlyEnvelopesFromThoseWithTheSecret(t *testing.T) {
	const secret = "the secret of this test"
	_, identity, _ := credentials(secret)
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	received, loopback := make(chan *peer.Envelope, 10), netip.MustParseAddr("127.0.0.1")
	tr, err := startTransport(system, netip.AddrPortFrom(loopback, 0), loopback, identity, func(e *peer.Envelope) { received <- e })
	if err != nil {
		t.Fatal(err)
	}
	defer tr.stop()
	connect := func(with grpctls.TransportCredentials) remote.RemotingClient {
		conn, _ := grpc.NewClient(tr.address.String(), grpc.WithTransportCredentials(with))
		t.Cleanup(func() { _ = conn.Close() })
		return remote.NewRemotingClient(conn)
	}
	accepted := func(client remote.RemotingClient, typeName, target string, typeID int32) bool {
		stream, err := client.Receive(t.Context())
		if err != nil {
			return false
		}
		data := stored.Append(nil, &peer.Envelope{Path: strings.Repeat("x", 5<<20)}) // past gRPC's default limit
		_ = stream.Send(&remote.RemoteMessage{MessageType: &remote.RemoteMessage_MessageBatch{MessageBatch: &remote.MessageBatch{
			TypeNames: []string{typeName}, Targets: []string{target}, Envelopes: []*remote.MessageEnvelope{{MessageData: data, TypeId: typeID}},
		}}})
		_ = stream.CloseSend()
		_, err = stream.Recv()
		return err.Error() == "EOF"
	}
	const envelope = "troupe.peer.Envelope"
	_, other, _ := credentials("another cluster's secret")
	other.RootCAs = identity.RootCAs // so that it is the server that must refuse
	anonymous := identity.Clone()
	anonymous.Certificates = nil
	member := connect(grpctls.NewTLS(identity))
	for name, ok := range map[string]bool{
		"plain text":     accepted(connect(insecure.NewCredentials()), envelope, inbox, 0),
		"another secret": accepted(connect(grpctls.NewTLS(other)), envelope, inbox, 0),
		"no certificate": accepted(connect(grpctls.NewTLS(anonymous)), envelope, inbox, 0),
		"a stop":         accepted(member, "actor.Stop", inbox, 0),
		"another actor":  accepted(member, envelope, "activator", 0),
		"a bad index":    accepted(member, envelope, inbox, 7),
	} {
		if ok {
			t.Errorf("%s was accepted", name)
		}
	}
	if _, err := member.ListProcesses(t.Context(), &remote.ListProcessesRequest{}); err == nil {
		t.Error("a unary call was accepted")
	}
	if !accepted(member, envelope, inbox, 0) || len(received) != 1 {
		t.Fatalf("%d envelopes arrived", len(received))
	}
}

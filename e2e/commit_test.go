package e2e

import (
	"bytes"
	encoding "encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"troupe/actors/pipeline"
	"troupe/actors/tree"
	"troupe/internal/naive"
	"troupe/internal/testutil"
)

// tap stands between nodes and a broker of its own, and can act on a request before passing it on.
type tap struct {
	*testutil.Kafka
	address string
	// hook returns false to drop the request.
	hook atomic.Pointer[func(key kmsg.Key, request []byte) bool]
}

func newTap(t *testing.T) *tap {
	behind := testutil.FreeAddress()
	p := &tap{address: testutil.FreeAddress(), Kafka: testutil.NewKafka(t.TempDir(), testutil.QuickJVM, "KAFKA_LISTENERS=OTHER://"+behind)}
	p.Env = append(p.Env, fmt.Sprintf("KAFKA_PROPERTIES=advertised.listeners=PLAINTEXT://%s,OTHER://%s", p.Address, p.address))
	must(t, p.Run())
	t.Cleanup(p.Kill)
	listener, err := net.Listen("tcp", p.address)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for from, err := listener.Accept(); err == nil; from, err = listener.Accept() {
			go p.relay(from, behind)
		}
	}()
	return p
}

func (p *tap) relay(from net.Conn, address string) {
	defer from.Close()
	to, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer to.Close()
	go func() { _, _ = io.Copy(from, to) }()
	for {
		request := make([]byte, 4)
		if _, err := io.ReadFull(from, request); err != nil {
			time.Sleep(200 * time.Millisecond) // so that the broker acts on the last request of a killed node
			return
		}
		request = append(request, make([]byte, encoding.BigEndian.Uint32(request))...)
		if _, err := io.ReadFull(from, request[4:]); err != nil {
			return
		}
		if hook := p.hook.Load(); hook != nil && !(*hook)(kmsg.Key(encoding.BigEndian.Uint16(request[4:])), request) {
			return
		}
		if _, err := to.Write(request); err != nil {
			return
		}
	}
}

// at signals a node just as it makes a request in a commit, and returns when the node has exited.
func (p *tap) at(step kmsg.Key, n *node, signal syscall.Signal, delivered bool) {
	var fired atomic.Bool
	p.hook.Store(new(func(key kmsg.Key, request []byte) bool {
		if key != step || (key == kmsg.Produce && !bytes.Contains(request, []byte("\xffposition"))) || fired.Swap(true) {
			return true
		}
		n.Signal(signal)
		time.Sleep(50 * time.Millisecond)
		return delivered
	}))
	select {
	case <-n.Exited():
	case <-time.After(testTimeout):
		n.t.Fatalf("the node did not exit at %s", step.Name())
	}
	p.hook.Store(nil)
}

func TestAKillOrHandOverAtEachStepOfACommit(t *testing.T) {
	t.Parallel()
	tap := newTap(t)
	c := newTroupe(t, "topics: {$P.in: {partitions: 2}}\n"+crashConfig)
	steady, victim := c.run("a", "--kafka", tap.Address, "--roles", "gateway"), c.run("b", "--kafka", tap.address)
	l := startLoad(steady.expand("$P.in"), time.Now().Add(-24*time.Hour), 40, steady.Client)
	progress := func() {
		var before, now pipeline.Summary
		waitUntil(t, func() error {
			if now = steady.summary(); !before.Complete {
				before = now
			}
			if !now.Complete || now.Written <= before.Written {
				return fmt.Errorf("%+v", now)
			}
			return nil
		})
	}
	steps := []kmsg.Key{kmsg.Produce, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn}
	for _, step := range steps {
		for _, delivered := range []bool{false, true} {
			progress()
			tap.at(step, victim, syscall.SIGKILL, delivered)
			must(t, victim.Run())
		}
	}
	heir := c.run("c", "--kafka", tap.Address)
	for _, step := range steps {
		heir.awaitOwners(4, "b", "c")
		progress()
		if shards := heir.get("/admin/cluster"); !strings.Contains(shards[strings.Index(shards, `"window"`):], `"node":"b"`) {
			heir.Stop(syscall.SIGTERM) // b was given only sources, which have no commits
			victim.awaitOwners(4, "b")
			must(t, heir.Start())
		}
		tap.at(step, victim, syscall.SIGTERM, true)
		steady.awaitOwners(4, "c")
		must(t, victim.Run())
	}
	events := l.finish(steady)
	steady.awaitRead(len(events))
	waitUntil(t, func() error { return naive.Compare(steady.topic("$P.windows"), naive.GroupBy(events, crashShape)) })

	// A source that is stalled stops fetching: the backlog waits in Kafka, not in a mailbox.
	heir.Stop(syscall.SIGTERM)
	victim.awaitOwners(4, "b")
	stalled := make(chan struct{})
	tap.hook.Store(new(func(key kmsg.Key, _ []byte) bool {
		if key == kmsg.Produce {
			<-stalled
		}
		return true
	}))
	before, _ := victim.Memory()
	const floods, each = 40, 20
	for range floods {
		kcat(t, strings.Repeat(event(time.Now(), `"status":"test","pad":"`+strings.Repeat("x", 100_000)+`"`)+"\n", each), "-b", tap.Address, "-t", steady.expand("$P.in"))
	}
	steady.awaitText("/admin/pipelines/$P", fmt.Sprint(`"lag":`, floods*each))
	var source tree.Info
	must(t, steady.Get(t.Context(), steady.expand("/admin/actors?path=/node/pipelines/$P/source/0"), &source))
	if after, _ := victim.Memory(); source.Mailbox > 2 || after > before+60 {
		t.Fatalf("with 80 MB waiting, memory went from %.0f to %.0f MB; the source is %+v", before, after, source)
	}
	close(stalled)
	steady.awaitRead(len(events) + floods*each)
}

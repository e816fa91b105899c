package channel

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"troupe/actors/tree"
	"troupe/client"
	"troupe/codecs/peer"
	"troupe/codecs/wire"
	"troupe/engine/access"
)

// stage is a channel, and its one shard as the test plays it.
type stage struct {
	*testing.T
	directory *Directory
	ref       *tree.Ref
	pull      *peer.Pull
	sequence  int64
}

func (s *stage) Node() string                               { return "n" }
func (s *stage) Deliver(_, _ string, message proto.Message) { s.pull = message.(*peer.Pull) }

func onStage(t *testing.T, test func(*stage)) {
	synctest.Test(t, func(t *testing.T) {
		actors := tree.New(tree.NewSystem(), "n", slog.New(slog.DiscardHandler))
		defer actors.Stop()
		s := &stage{T: t}
		s.directory = &Directory{Parent: actors.Root, Transport: s, Gap: func() time.Duration { return 0 }, Catalog: func() *Catalog {
			return &Catalog{Views: map[string]View{"v": {KeyFields: []string{"k"}, ShardPaths: func() []string { return []string{"shard"} }}}}
		}}
		s.ref, _ = s.directory.open("v")
		s.show(true, "a", 0)
		test(s)
	})
}

// show has the shard send keys with their values, and lets a batch go out.
func (s *stage) show(whole bool, pairs ...any) {
	synctest.Wait()
	s.sequence++
	part := &peer.Part{Node: "n", Channel: s.pull.Channel, Generation: 1, Sequence: s.sequence, IsSnapshot: whole}
	for ; len(pairs) > 0; pairs = pairs[2:] {
		part.Rows = append(part.Rows, &peer.Row{Id: fmt.Appendf(nil, "%q", pairs[0]), Value: fmt.Appendf(nil, `{"n":%d}`, pairs[1])})
	}
	s.ref.Send(part)
	settle()
}

func settle() {
	time.Sleep(batchEvery)
	synctest.Wait()
}

type screen struct {
	t       *testing.T
	stalled bool
	rows    client.Rows
	got     []*wire.Message
}

func (c *screen) Ready() bool         { return !c.stalled }
func (c *screen) Lost()               {}
func (c *screen) last() *wire.Message { return c.got[len(c.got)-1] }

func (c *screen) Push(m *wire.Message) {
	var decoded client.Message
	if err := json.Unmarshal(m.AppendJSON(nil), &decoded); err != nil || (m.Type == "update" && len(c.got) > 0 && m.Prev != c.last().Seq) {
		c.t.Errorf("%s does not follow: %v", m.AppendJSON(nil), err)
	}
	c.rows.Apply(decoded)
	c.got = append(c.got, m)
}

func (s *stage) subscribe(request Subscribe) *screen {
	c := &screen{t: s.T, rows: client.Rows{}}
	request.Subscriber = c
	s.ref.Send(request)
	return c
}

func (s *stage) expect(c *screen, want string) {
	s.Helper()
	settle()
	var got string
	for _, m := range c.got {
		got += fmt.Sprintf("%s %s;", m.Type, m.AppendRows(nil)[len(`{"rows":`):])
	}
	if got != want {
		s.Fatalf("got %s, want %s", got, want)
	}
}

func TestAnUpdateRightAfterSubscribingFollowsTheSnapshot(t *testing.T) {
	onStage(t, func(s *stage) {
		settle()
		c := s.subscribe(Subscribe{})
		s.show(false, "a", 1)
		s.expect(c, `snapshot {"\"a\"":{"n":0}}};update {"\"a\"":{"n":1}},"removed":[]};`)
	})
}

func TestResuming(t *testing.T) {
	onStage(t, func(s *stage) {
		first := s.subscribe(Subscribe{})
		settle()
		epoch, seq := first.last().Epoch, first.last().Seq
		s.show(false, "b", 1)
		s.show(true, "b", 2)
		s.expect(s.subscribe(Subscribe{Epoch: epoch, Seq: seq}), `update {"\"b\"":{"n":2}},"removed":["\"a\""]};`)
		s.expect(s.subscribe(Subscribe{Epoch: epoch, Seq: seq + 2}), `update {},"removed":[]};`)
		narrow, _ := access.Anyone.Filter(access.Subscribe, "v", []string{"k"}, []json.RawMessage{[]byte(`"b"`)})
		for _, request := range []Subscribe{{Seq: seq}, {Epoch: "old", Seq: seq}, {Epoch: epoch, Seq: 99}, {Epoch: epoch, Seq: seq, Filter: narrow}} {
			s.expect(s.subscribe(request), `snapshot {"\"b\"":{"n":2}}};`)
		}
	})
}

func TestATenantHearsNothingOfOthers(t *testing.T) {
	onStage(t, func(s *stage) {
		filter, _ := access.Anyone.Filter(access.Subscribe, "v", []string{"k"}, []json.RawMessage{[]byte(`"b"`)})
		c := s.subscribe(Subscribe{Filter: filter})
		settle()
		s.show(false, "a", 1)
		s.show(true, "b", 1)
		s.expect(c, `snapshot {}};update {"\"b\"":{"n":1}},"removed":[]};`)
	})
}

func TestAClientThatStopsReadingEndsEqualAndHoldsNobodyUp(t *testing.T) {
	for _, updates := range []int{100, 100_000} { // within the history, and far past it
		onStage(t, func(s *stage) {
			slow, quick := s.subscribe(Subscribe{}), s.subscribe(Subscribe{})
			settle()
			slow.stalled = true
			for i := range updates {
				s.show(false, "b", i)
				quick.got = quick.got[len(quick.got)-1:]
				if quick.last().Rows[0].ID != `"b"` || quick.last().Seq != int64(i+2) {
					t.Fatalf("the other client has %+v at %d", quick.last(), i)
				}
			}
			s.show(true, "b", updates)
			slow.stalled = false
			s.ref.Send(tick{})
			if settle(); len(slow.got) != 2 || len(slow.rows) != 1 || !maps.EqualFunc(slow.rows, quick.rows, func(a, b json.RawMessage) bool { return string(a) == string(b) }) {
				t.Fatalf("%d messages left it with %s", len(slow.got), slow.rows)
			}
		})
	}
}

func TestClientsThatComeTogetherShareOneSnapshot(t *testing.T) {
	onStage(t, func(s *stage) {
		var screens []*screen
		for i := range 1000 {
			screens = append(screens, s.subscribe(Subscribe{Epoch: "old", Seq: int64(i)}))
			time.Sleep(300 * time.Microsecond)
		}
		settle()
		for _, c := range screens {
			if len(c.got) != 1 || c.got[0] != screens[0].got[0] {
				t.Fatal("a client got a message of its own")
			}
		}
	})
}

func TestASilentShardMakesTheViewStaleAndAnOldOwnerIsIgnored(t *testing.T) {
	onStage(t, func(s *stage) {
		c := s.subscribe(Subscribe{})
		time.Sleep(missingAfter + 2*tickEvery)
		synctest.Wait()
		s.ref.Send(&peer.Part{Channel: s.pull.Channel, Generation: 2, Sequence: 1, IsSnapshot: true})
		s.show(false, "a", 9)
		s.expect(c, `snapshot {"\"a\"":{"n":0}}};update {},"removed":[],"stale":true};update {},"removed":["\"a\""]};`)
	})
}

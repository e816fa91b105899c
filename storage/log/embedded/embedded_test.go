package embedded

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"troupe/codecs/stored"
	"troupe/internal/testutil"
	"troupe/storage/log"
	"troupe/storage/log/logtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openOn(t *testing.T, dir string, fs vfs.FS, topics ...log.Topic) *Log {
	l, err := open(dir, fs, slog.New(slog.DiscardHandler))
	must(t, err)
	for _, topic := range topics {
		_, err := l.Ensure(t.Context(), topic)
		must(t, err)
	}
	return l
}

func appendKB(t *testing.T, l *Log, topic string) error {
	value := make([]byte, 1000)
	rand.Read(value)
	return l.Append(t.Context(), log.Write{Topic: topic, Entries: []stored.Entry{{Value: value}}})
}

func expectBounds(t *testing.T, l *Log, topic string, start, end int64) {
	t.Helper()
	if starts, ends, err := log.Bounds(t.Context(), l, topic); err != nil || starts[0] != start || ends[0] != end {
		t.Fatalf("%s has %v to %v (%v), want %d to %d", topic, starts, ends, err, start, end)
	}
}

func TestConformance(t *testing.T) {
	dir := t.TempDir()
	logtest.Run(t, func(t *testing.T) log.Log { return openOn(t, dir, vfs.Default) })
}

type lastLease struct{ log.Lease }

func (o *lastLease) Assigned(lease log.Lease) { o.Lease = lease }
func (*lastLease) Revoked([]log.Lease, bool)  {}

func TestRetentionSparesWhatIsUnread(t *testing.T) {
	l := openOn(t, t.TempDir(), vfs.Default, log.Topic{Name: "kept"}, log.Topic{Name: "sized", RetentionBytes: 3500},
		log.Topic{Name: "aged", Retention: time.Nanosecond}, log.Topic{Name: "input", Partitions: 1, Retention: time.Nanosecond})
	defer l.Close()
	var reader lastLease
	_, err := l.Join(t.Context(), log.Group{Name: "g", Stateless: "input", Stateful: "kept"}, &reader)
	must(t, err)
	for range 10 {
		must(t, errors.Join(appendKB(t, l, "kept"), appendKB(t, l, "sized"), appendKB(t, l, "aged"), appendKB(t, l, "input")))
		must(t, l.Sweep(t.Context()))
	}
	expectBounds(t, l, "kept", 0, 10)
	expectBounds(t, l, "sized", 7, 10)
	expectBounds(t, l, "aged", 10, 10)
	expectBounds(t, l, "input", 0, 10)
	must(t, errors.Join(reader.Advance(t.Context(), log.Position{Offset: 4}), l.Sweep(t.Context())))
	expectBounds(t, l, "input", 4, 10)
}

// Killing a process leaves its unsynced writes to the kernel, so a power cut needs a test of its own.
func TestWhatIsAcknowledgedSurvivesAPowerCut(t *testing.T) {
	fs := vfs.NewCrashableMem()
	l := openOn(t, "/", fs, log.Topic{Name: "t"})
	defer l.Close()
	for range 5 {
		must(t, appendKB(t, l, "t"))
	}
	after := openOn(t, "/", fs.CrashClone(vfs.CrashCloneCfg{}))
	defer after.Close()
	expectBounds(t, after, "t", 0, 5)
}

func TestAFullDiskIsAnErrorThatPasses(t *testing.T) {
	var full atomic.Bool
	fs := errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if full.Load() && (op.Kind == errorfs.OpFileWrite || op.Kind == errorfs.OpCreate) {
			return syscall.ENOSPC
		}
		return nil
	}))
	l := openOn(t, t.TempDir(), fs, log.Topic{Name: "t"})
	defer l.Close()
	must(t, appendKB(t, l, "t"))
	full.Store(true)
	for range 3 {
		if err := appendKB(t, l, "t"); !errors.Is(err, log.ErrDiskFull) {
			t.Fatal(err)
		}
	}
	expectBounds(t, l, "t", 0, 1)
	full.Store(false)
	must(t, testutil.Await(10*time.Second, func() error { return appendKB(t, l, "t") }))
	expectBounds(t, l, "t", 0, 3) // the write that met the full disk is finished; those refused after it are not
}

func TestCompactionKeepsTheLastOfEachKey(t *testing.T) {
	l, err := Open(t.TempDir(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	write := log.Write{Topic: "t"}
	for i := range 12_000 {
		write.Entries = append(write.Entries, stored.Entry{Key: fmt.Append(nil, i%3), Value: fmt.Append(nil, i)})
	}
	write.Entries[11_999].Value = nil
	var kept []string
	_, err = l.Ensure(t.Context(), log.Topic{Name: "t", Partitions: 1, Compact: true})
	err = errors.Join(err, l.Append(t.Context(), write), l.Sweep(t.Context()), log.ScanAll(t.Context(), l, "t", func(_ int32, r *log.Record) error {
		kept = append(kept, string(r.Value))
		return nil
	}))
	if slices.Sort(kept); err != nil || !slices.Equal(kept, []string{"11997", "11998"}) {
		t.Fatalf("%v: %.9v", err, kept)
	}
}

func TestAScanGoesOnFromAStartThatMovesMeanwhile(t *testing.T) {
	l := openOn(t, t.TempDir(), vfs.Default, log.Topic{Name: "t", Partitions: 1})
	defer l.Close()
	const records = 50
	for range records {
		must(t, appendKB(t, l, "t"))
	}
	for below := range int64(records) {
		trimmed := make(chan error, 1)
		go func() { trimmed <- l.Trim(t.Context(), "t", 0, below) }()
		for len(trimmed) == 0 {
			must(t, log.ScanAll(t.Context(), l, "t", func(int32, *log.Record) error { return log.ErrStop }))
		}
		must(t, <-trimmed)
	}
}

// Package logtest is the conformance suite that every back end of the log must pass.
package logtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/internal/testutil"
	"troupe/storage/log"
)

// Run tests a back end. For one test, each call of open gives a new handle on the same data.
func Run(t *testing.T, open func(t *testing.T) log.Log) {
	for name, test := range map[string]func(*fixture){
		"topics": topics, "order": order, "waiting": waiting, "largest event": largest, "trimming": trimming,
		"positions": positions, "commits": commits, "fencing": fencing, "dropping": dropping, "fleeting": ephemeralTopic,
	} {
		t.Run(name, func(t *testing.T) {
			id := fmt.Sprint(strings.ReplaceAll(name, " ", "-"), time.Now().UnixNano())
			f := &fixture{T: t, open: open, log: open(t), group: log.Group{Name: id, Stateless: id + ".in", Stateful: id + ".work"}}
			defer func() { f.must(f.log.Close()) }()
			for _, topic := range []string{f.group.Stateless, f.group.Stateful} {
				_, err := f.log.Ensure(t.Context(), log.Topic{Name: topic, Partitions: 2})
				f.must(err)
			}
			test(f)
		})
	}
}

type fixture struct {
	*testing.T
	open  func(*testing.T) log.Log
	log   log.Log
	group log.Group
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) equal(got, want any) {
	f.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		f.Fatalf("got %.500v, want %.500v", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (f *fixture) reopen() {
	f.must(f.log.Close())
	f.log = f.open(f.T)
}

// entries reads "key=value", or "key" for a deletion.
func entries(pairs ...string) (list []stored.Entry) {
	for _, pair := range pairs {
		key, value, set := strings.Cut(pair, "=")
		if list = append(list, stored.Entry{Key: []byte(key)}); set {
			list[len(list)-1].Value = []byte(value)
		}
	}
	return list
}

func (f *fixture) write(partition int32, pairs ...string) log.Write {
	return log.Write{Topic: f.group.Stateless, Partition: partition, Entries: entries(pairs...)}
}

func (f *fixture) contents() (records []string) {
	f.must(log.ScanAll(f.Context(), f.log, f.group.Stateless, func(partition int32, r *log.Record) error {
		records = append(records, fmt.Sprintf("%d:%s=%s", partition, r.Key, r.Value))
		return nil
	}))
	return records
}

type owner chan log.Lease

func (o owner) Assigned(lease log.Lease) { o <- lease }
func (owner) Revoked([]log.Lease, bool)  {}

// join returns the leases of partition 1.
func (f *fixture) join() (stateless, stateful log.Lease, leave func()) {
	leases := make(owner, 4)
	leave, err := f.log.Join(f.Context(), f.group, leases)
	f.must(err)
	for range cap(leases) {
		if lease := <-leases; lease.Partition() == 1 && lease.Topic() == f.group.Stateless {
			stateless = lease
		} else if lease.Partition() == 1 {
			stateful = lease
		}
	}
	return stateless, stateful, leave
}

func (f *fixture) restore(lease log.Lease, state string, position int64) (log.Store, int64) {
	f.Helper()
	store, restored, entries, err := log.OpenState(f.Context(), lease)
	f.must(err)
	f.Cleanup(store.Close)
	var got []string
	for _, entry := range entries {
		got = append(got, fmt.Sprintf("%s=%s", entry.Key, entry.Value))
	}
	slices.Sort(got)
	f.equal([]any{got, restored.Position}, []any{state, position})
	return store, restored.Generation
}

func topics(f *fixture) {
	name := f.group.Name + ".new"
	if _, err := f.log.Ends(f.Context(), name); !errors.Is(err, log.ErrNoTopic) {
		f.Fatal(err)
	}
	for _, step := range []struct{ requested, actual log.Topic }{
		{log.Topic{}, log.Topic{Partitions: 6, Retention: 7 * 24 * time.Hour}},
		{log.Topic{Partitions: 8, Retention: time.Hour}, log.Topic{Partitions: 8, Retention: time.Hour}},
		{log.Topic{Partitions: 2}, log.Topic{Partitions: 8, Retention: time.Hour}},
	} {
		step.requested.Name = name
		actual, err := f.log.Ensure(f.Context(), step.requested)
		f.must(err)
		ends, err := f.log.Ends(f.Context(), name)
		f.must(err)
		f.equal([]any{actual.Partitions, len(ends), actual.Retention}, []any{step.actual.Partitions, step.actual.Partitions, step.actual.Retention})
		f.must(testutil.Await(10*time.Second, func() error { // a broker learns of a new setting a moment after the controller
			f.reopen()
			if now, err := f.log.Ensure(f.Context(), log.Topic{Name: name}); err != nil || now.Retention != actual.Retention {
				return fmt.Errorf("read back as %+v: %w", now, err)
			}
			return nil
		}))
	}
}

func order(f *fixture) {
	const writers, each = 8, 50
	var writing sync.WaitGroup
	for writer := range writers {
		writing.Go(func() {
			for i := range each {
				if err := f.log.Append(f.Context(), f.write(int32(writer%2), fmt.Sprintf("w%d=%d", writer, i))); err != nil {
					f.Error(err)
				}
			}
		})
	}
	writing.Wait()
	f.reopen()
	next, records := map[string]int{}, f.contents()
	for _, record := range records {
		writer, i, _ := strings.Cut(record, "=")
		f.equal(i, next[writer])
		next[writer]++
	}
	f.equal([]int{len(records), len(next)}, []int{writers * each, writers})
}

func waiting(f *fixture) {
	f.must(f.log.Append(f.Context(), f.write(0, "a=1", "b=2")))
	reader, err := f.log.Read(f.group.Stateless, 0, 2)
	f.must(err)
	defer reader.Close()
	brief, cancel := context.WithTimeout(f.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := reader.Next(brief); !errors.Is(err, context.DeadlineExceeded) {
		f.Fatal(err)
	}
	before := time.Now()
	f.must(f.log.Append(f.Context(), f.write(0, "c=3")))
	fetch, err := reader.Next(f.Context())
	f.must(err)
	r := fetch.Records[0]
	f.equal([]any{len(fetch.Records), string(r.Value), r.Offset, fetch.Next}, []any{1, 3, 2, 3})
	if arrival := time.Unix(0, r.Arrival); arrival.Before(before) || time.Until(arrival) > time.Millisecond {
		f.Fatalf("it arrived at %v, and was sent at %v", arrival, before)
	}
}

func largest(f *fixture) {
	big := "k=" + string(bytes.Repeat([]byte("x"), event.MaxSize))
	f.must(f.log.Append(f.Context(), f.write(0, big, "a=1", big)))
	f.equal(f.contents(), []string{"0:" + big, "0:a=1", "0:" + big})
}

func trimming(f *fixture) {
	f.must(f.log.Append(f.Context(), f.write(0, "a=1", "b=2", "c=3"), f.write(1, "d=4")))
	f.must(f.log.Trim(f.Context(), f.group.Stateless, 0, 2))
	f.reopen()
	f.equal(f.contents(), "[0:c=3 1:d=4]")
	for _, from := range []int64{1, 9} {
		if err := log.Scan(f.Context(), f.log, f.group.Stateless, 0, from, from+1, nil); !errors.Is(err, log.ErrTrimmed) {
			f.Fatalf("from %d: %v", from, err)
		}
	}
	var kept []int64
	f.must(log.ScanKept(f.Context(), f.log, f.group.Stateless, 0, 0, 3, func(r *log.Record) error { kept = append(kept, r.Offset); return nil }))
	f.equal(kept, "[2]")
	var keys []string
	f.must(log.ScanRanges(f.Context(), f.log, f.group.Stateless, []int64{0, 0}, []int64{3, 1}, func(partition int32, r *log.Record) error {
		keys = append(keys, fmt.Sprintf("%d:%s", partition, r.Key))
		return log.ErrStop
	}))
	f.equal(keys, "[0:c 1:d]")
}

func positions(f *fixture) {
	for _, want := range []string{"false", "true"} {
		lease, _, leave := f.join()
		position, saved, err := lease.Position(f.Context())
		f.must(err)
		if f.equal(saved, want); saved {
			f.equal(position.Offset, 7)
		}
		f.must(lease.Advance(f.Context(), log.Position{Offset: 7}))
		leave()
		f.reopen()
	}
}

func commits(f *fixture) {
	_, lease, leave := f.join()
	store, first := f.restore(lease, "[]", 0)
	f.must(store.Commit(f.Context(), log.Commit{Writes: []log.Write{f.write(0, "r=1")}, State: entries("a=1", "b=1"), Position: 3}))
	f.must(store.Commit(f.Context(), log.Commit{Writes: []log.Write{f.write(1, "r=2")}, State: entries("a", "b=2", "c=2"), Position: 5}))
	broken := log.Write{Topic: f.group.Stateless, Partition: 99, Entries: entries("r=4")}
	if store.Commit(f.Context(), log.Commit{Writes: []log.Write{f.write(0, "r=3"), broken}, State: entries("c=3"), Position: 9}) == nil {
		f.Fatal("a write to no partition was committed")
	}
	leave()
	f.reopen()
	_, lease, leave = f.join()
	defer leave()
	if _, second := f.restore(lease, "[b=2 c=2]", 5); second <= first {
		f.Fatalf("generation %d follows %d", second, first)
	}
	f.equal(f.contents(), "[0:r=1 1:r=2]")
}

func fencing(f *fixture) {
	stateless, lease, leave := f.join()
	old, _ := f.restore(lease, "[]", 0)
	current, _ := f.restore(lease, "[]", 0)
	commit := log.Commit{Writes: []log.Write{f.write(0, "r=1")}, State: entries("a=1"), Position: 1}
	if err := old.Commit(f.Context(), commit); !errors.Is(err, log.ErrFenced) {
		f.Fatalf("an earlier store: %v", err)
	}
	leave()
	for _, err := range []error{current.Commit(f.Context(), commit), stateless.Advance(f.Context(), log.Position{Offset: 1})} {
		if !errors.Is(err, log.ErrFenced) {
			f.Fatalf("after leaving: %v", err)
		}
	}
	_, lease, leave = f.join()
	defer leave()
	f.restore(lease, "[]", 0)
	f.equal(f.contents(), "[]")
}

func dropping(f *fixture) {
	stateless, lease, leave := f.join()
	store, _ := f.restore(lease, "[]", 0)
	f.must(store.Commit(f.Context(), log.Commit{State: entries("a=1"), Position: 1}))
	f.must(stateless.Advance(f.Context(), log.Position{Offset: 1}))
	if !errors.Is(f.log.Drop(f.Context(), f.group), log.ErrInUse) {
		f.Fatal("a group with a member was dropped")
	}
	leave()
	f.must(f.log.Drop(f.Context(), f.group))
	f.must(testutil.Await(10*time.Second, func() error {
		f.reopen()
		if _, err := f.log.Ends(f.Context(), f.group.Stateful); !errors.Is(err, log.ErrNoTopic) {
			return errors.New("the stateful topic is still there")
		}
		return nil
	}))
	_, err := f.log.Ensure(f.Context(), log.Topic{Name: f.group.Stateful, Partitions: 2})
	f.must(err)
	stateless, lease, leave = f.join()
	defer leave()
	f.restore(lease, "[]", 0)
	_, saved, err := stateless.Position(f.Context())
	f.equal([]any{saved, err}, []any{false, nil})
}

func ephemeralTopic(f *fixture) {
	topic, err := f.log.OpenEphemeralTopic(f.Context(), f.group.Name+".frames", 4)
	f.must(err)
	defer topic.Close()
	ctx, cancel := context.WithCancel(f.Context())
	var receiving sync.WaitGroup
	defer receiving.Wait()
	defer cancel()
	var mu sync.Mutex
	got := map[byte][]int{} // by a record's first byte, who received it
	for who, group := range []string{"", f.group.Name, f.group.Name} {
		receiving.Go(func() {
			_ = topic.Receive(ctx, group, func(value []byte) {
				mu.Lock()
				defer mu.Unlock()
				got[value[0]] = append(got[value[0]], who)
			})
		})
	}
	send := func(id byte, size int) {
		topic.Send(uint32(id), stored.Entry{Value: bytes.Repeat([]byte{id}, size)}, func(err error) { f.Error(err) })
	}
	receivers := func(id byte) []int {
		mu.Lock()
		defer mu.Unlock()
		return slices.Sorted(slices.Values(got[id]))
	}
	var id byte
	f.must(testutil.Await(time.Minute, func() error { // those before the receivers have joined are lost
		id++
		if send(id, 1); testutil.Await(time.Second, func() error { return expect(len(receivers(id)) == 2) }) != nil {
			return errors.New("no record arrives")
		}
		return expect(receivers(id)[0] == 0)
	}))
	f.must(testutil.Await(time.Minute, func() error {
		send(0, 16<<20)
		return testutil.Await(5*time.Second, func() error { return expect(len(receivers(0)) > 0) })
	}))
}

func expect(holds bool) error {
	if !holds {
		return errors.New("it does not hold")
	}
	return nil
}

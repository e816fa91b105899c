package embedded

import (
	"context"
	"maps"
	"sync"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

// ephemeralTopic hands each record straight to its receivers, whose own queues are the only buffer.
type ephemeralTopic struct {
	mu        sync.RWMutex
	receivers map[*receiver]bool
}

type receiver struct {
	group string
	visit func([]byte)
}

// OpenEphemeralTopic implements log.Log.
func (l *Log) OpenEphemeralTopic(_ context.Context, name string, _ int) (log.EphemeralTopic, error) {
	f, _ := l.ephemeralTopic.LoadOrStore(name, &ephemeralTopic{receivers: map[*receiver]bool{}})
	return f.(*ephemeralTopic), nil
}

func (f *ephemeralTopic) Send(_ uint32, entry stored.Entry, _ func(error)) {
	f.mu.RLock()
	receivers := maps.Clone(f.receivers)
	f.mu.RUnlock()
	served := map[string]bool{}
	for r := range receivers {
		if r.group == "" || !served[r.group] {
			served[r.group] = true
			r.visit(entry.Value)
		}
	}
}

func (f *ephemeralTopic) Receive(ctx context.Context, group string, visit func([]byte)) error {
	r := &receiver{group, visit}
	f.mu.Lock()
	f.receivers[r] = true
	f.mu.Unlock()
	<-ctx.Done()
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.receivers, r)
	return ctx.Err()
}

func (f *ephemeralTopic) Close() {}

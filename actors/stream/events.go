package stream

import (
	"context"
	"time"

	"troupe/actors/tree"
	"troupe/codecs/stored"
	"troupe/storage/log"
)

const (
	queuedEvents = 50_000
	writeEvery   = 100 * time.Millisecond
)

func (h *Hub) report(event []byte) {
	select {
	case h.events <- event:
	default:
		h.Unstored.Add(1)
	}
}

// writer stores the node's detections in batches, so that no stream waits for the log.
type writer struct {
	*Hub
	ticker              tree.Timer
	partitions, batches int
}

func (w *writer) Start(c *tree.Context) error {
	topic, err := w.Log.Ensure(c, w.Events)
	w.partitions, w.ticker = topic.Partitions, c.NewTimer(tick{})
	w.ticker.Set(writeEvery)
	return err
}

func (w *writer) Receive(c *tree.Context, _ any) error {
	defer w.ticker.Set(writeEvery)
	return w.write(c)
}

func (w *writer) write(ctx context.Context) error {
	if w.batches++; len(w.events) == 0 || w.partitions == 0 {
		return nil
	}
	batch := log.Write{Topic: w.Events.Name, Partition: int32(w.batches % w.partitions), Entries: make([]stored.Entry, len(w.events))}
	for i := range batch.Entries {
		batch.Entries[i].Value = <-w.events
	}
	err := w.Log.Append(ctx, batch)
	if err != nil { // some may be stored, so trying again could count them twice
		w.Unstored.Add(int64(len(batch.Entries)))
	}
	return err
}

func (w *writer) Stop() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = w.write(ctx) // it counts what is lost
}

package log

import (
	"context"
	"sync/atomic"
)

// WithPinnedTopic returns l for several readers of one topic. Once any has fetched, each later one fails with a
// DivergedError if the topic has been recreated, instead of reading the new topic from an offset of the old.
func WithPinnedTopic(l Log) Log { return &pinningLog{Log: l} }

type pinningLog struct {
	Log
	topicID atomic.Pointer[string]
}

func (l *pinningLog) Read(topic string, partition int32, from int64) (Reader, error) {
	position := Position{Offset: from}
	if id := l.topicID.Load(); id != nil {
		position.TopicID = *id
	}
	reader, err := l.Resume(topic, partition, position)
	if err != nil {
		return nil, err
	}
	return pinningReader{reader, l}, nil
}

type pinningReader struct {
	Reader
	log *pinningLog
}

func (r pinningReader) Next(ctx context.Context) (Fetch, error) {
	fetch, err := r.Reader.Next(ctx)
	if err == nil && r.log.topicID.Load() == nil {
		r.log.topicID.Store(new(fetch.Lineage.TopicID))
	}
	return fetch, err
}

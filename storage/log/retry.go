package log

import (
	"context"
	"errors"
)

// WithReadRetries returns l with readers that outlast an outage: Next retries ErrUnavailable until its context ends.
func WithReadRetries(l Log) Log { return retryingLog{l} }

type retryingLog struct{ Log }

func (l retryingLog) Read(topic string, partition int32, from int64) (Reader, error) {
	reader, err := l.Log.Read(topic, partition, from)
	if err != nil {
		return nil, err
	}
	return retryingReader{reader}, nil
}

type retryingReader struct{ Reader }

// Next adds no backoff, since the wrapped reader has backed off before it returns ErrUnavailable.
func (r retryingReader) Next(ctx context.Context) (Fetch, error) {
	for {
		fetch, err := r.Reader.Next(ctx)
		if !errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
			return fetch, err
		}
	}
}

package gateway

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"troupe/actors/channel"
	"troupe/codecs/wire"
	"troupe/engine/access"
	"troupe/engine/admission"
	"troupe/storage/log"
)

func (g *Gateway) postTopic(w http.ResponseWriter, r *http.Request, id *access.Identity) error {
	if err := id.Check(access.Publish, r.PathValue("topic")); err != nil { // before the body is read
		return err
	}
	topic, client, kind := r.PathValue("topic"), g.clientOf(r), r.Header.Get("Content-Type")
	if strings.HasPrefix(kind, "multipart/") {
		return wire.Errorf(wire.BadRequest, "send the events as the body, not as a form: with curl, use --data-binary")
	} else if err := toAPIError(g.Gate.Limiter(admission.Publish).Ask(requestOf(id, client, 1), time.Now())); err != nil {
		return err
	}
	body, release, err := g.readBody(w, r, MaxBody)
	defer release()
	if err != nil {
		return err
	}
	if strings.Contains(kind, "protobuf") {
		body, err = g.publisher.DecodeProtobuf(topic, body)
		if err != nil {
			return err
		}
	}
	accepted, err := g.Publish(r.Context(), id, client, topic, body)
	if err != nil {
		return err
	}
	return reply(w, map[string]int{"accepted": accepted})
}

// Publish stores all the events in body or none, within the quota of id's tenant and of the address client.
func (g *Gateway) Publish(ctx context.Context, id *access.Identity, client, topic string, body []byte) (int, error) {
	admit := func(eventCount int) error {
		return toAPIError(g.Gate.Limiter(admission.Publish).Take(requestOf(id, client, eventCount), time.Now()))
	}
	return g.publisher.Publish(ctx, id, topic, body, admit)
}

func (g *Gateway) getTopic(w http.ResponseWriter, r *http.Request, id *access.Identity) error {
	topic, query := r.PathValue("topic"), r.URL.Query()
	filter, err := g.Channels.Allow(r.Context(), id, channel.FeedPrefix+topic, keysOf(r))
	if err != nil {
		return err
	}
	selects, err := g.parseTimeRange(query, topic)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(g.Stopping, cancel)()
	if !id.Expires.IsZero() {
		defer time.AfterFunc(time.Until(id.Expires), cancel).Stop()
	}
	starts, ends, err := log.Bounds(ctx, g.Log, topic)
	if err != nil {
		return err
	}
	if query.Get("from") == "end" {
		starts = ends
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	pinned := log.WithPinnedTopic(g.Log)
	source := pinned
	follow, _ := strconv.ParseBool(query.Get("follow")) // checkQuery has refused any other value
	if follow {
		source = log.WithReadRetries(source)
	}
	out := &lineWriter{w: w, selects: selects, filter: filter, keyOf: g.Topology().NewKeyReader(topic)}
	err = log.ScanRanges(ctx, source, topic, starts, ends, func(_ int32, r *log.Record) error { return out.add(r) })
	err = errors.Join(err, out.flush())
	if err == nil && follow {
		err = followTopic(ctx, pinned, topic, ends, out)
	}
	if err != nil {
		panic(http.ErrAbortHandler) // breaks the connection, so that the client cannot take a part for the whole
	}
	return nil
}

func followTopic(ctx context.Context, source log.Log, topic string, from []int64, out *lineWriter) error {
	var writing sync.Mutex
	return log.Follow(ctx, source, topic, from, func(fetch log.Fetch) error {
		writing.Lock()
		defer writing.Unlock()
		for i := range fetch.Records {
			if err := out.add(&fetch.Records[i]); err != nil {
				return err
			}
		}
		return out.flush()
	})
}

// lineWriter writes records as JSON Lines.
type lineWriter struct {
	w       http.ResponseWriter
	selects recordFilter
	filter  *access.Filter
	keyOf   func([]byte) (string, bool)
	buf     []byte
}

func (l *lineWriter) add(r *log.Record) error {
	if !l.selects(r) {
		return nil
	}
	record := r.Value
	if l.filter != nil {
		key, ok := l.keyOf(record)
		if !ok || !l.filter.Shows(key) {
			return nil
		}
		record = l.filter.Project(key, record)
	}
	if l.buf = append(wire.AppendRecord(l.buf, record), '\n'); len(l.buf) < 64<<10 {
		return nil
	}
	return l.flush()
}

func (l *lineWriter) flush() error {
	err := write(l.w, l.buf)
	l.buf = l.buf[:0]
	return err
}

package channel

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"troupe/actors/tree"
	"troupe/codecs/settings"
	"troupe/codecs/wire"
	"troupe/engine/access"
	"troupe/engine/definition"
	"troupe/storage/log"
)

// A channel is named for a pipeline, or with one of these.
const (
	BucketsSuffix = "/buckets"
	FeedPrefix    = access.TopicPrefix
)

// View is what a directory knows of a pipeline.
type View struct {
	KeyFields  []string
	ShardPaths func() []string
	Overlay    Overlay // or nil
}

// Overlay adds to a view's rows what every node knows, such as who is online.
type Overlay interface {
	// Draw returns the row to show, or nil for none. The shards' row is nil if they have none, and must not be changed.
	Draw(id string, row []byte) []byte
	// Watch calls changed, which does not wait, with the ids to draw again, or with nil for all that are shown.
	// The first call has those that the overlay would show by itself.
	Watch(changed func(ids []string)) (stop func())
}

// Catalog is what the configuration offers. A reload replaces it.
type Catalog struct {
	Views map[string]View
	// TopicKeys has the fields that a grant's keys refer to in each topic.
	TopicKeys map[string][]string
	// TopicFormats says how to find those fields in a topic whose records are not plain JSON rows.
	TopicFormats map[string]definition.Pipeline
}

// NewKeyReader returns an access.KeyReader for a topic.
func (c *Catalog) NewKeyReader(topic string) func(record []byte) (key string, ok bool) {
	return access.KeyReader(c.TopicKeys[topic], c.TopicFormats[topic])
}

// Directory knows the channels that there can be, and starts each when it is first needed.
type Directory struct {
	Parent    *tree.Ref
	Transport tree.Transport
	Log       log.Log
	// Catalog returns what there is now.
	Catalog func() *Catalog
	// Gap returns the least time between a channel's updates that the node's load allows.
	Gap func() time.Duration

	mu sync.Mutex
}

// Names returns the views that an identity may subscribe to.
func (d *Directory) Names(id *access.Identity) []string {
	return slices.DeleteFunc(append([]string{}, slices.Sorted(maps.Keys(d.Catalog().Views))...), func(name string) bool { return id.Check(access.Subscribe, name) != nil })
}

// Allow returns what an identity may have of a channel. It tells whether one exists only to those who may have it.
func (d *Directory) Allow(ctx context.Context, id *access.Identity, name string, keys []json.RawMessage) (*access.Filter, error) {
	if topic, isFeed := strings.CutPrefix(name, FeedPrefix); isFeed {
		filter, err := id.Filter(access.Subscribe, name, d.Catalog().TopicKeys[topic], keys)
		if err != nil {
			return nil, err
		} else if err := log.CheckName(topic); err != nil {
			return nil, wire.Errorf(wire.BadRequest, "topic %.300v", err)
		}
		if d.Parent.Child(name) == nil {
			if _, err = d.Log.Ends(ctx, topic); errors.Is(err, log.ErrNoTopic) {
				return nil, wire.Errorf(wire.NotFound, "there is no topic named %s", topic)
			}
		}
		return filter, err
	}
	name = strings.TrimSuffix(name, BucketsSuffix)
	view, exists := d.Catalog().Views[name]
	if !exists && id.Check(access.Subscribe, name) == nil {
		return nil, wire.Errorf(wire.NotFound, "there is no view named %.100q; %s", name, settings.Suggest(name, d.Names(id)))
	}
	return id.Filter(access.Subscribe, name, view.KeyFields, keys)
}

// Subscribe subscribes to a channel that Allow has accepted. It returns the channel even
// if ctx ends first, since the subscription may then yet be taken.
func (d *Directory) Subscribe(ctx context.Context, name string, request Subscribe) (*tree.Ref, error) {
	for {
		ref, err := d.open(name)
		if err != nil {
			return nil, err
		}
		if err := ref.Call(ctx, request); !errors.Is(err, tree.ErrStopped) {
			return ref, err
		}
		select { // it is stopping or restarting
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return nil, errors.Join(ref.Failure(), ctx.Err())
		}
	}
}

// Renew ends a channel whose rows or keys have changed. Its subscribers come back by themselves, and are checked again.
func (d *Directory) Renew(name string) {
	for _, actorName := range []string{name, name + ".buckets"} {
		if ref := d.Parent.Child(actorName); ref != nil {
			ref.Stop()
		}
	}
}

func (d *Directory) open(name string) (*tree.Ref, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	actorName := strings.ReplaceAll(name, "/", ".")
	if ref := d.Parent.Child(actorName); ref != nil {
		return ref, nil
	}
	return d.Parent.Spawn(tree.Spec{Name: actorName, Kind: "channel", New: func() tree.Actor {
		if topic, isFeed := strings.CutPrefix(name, FeedPrefix); isFeed {
			return &channel{name: name, gap: d.Gap, every: feedBatchEvery, content: &feed{log: d.Log, topic: topic, keyOf: d.Catalog().NewKeyReader(topic)}}
		}
		pipeline, buckets := strings.CutSuffix(name, BucketsSuffix)
		v := d.Catalog().Views[pipeline]
		if v.ShardPaths == nil { // a reload has just removed it
			v.ShardPaths = func() []string { return nil }
		}
		return &channel{name: name, gap: d.Gap, every: batchEvery, content: &view{overlay: v.Overlay, parts: parts{post: d.Transport, paths: v.ShardPaths, buckets: buckets}}}
	}})
}

// once is a subscriber that takes only the snapshot's payload, or nil if the channel stops first.
type once chan []byte

func (o once) Ready() bool          { return len(o) == 0 }
func (o once) Push(m *wire.Message) { o.put(m.AppendRows(nil)) }
func (o once) Lost()                { o.put(nil) }

func (o once) put(payload []byte) {
	select {
	case o <- payload:
	default:
	}
}

// Snapshot returns a view's payload as it is now.
func (d *Directory) Snapshot(ctx context.Context, name string, filter *access.Filter) (payload []byte, err error) {
	for payload == nil && err == nil {
		subscriber := make(once, 1)
		var ref *tree.Ref
		if ref, err = d.Subscribe(ctx, name, Subscribe{Subscriber: subscriber, Filter: filter}); err == nil {
			payload = <-subscriber
		}
		if ref != nil {
			ref.Send(Unsubscribe{subscriber})
		}
	}
	return payload, err
}

// Package publish stores the events that clients send: it decodes them, checks them against the sender's grants and
// quota, and appends them to the log. It is independent of the protocol by which they arrive.
//
// Invariants:
//   - Publish succeeds only once every event is durable.
//   - If any event of a request is invalid or forbidden, none is stored.
//   - A sender that is limited to some keys cannot store an event that any pipeline would count under another key.
package publish

import (
	"context"
	"crypto/sha256"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/codecs/wire"
	"troupe/engine/access"
	"troupe/engine/definition"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// Topic is a topic's configuration.
type Topic struct {
	log.Topic
	// Key is the field whose value picks an event's partition.
	Key string
	// Implied means that the key is not the file's, but there to keep a reader's events in order.
	Implied bool
	Changes definition.Changes
	// Decode is set for a topic of protobuf.
	Decode func([]byte) ([]byte, error)
	// Descriptor is a hash of what Decode goes by.
	Descriptor [sha256.Size]byte
}

// Catalog is an immutable snapshot of a node's configuration. Two snapshots are compared with ==.
type Catalog interface {
	FindTopic(name string) (topic Topic, configured bool)
	// GetWriter describes the stage that writes a topic, or returns "" if clients may.
	GetWriter(topic string) string
	// GetKeyFormat returns the fields that a grant's keys refer to in a topic, and the format by which they are read.
	GetKeyFormat(topic string) (fields []string, format definition.Pipeline)
	// ListReaders returns the plans of the stages that read a topic.
	ListReaders(topic string) []*plan.Plan
}

// Publisher is safe for concurrent use.
type Publisher struct {
	log               log.Log
	getCatalog        func() Catalog
	destinations      sync.Map // name → *destination
	unconfiguredCount atomic.Int64
	acceptedCount     atomic.Int64
}

// New returns a publisher. getCatalog returns the current configuration.
func New(l log.Log, getCatalog func() Catalog) *Publisher {
	return &Publisher{log: l, getCatalog: getCatalog}
}

// GetAcceptedCount returns the number of events that Publish has stored.
func (p *Publisher) GetAcceptedCount() int64 { return p.acceptedCount.Load() }

// DecodeProtobuf turns one message of a protobuf topic into a body for Publish.
func (p *Publisher) DecodeProtobuf(topic string, message []byte) ([]byte, error) {
	settings, _ := p.getCatalog().FindTopic(topic)
	if settings.Decode == nil {
		return nil, wire.Errorf(wire.BadRequest, "the topic's configuration has no `format: protobuf`")
	}
	body, err := settings.Decode(message)
	if err != nil {
		return nil, wire.Errorf(wire.BadRequest, "%v", err)
	}
	return body, nil
}

// Publish stores the events in body, which is JSON, JSON Lines or CSV, and returns their number. It calls admit once
// they have passed every check, so that an invalid request uses no quota. An error of admit refuses the request.
func (p *Publisher) Publish(
	ctx context.Context, id *access.Identity, topic string, body []byte, admit func(eventCount int) error,
) (int, error) {
	catalog := p.getCatalog()
	keyFields, _ := catalog.GetKeyFormat(topic)
	allowed, err := id.Filter(access.Publish, topic, keyFields, nil)
	if err != nil {
		return 0, err
	}
	err = log.CheckName(topic)
	if err != nil {
		return 0, wire.Errorf(wire.BadRequest, "topic %.300v", err)
	}
	events, err := splitEvents(body)
	if err != nil {
		return 0, err
	}
	scope, err := checkKeys(catalog, allowed, topic, events)
	if err != nil {
		return 0, err
	}
	writer := catalog.GetWriter(topic)
	if writer != "" {
		return 0, wire.Errorf(wire.BadRequest, "%s is written by %s, and takes no events from clients", topic, writer)
	}
	err = admit(len(events))
	if err != nil {
		return 0, err
	}
	to, err := p.getDestination(ctx, catalog, topic)
	if err == nil && len(events) > 0 {
		err = p.log.Append(ctx, to.partitionEvents(topic, stored.JoinSender(id.Name(), scope), events)...)
	}
	if errors.Is(err, log.ErrDiskFull) {
		return 0, wire.Errorf(wire.DiskFull, "%v", err)
	}
	if err != nil {
		return 0, wire.AsAPIError(err)
	}
	p.acceptedCount.Add(int64(len(events)))
	return len(events), nil
}

func splitEvents(body []byte) ([][]byte, error) {
	events, err := event.Split(body)
	if errors.Is(err, event.ErrTooLarge) || errors.Is(err, event.ErrTooMany) {
		return nil, wire.Errorf(wire.TooLarge, "%v", err)
	}
	if err != nil {
		return nil, wire.Errorf(wire.BadRequest, "%v", err)
	}
	return events, nil
}

// checkKeys refuses events that any pipeline would count under a key that `allowed` does not have.
// It returns the keys that an upsert must hold the sender to, or nil if the topic has no upsert or allowed is nil.
func checkKeys(catalog Catalog, allowed *access.Filter, topic string, events [][]byte) (*stored.KeyScope, error) {
	if allowed == nil {
		return nil, nil
	}
	keyFields, format := catalog.GetKeyFormat(topic)
	var scope *stored.KeyScope
	keyReaders := []func([]byte) (string, bool){access.KeyReader(keyFields, format)}
	for _, plan := range catalog.ListReaders(topic) {
		if plan.Upserts() {
			scope = allowed.Scope()
			err := plan.CheckScope(scope.Fields)
			if err != nil {
				return nil, wire.Errorf(wire.Forbidden, "%v", err)
			}
		}
		if plan.Changes != format.Changes { // the stages of a topic with no `format` may differ
			keyReaders = append(keyReaders, access.KeyReader(keyFields, plan.Pipeline))
		}
	}
	for i, e := range events {
		for _, readKey := range keyReaders {
			key, ok := readKey(e)
			if ok && allowed.Shows(key) {
				continue
			}
			fields := strings.Join(keyFields, " and ")
			if key == "null" {
				return nil, wire.Errorf(wire.Forbidden, "event %d has no %s, which the token is limited by", i+1, fields)
			}
			return nil, wire.Errorf(wire.Forbidden, "the token does not grant the %s of event %d", fields, i+1)
		}
	}
	return scope, nil
}

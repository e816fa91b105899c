package kafka

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"troupe/codecs/stored"
	"troupe/codecs/wire"
	"troupe/storage/log"
)

// A namespace has no dot, so no two namespaces map names to the same topic.
var validNamespace = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,23}$`)

// namespace maps the names that a node uses to the names on Kafka. The zero value maps each name to itself.
type namespace struct {
	name         string
	sharedTopics []string
}

func (n namespace) validate() error {
	switch {
	case n.name == "" && len(n.sharedTopics) > 0:
		return fmt.Errorf("--shared-topics %s needs --namespace", strings.Join(n.sharedTopics, ","))
	case n.name != "" && (!validNamespace.MatchString(n.name) || log.IsInternal(n.name+".")):
		return fmt.Errorf(`--namespace %q: use up to 24 letters, digits, '_' and '-', other than "troupe"`, n.name)
	}
	for _, topic := range n.sharedTopics {
		err := log.CheckName(topic)
		if err != nil {
			return fmt.Errorf("--shared-topics: %w", err)
		}
	}
	return nil
}

// internalPrefix replaces log.InternalPrefix. It starts with that, so no client of any deployment can name such a topic.
func (n namespace) internalPrefix() string { return log.InternalPrefix + "ns." + n.name + "." }

// qualify returns the name on Kafka of a topic or a consumer group.
func (n namespace) qualify(name string) string {
	suffix, isInternal := strings.CutPrefix(name, log.InternalPrefix)
	switch {
	case n.name == "" || name == "" || slices.Contains(n.sharedTopics, name):
		return name
	case isInternal:
		return n.internalPrefix() + suffix
	}
	return n.name + "." + name
}

func (n namespace) qualifyGroup(group log.Group) log.Group {
	return log.Group{Name: n.qualify(group.Name), Stateless: n.qualify(group.Stateless), Stateful: n.qualify(group.Stateful)}
}

func (n namespace) qualifyWrites(writes []log.Write) ([]log.Write, error) {
	qualified := slices.Clone(writes)
	for i, write := range writes {
		err := n.checkWritable(write.Topic)
		if err != nil {
			return nil, err
		}
		qualified[i].Topic = n.qualify(write.Topic)
	}
	return qualified, nil
}

func (n namespace) checkWritable(topic string) error {
	if slices.Contains(n.sharedTopics, topic) {
		return wire.Errorf(wire.Forbidden, "%s is in --shared-topics, so it is read-only", topic)
	}
	return nil
}

// namespacedLog is a log whose topics and consumer groups are in a namespace.
// It does not embed the log, so that a method added to log.Log cannot bypass the mapping.
type namespacedLog struct {
	inner log.Log
	namespace
}

// Ensure neither creates nor alters a shared topic.
func (l *namespacedLog) Ensure(ctx context.Context, topic log.Topic) (log.Topic, error) {
	name := topic.Name
	topic.Name = l.qualify(name)
	if l.checkWritable(name) != nil {
		_, err := l.inner.Ends(ctx, name)
		if err != nil {
			return topic, err
		}
		topic = log.Topic{Name: name}
	}
	actual, err := l.inner.Ensure(ctx, topic)
	actual.Name = name
	return actual, err
}

func (l *namespacedLog) Append(ctx context.Context, writes ...log.Write) error {
	qualified, err := l.qualifyWrites(writes)
	if err != nil {
		return err
	}
	return l.inner.Append(ctx, qualified...)
}

func (l *namespacedLog) Starts(ctx context.Context, topic string) ([]int64, error) {
	return l.inner.Starts(ctx, l.qualify(topic))
}

func (l *namespacedLog) Ends(ctx context.Context, topic string) ([]int64, error) {
	return l.inner.Ends(ctx, l.qualify(topic))
}

func (l *namespacedLog) Read(topic string, partition int32, from int64) (log.Reader, error) {
	return l.inner.Read(l.qualify(topic), partition, from)
}

func (l *namespacedLog) Resume(topic string, partition int32, from log.Position) (log.Reader, error) {
	return l.inner.Resume(l.qualify(topic), partition, from)
}

func (l *namespacedLog) Trim(ctx context.Context, topic string, partition int32, below int64) error {
	err := l.checkWritable(topic)
	if err != nil {
		return err
	}
	return l.inner.Trim(ctx, l.qualify(topic), partition, below)
}

func (l *namespacedLog) Join(ctx context.Context, group log.Group, owner log.Owner) (func(), error) {
	return l.inner.Join(ctx, l.qualifyGroup(group), &namespacedOwner{owner, l.namespace, group})
}

func (l *namespacedLog) Positions(ctx context.Context, group, topic string) (map[int32]int64, error) {
	return l.inner.Positions(ctx, l.qualify(group), l.qualify(topic))
}

func (l *namespacedLog) Groups(ctx context.Context, match func(name string) bool) (map[string][]log.Member, error) {
	unqualify := func(name string) string { return log.InternalPrefix + strings.TrimPrefix(name, l.internalPrefix()) }
	qualified, err := l.inner.Groups(ctx, func(name string) bool {
		return strings.HasPrefix(name, l.internalPrefix()) && match(unqualify(name))
	})
	groups := map[string][]log.Member{}
	for name, members := range qualified {
		groups[unqualify(name)] = members
	}
	return groups, err
}

func (l *namespacedLog) Drop(ctx context.Context, group log.Group) error {
	return l.inner.Drop(ctx, l.qualifyGroup(group))
}

func (l *namespacedLog) OpenEphemeralTopic(ctx context.Context, name string, partitions int) (log.EphemeralTopic, error) {
	err := l.checkWritable(name)
	if err != nil {
		return nil, err
	}
	topic, err := l.inner.OpenEphemeralTopic(ctx, l.qualify(name), partitions)
	if err != nil {
		return nil, err
	}
	return namespacedFleeting{topic, l.namespace}, nil
}

func (l *namespacedLog) Release(group string)            { l.inner.Release(l.qualify(group)) }
func (l *namespacedLog) Sweep(ctx context.Context) error { return l.inner.Sweep(ctx) }
func (l *namespacedLog) Ping(ctx context.Context) error  { return l.inner.Ping(ctx) }
func (l *namespacedLog) Close() error                    { return l.inner.Close() }

type namespacedOwner struct {
	inner log.Owner
	namespace
	group log.Group // with unqualified names
}

func (o *namespacedOwner) Assigned(lease log.Lease) { o.inner.Assigned(namespacedLease{lease, o}) }

func (o *namespacedOwner) Revoked(leases []log.Lease, orderly bool) {
	var wrapped []log.Lease
	for _, lease := range leases {
		wrapped = append(wrapped, namespacedLease{lease, o})
	}
	o.inner.Revoked(wrapped, orderly)
}

// namespacedLease is a comparable value, so an owner can use it as a map key from Assigned to Revoked.
type namespacedLease struct {
	log.Lease
	owner *namespacedOwner
}

func (l namespacedLease) Topic() string {
	if l.Lease.Topic() == l.owner.qualify(l.owner.group.Stateful) {
		return l.owner.group.Stateful
	}
	return l.owner.group.Stateless
}

func (l namespacedLease) Open(ctx context.Context, restore func(stored.Entry, float64)) (log.Store, log.Restored, error) {
	store, restored, err := l.Lease.Open(ctx, restore)
	if err != nil {
		return nil, restored, err
	}
	return namespacedStore{store, l.owner.namespace}, restored, nil
}

type namespacedStore struct {
	log.Store
	namespace
}

func (s namespacedStore) Commit(ctx context.Context, commit log.Commit) (err error) {
	commit.Writes, err = s.qualifyWrites(commit.Writes)
	if err != nil {
		return err
	}
	return s.Store.Commit(ctx, commit)
}

type namespacedFleeting struct {
	log.EphemeralTopic
	namespace
}

func (f namespacedFleeting) Receive(ctx context.Context, group string, visit func([]byte)) error {
	return f.EphemeralTopic.Receive(ctx, f.qualify(group), visit)
}

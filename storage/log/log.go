// Package log is the one interface through which everything durable goes.
// The packages embedded and kafka implement it, and logtest holds both to the same behaviour.
package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"troupe/codecs/stored"
)

// Errors that callers tell apart.
var (
	ErrNoTopic  = errors.New("the topic does not exist")
	ErrTrimmed  = errors.New("the log does not have this offset")
	ErrFenced   = errors.New("another owner has taken the partition")
	ErrInUse    = errors.New("the group has members")
	ErrDiskFull = errors.New("the disk is full")
	// ErrUnavailable is a reader's error after it has retried for a while. The reader stays usable.
	ErrUnavailable = errors.New("the partition is unavailable")
)

const (
	// InternalPrefix starts the names of the topics and groups that Troupe keeps for itself.
	InternalPrefix = "troupe."
	// Unlimited is the retention that deletes nothing.
	Unlimited = -1
)

// Log is a set of partitioned topics.
type Log interface {
	// Ensure makes a topic if it is missing, applies those settings that are not zero, and returns the
	// topic as it is. It never lowers the number of partitions.
	Ensure(ctx context.Context, topic Topic) (Topic, error)
	// Append returns nil only once every write is durable. After an error, some may be stored.
	Append(ctx context.Context, writes ...Write) error
	// Starts returns the first offset that each partition still has.
	Starts(ctx context.Context, topic string) ([]int64, error)
	// Ends returns the offset after each partition's last record.
	Ends(ctx context.Context, topic string) ([]int64, error)
	// Read returns a reader of one partition's committed records.
	Read(topic string, partition int32, from int64) (Reader, error)
	// Resume is Read from a saved position. The reader fails with a DivergedError if from has another lineage.
	Resume(topic string, partition int32, from Position) (Reader, error)
	// Trim deletes a partition's records below an offset.
	Trim(ctx context.Context, topic string, partition int32, below int64) error
	// Sweep applies retention where the log does not do so by itself. It spares what joined groups have not read.
	Sweep(ctx context.Context) error
	// Join makes owner a member of a group until leave is called.
	Join(ctx context.Context, group Group, owner Owner) (leave func(), err error)
	// Release lets Sweep delete what a group has not read, once its member has left. The group keeps its state.
	Release(group string)
	// Positions returns the offsets that a group has saved or committed in a topic, by partition.
	Positions(ctx context.Context, group, topic string) (map[int32]int64, error)
	// Groups returns the internal groups whose names match, each with its members on any node.
	Groups(ctx context.Context, match func(name string) bool) (map[string][]Member, error)
	// Drop deletes a group that has no members: its positions, its state and its stateful topic.
	Drop(ctx context.Context, group Group) error
	// OpenEphemeralTopic opens a topic that is not durable, and makes it if it is missing.
	OpenEphemeralTopic(ctx context.Context, name string, partitions int) (EphemeralTopic, error)
	// Ping returns why the log cannot take records now, or nil.
	Ping(ctx context.Context) error
	Close() error
}

// Topic is a topic's settings.
type Topic struct {
	Name           string
	Partitions     int
	Replicas       int
	Retention      time.Duration
	RetentionBytes int64 // for each partition
	// Compact lets the log forget all but the last record of each key, and that too if it has no value.
	// A reader may then see such a record again, or fail with ErrTrimmed.
	Compact bool
	// RecordBytes raises a new topic's limit on the size of a record, as far as the broker allows.
	RecordBytes int
}

// Or fills t's zero settings from those of other.
func (t Topic) Or(other Topic) Topic {
	t.Partitions, t.Replicas = cmp.Or(t.Partitions, other.Partitions), cmp.Or(t.Replicas, other.Replicas)
	t.Retention, t.RetentionBytes = cmp.Or(t.Retention, other.Retention), cmp.Or(t.RetentionBytes, other.RetentionBytes)
	return t
}

// Defaults are the settings of a new topic. There are fewer replicas if there are fewer brokers.
var Defaults = Topic{Partitions: 6, Replicas: 3, Retention: 7 * 24 * time.Hour, RetentionBytes: Unlimited}

var validName = regexp.MustCompile(`^[A-Za-z0-9_-][A-Za-z0-9._-]{0,199}$`)

// CheckName refuses a name that is not for a user's topic.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%q is not a valid name: use up to 200 letters, digits, '.', '_' and '-'", name)
	}
	if IsInternal(name) || strings.HasPrefix(name, "__") {
		return fmt.Errorf("%q is reserved: names that start with %q or \"__\" are internal", name, InternalPrefix)
	}
	return nil
}

// IsInternal reports whether Troupe keeps a topic for itself.
func IsInternal(topic string) bool { return strings.HasPrefix(topic, InternalPrefix) }

// Write is records for one partition, in order.
type Write struct {
	Topic     string
	Partition int32
	Entries   []stored.Entry
	// Sender is who they came from, if that is known.
	Sender string
	// Arrival is set for records that are copied to Kafka, which then gives it in place of its own.
	Arrival int64
}

// Record is an entry as it is read.
type Record struct {
	stored.Entry
	Offset int64
	// Arrival, in epoch ns, is the time of appending. For a topic that does not keep that,
	// it is the earlier of the producer's timestamp and the time of reading.
	Arrival int64
	Sender  []byte
}

// Fetch is a run of records. It has none if only the log's own markers lie below Next.
type Fetch struct {
	Records []Record
	Next    int64
	// Lineage is that of the position at Next. All the records have its leader epoch.
	Lineage Lineage
}

// Reader reads one partition in order.
type Reader interface {
	// Next waits until it can move on. The fetch is valid until the next call.
	// It fails with ErrTrimmed rather than skip records.
	Next(ctx context.Context) (Fetch, error)
	Close()
}

// Group is owners who share the partitions of two topics.
type Group struct {
	Name string
	// Stateless partitions have only a position. Stateful ones have state as well. Either may be left out.
	Stateless, Stateful string
}

// Topics returns the group's topics.
func (g Group) Topics() []string {
	return slices.DeleteFunc([]string{g.Stateful, g.Stateless}, func(topic string) bool { return topic == "" })
}

// Member is a node in a group.
type Member struct {
	Name, Host string
	// Fingerprint tells nodes of the same name apart. It is empty if the node's release does not send one.
	Fingerprint string
}

// Owner is told which partitions it owns. Calls do not overlap.
type Owner interface {
	Assigned(Lease)
	// Revoked returns once work on the partitions has stopped. If orderly, they may still commit until then.
	Revoked(leases []Lease, orderly bool)
}

// Lease is the ownership of one partition.
type Lease interface {
	Topic() string
	Partition() int32

	// Position returns what was last given to Advance.
	Position(ctx context.Context) (position Position, saved bool, err error)
	// Advance saves the position in a stateless partition. An unknown lineage is saved as that of the present topic.
	Advance(ctx context.Context, position Position) error

	// Open fences every earlier Store of a stateful partition, and streams the state that they committed to restore,
	// with the share of it that has been read. A later entry replaces an earlier one, and a nil value deletes.
	// An entry is valid until restore returns.
	Open(ctx context.Context, restore func(entry stored.Entry, share float64)) (Store, Restored, error)
}

// Restored is where a partition's commits have left off.
type Restored struct {
	Position int64
	// Generation is greater than that of every earlier Open.
	Generation int64
}

// Store commits for one partition. After an error, the commit may or may not have happened: Open anew.
type Store interface {
	Commit(ctx context.Context, commit Commit) error
	Close()
}

// Commit is stored whole or not at all.
type Commit struct {
	Writes []Write
	// State entries with a nil value delete their key.
	State    []stored.Entry
	Position int64
}

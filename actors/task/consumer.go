package task

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"time"

	"troupe/actors/pipeline"
	"troupe/actors/tree"
	"troupe/storage/log"
)

// Consumer is a task that takes each record of a topic at least once, in order within its partition.
type Consumer struct {
	Name, Kind string
	Log        log.Log
	Topic      log.Topic
	// Purpose is part of its group's name, so that with another, it starts over.
	Purpose string
	// Since leaves out earlier arrivals, the first time that it runs.
	Since time.Time
	// SkipDeleted makes it report records that retention has deleted unread, and go on. Otherwise it stops there.
	SkipDeleted bool
	// Gather is the least time between two calls that have few records.
	Gather time.Duration
	// Take is tried again with the same records until it returns nil. It cannot keep them.
	Take func(c *tree.Context, partition int32, records []log.Record) error
}

// Start spawns the consumer under parent.
func (c Consumer) Start(parent *tree.Ref) (*Task, error) {
	groupName := fmt.Sprintf("%s%s.%s.%.4x", log.InternalPrefix, c.Kind, c.Name, sha256.Sum256([]byte(c.Purpose)))
	return Start(parent, Config{
		Name: c.Name, Kind: c.Kind, Log: c.Log, Topics: []log.Topic{c.Topic},
		Group: log.Group{Name: groupName, Stateless: c.Topic.Name},
		NewWorkers: func(lease log.Lease) []tree.Spec {
			newActor := func() tree.Actor { return &consumer{Consumer: c, lease: lease, parent: parent} }
			return []tree.Spec{{Name: strconv.Itoa(int(lease.Partition())), Kind: "consumer", New: newActor}}
		},
	})
}

type consumer struct {
	Consumer
	parent *tree.Ref // of the task
	lease  log.Lease
	reader log.Reader
	credit tree.Credit
}

func (k *consumer) Start(c *tree.Context) error {
	start, end, err := k.fetchBounds(c)
	if err != nil {
		return err
	}
	position, saved, err := k.lease.Position(c)
	if err == nil && !saved {
		position.Offset, err = log.FindOffset(c, k.Log, k.Topic.Name, k.lease.Partition(), start, end, k.Since)
	}
	if err == nil {
		err = k.openReader(c, position)
	}
	if err != nil {
		return err
	}
	k.credit = tree.NewCredit(1)
	var notBefore time.Time
	tree.Pump(c, k.credit, func(context.Context) (log.Fetch, error) {
		const many = 500
		time.Sleep(time.Until(notBefore))
		fetch, err := k.fetch(c)
		if len(fetch.Records) < many {
			notBefore = time.Now().Add(k.Gather)
		}
		return fetch, err
	})
	return nil
}

// fetchBounds returns the partition's start and end offsets.
func (k *consumer) fetchBounds(ctx context.Context) (start, end int64, err error) {
	partition := int(k.lease.Partition())
	starts, ends, err := log.Bounds(ctx, k.Log, k.Topic.Name)
	if err != nil {
		return 0, 0, err
	}
	if partition < len(ends) {
		return starts[partition], ends[partition], nil
	}
	// The topic was recreated with fewer partitions, and a group member forgets the others only if it joins again.
	err = fmt.Errorf("%s no longer has partition %d", k.Topic.Name, partition)
	task := k.parent.Child(k.Name)
	if task != nil {
		task.Fail(err)
	}
	return 0, 0, err
}

// openReader saves the position before it reads, so that a restart neither applies Since again nor misses a deletion.
func (k *consumer) openReader(ctx context.Context, position log.Position) (err error) {
	k.Stop()
	err = k.lease.Advance(ctx, position)
	if err == nil {
		k.reader, err = k.Log.Resume(k.Topic.Name, k.lease.Partition(), position)
	}
	return err
}

func (k *consumer) fetch(c *tree.Context) (log.Fetch, error) {
	for {
		fetch, err := k.reader.Next(c)
		if !errors.Is(err, log.ErrTrimmed) {
			return fetch, err
		}
		offset, err := k.findResumeOffset(c, err)
		if err == nil {
			err = k.openReader(c, log.Position{Offset: offset})
		}
		if err != nil {
			return log.Fetch{}, err
		}
	}
}

// findResumeOffset takes the error of a reader whose position is no longer valid. It fails if the consumer must stop.
func (k *consumer) findResumeOffset(c *tree.Context, cause error) (int64, error) {
	start, _, err := k.fetchBounds(c)
	if err != nil {
		return 0, err
	}
	diverged, isDiverged := errors.AsType[*log.DivergedError](cause)
	if isDiverged {
		offset := max(diverged.ResumeOffset, start)
		c.Retrying(fmt.Errorf("%w; reading it again from offset %d", cause, offset))
		return offset, nil
	}
	resetOffset, err := pipeline.FindResetOffset(c, k.Log, k.Topic.Name, k.lease.Partition())
	if err != nil || start <= resetOffset {
		return start, err
	}
	loss := fmt.Errorf("records below offset %d were deleted before they were read (%w)", start, cause)
	if !k.SkipDeleted {
		return 0, fmt.Errorf("%w. To go on with what is left, run `troupe reset %s.%s`", loss, k.Kind, k.Name)
	}
	c.Retrying(loss)
	return start, nil
}

func (k *consumer) Receive(c *tree.Context, message any) error {
	fetch := message.(log.Fetch)
	if len(fetch.Records) > 0 {
		if err := k.Take(c, k.lease.Partition(), fetch.Records); err != nil {
			return err
		}
	}
	defer k.credit.Give()
	return k.lease.Advance(c, log.Position{Offset: fetch.Next, Lineage: fetch.Lineage})
}

func (k *consumer) Stop() {
	if k.reader != nil {
		k.reader.Close()
	}
}

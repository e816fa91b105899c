package node

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"

	"troupe/actors/alarms"
	"troupe/actors/pipeline"
	"troupe/actors/task"
	"troupe/engine/alarm"
	"troupe/storage/log"
	"troupe/storage/log/embedded"
)

// This file has what is done to the log of a node that is not running.

func (o Options) resolved() (Options, error) {
	address, err := net.ResolveTCPAddr("tcp", cmp.Or(o.Listen, DefaultListen))
	if err != nil {
		return o, err
	}
	return o.withDefaults(address), nil
}

// HasLog reports whether the options' data directory has an embedded log.
func (o Options) HasLog() bool {
	o, err := o.resolved()
	if err == nil {
		_, err = os.Stat(o.logDir())
	}
	return err == nil
}

// Reset deletes a pipeline's state, results and rejects from the log that the options name.
// It also takes an actor, the view "devices", and "alarm." with a rule's name, whose alarms it clears.
// With "sink.", "webhook." or "registry-feed." and a name, it deletes that consumer's positions.
// Results is empty, or a topic that it wrote earlier, which is emptied in place of its present one.
func Reset(ctx context.Context, options Options, name, results string) error {
	options, err := options.resolved()
	if err != nil {
		return err
	}
	l, err := options.openLog()
	if err != nil {
		return err
	}
	return errors.Join(reset(ctx, l, name, results), l.Close())
}

func reset(ctx context.Context, l log.Log, name, results string) error {
	if task.IsConsumerName(name) && results == "" {
		return task.ResetConsumer(ctx, l, name)
	}
	rule, isRule := strings.CutPrefix(name, alarm.StagePrefix)
	if err := pipeline.Reset(ctx, l, name, results); err != nil || !isRule {
		return err
	}
	ends, err := l.Ends(ctx, alarm.Topic)
	if err != nil {
		return err
	}
	writes, err := alarms.Clearings(ctx, l, rule, ends)
	if err != nil {
		return err
	}
	return l.Append(ctx, writes...)
}

// Restore makes the data directory that the options name from a backup.
func Restore(options Options, backup io.Reader) error {
	options, err := options.resolved()
	if err != nil {
		return err
	}
	return embedded.Restore(options.logDir(), backup, options.Logger)
}

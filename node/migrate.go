package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"troupe/actors/device"
	"troupe/actors/pipeline"
	"troupe/actors/task"
	"troupe/codecs/stored"
	"troupe/config"
	"troupe/connectors/poller"
	"troupe/engine/alarm"
	"troupe/engine/geofence"
	"troupe/engine/operator/process"
	"troupe/engine/plan"
	"troupe/gateway"
	"troupe/storage/log"
	"troupe/storage/log/embedded"
)

// oldSuffix ends the name under which Migrate keeps what a node has computed.
const oldSuffix = ".old"

// Migrate copies an embedded log to the options' Kafka, which must have none of its records yet.
// Inputs keep their names, and windows are computed again there. It tells progress of each topic.
func Migrate(ctx context.Context, c config.Config, options Options, progress func(topic string, records int)) (err error) {
	if options, err = options.resolved(); err != nil {
		return err
	} else if options.Kafka.Brokers == nil {
		return errors.New("name the brokers with --kafka")
	} else if _, err := os.Stat(options.logDir()); err != nil {
		return fmt.Errorf("there is no log in %s; name the node's directory with --data", options.Data)
	}
	from, err := embedded.Open(options.logDir(), options.Logger)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := cmp.Or(checkActors(ctx, c, from), checkWebhooks(ctx, c, from)); err != nil {
		return err
	}
	to, err := options.openLog()
	if err != nil {
		return err
	}
	defer to.Close()
	var copies []func() error
	for _, topic := range from.Topics() {
		name := topic.Name
		if topic.Name = migrated(c, topic); topic.Name == "" {
			continue
		}
		if _, err := to.Ensure(ctx, topic); err != nil {
			return err
		} else if starts, ends, err := log.Bounds(ctx, to, topic.Name); err != nil || !slices.Equal(starts, ends) {
			return cmp.Or(err, fmt.Errorf("%s on Kafka has records already, and they would be doubled: delete that topic first", topic.Name))
		}
		copies = append(copies, func() error { return copyTopic(ctx, from, name, to, topic, progress) })
		if topic.Name == name && !log.IsInternal(name) {
			copies = append(copies, func() error { return task.MigratePositions(ctx, from, to, name) })
		}
	}
	for _, plan := range keyedPlans(c) { // their state is older than the input that is retained
		if keepsName(c, plan.From) {
			copies = append(copies, func() error { return pipeline.MigrateState(ctx, from, to, plan) })
		}
	}
	for i := 0; i < len(copies) && err == nil; i++ {
		err = copies[i]()
	}
	return err
}

// checkActors refuses a log with an actor that only its own program can carry.
func checkActors(ctx context.Context, c config.Config, l log.Log) error {
	builds, err := pipeline.Builds(ctx, l)
	for name, build := range builds {
		if build.Kind == config.ActorKind && !slices.ContainsFunc(c.Actors, func(p *process.KeyedProcessFunction) bool {
			return p.Plan.Definition == build.Definition && p.Plan.Name == name
		}) {
			return fmt.Errorf("the log has the state of the actor %s: call troupe.Migrate from the Go program that has it, or if it is gone, delete its state and its output with `troupe reset %[1]s`", name)
		}
	}
	return err
}

// checkWebhooks refuses a log with undelivered alarms, since no webhook reads the topic that they are copied to.
func checkWebhooks(ctx context.Context, c config.Config, l log.Log) error {
	for _, rule := range c.Alarms {
		if rule.Webhook == nil {
			continue
		}
		name := "webhook." + rule.Input.Name
		unreadCount, err := task.CountUnread(ctx, l, name, alarm.Topic)
		if err != nil {
			return err
		} else if unreadCount > 0 {
			return fmt.Errorf("%s has not read the last %d alarm records: run the node until it has delivered them, "+
				"or give them up with `troupe reset %[1]s`", name, unreadCount)
		}
	}
	return nil
}

func keyedPlans(c config.Config) (plans []*plan.Plan) {
	for _, a := range c.Alarms {
		rule, _ := a.Compile(&geofence.Set{}, false) // as it was when the file was read
		plans = append(plans, rule.Plan)
	}
	for _, program := range c.ListProcessFunctions() {
		plans = append(plans, program.Plan)
	}
	return plans
}

func keepsName(c config.Config, topic string) bool {
	return migrated(c, log.Topic{Name: topic}) == topic
}

// emitsAgain reports whether an actor that writes a topic will start anew, as it does if its input is computed again.
func emitsAgain(c config.Config, topic string) bool {
	for i, actor := range c.Actors {
		others := c // so that a circle of actors ends
		if others.Actors = slices.Concat(c.Actors[:i], c.Actors[i+1:]); actor.Plan.To == topic && !keepsName(others, actor.Plan.From) {
			return true
		}
	}
	return false
}

// migrated returns a topic's name on Kafka, or "" if it stays behind.
func migrated(c config.Config, topic log.Topic) string {
	name := topic.Name
	switch {
	case name == gateway.AuditTopic.Name, topic.Compact && name != log.InternalPrefix+device.SessionsTable:
		return name
	case log.IsInternal(name), slices.ContainsFunc(c.Sources, func(s poller.Source) bool { return s.Topic.Name == name }),
		slices.ContainsFunc(c.Devices.Feeds, func(feed log.Topic) bool { return feed.Name == name }):
		return ""
	case c.FindWriter(name) != nil, strings.HasSuffix(name, ".rejects"), name == alarm.Topic && c.Alarms != nil, emitsAgain(c, name):
		return name + oldSuffix
	}
	return name
}

func copyTopic(ctx context.Context, from log.Log, name string, to log.Log, topic log.Topic, progress func(string, int)) error {
	starts, err := from.Starts(ctx, name)
	for p := int32(0); int(p) < len(starts) && !topic.Compact && err == nil; p++ {
		if starts[p] > 0 {
			err = markTrimmed(ctx, to, topic.Name, p)
		}
	}
	if err != nil {
		return err
	}
	var writes []log.Write
	count, size := 0, 0
	flush := func() error {
		err := to.Append(ctx, writes...)
		writes, size = nil, 0
		return err
	}
	err = log.ScanAll(ctx, from, name, func(partition int32, r *log.Record) error {
		writes = append(writes, log.Write{
			Topic: topic.Name, Partition: partition, Sender: string(r.Sender), Arrival: r.Arrival,
			Entries: []stored.Entry{{Key: append([]byte(nil), r.Key...), Value: append([]byte(nil), r.Value...)}},
		})
		if count, size = count+1, size+len(r.Value)+200; size < 4<<20 {
			return nil
		}
		return flush()
	})
	if err = cmp.Or(err, flush()); err == nil && count > 0 {
		progress(topic.Name, count)
	}
	return err
}

// markTrimmed makes a partition start above 0, which tells a pipeline that retention has cut into its oldest windows.
func markTrimmed(ctx context.Context, l log.Log, topic string, partition int32) error {
	if err := l.Append(ctx, log.Write{Topic: topic, Partition: partition, Entries: make([]stored.Entry, 1)}); err != nil {
		return err
	}
	ends, err := l.Ends(ctx, topic)
	if err != nil {
		return err
	}
	return l.Trim(ctx, topic, partition, ends[partition])
}

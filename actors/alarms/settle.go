package alarms

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/alarm"
	"troupe/storage/log"
)

// Clearings returns the records that clear what a rule has left raised in the topic, below an offset for each partition.
// It goes by the topic, since the rule's state can be read only by its owners.
func Clearings(ctx context.Context, l log.Log, rule string, below []int64) (writes []log.Write, err error) {
	type raising struct {
		alarm.Record
		key       []byte
		partition int32
	}
	open := map[string]raising{}
	err = log.ScanAll(ctx, l, alarm.Topic, func(partition int32, r *log.Record) error {
		var a alarm.Record
		if int(partition) >= len(below) || r.Offset >= below[partition] {
			return log.ErrStop
		} else if json.Unmarshal(r.Value, &a) != nil || a.Alarm != rule {
			return nil
		}
		if _, paired := open[a.ID]; paired { // in either order, since partitions may have been added in between
			delete(open, a.ID)
		} else {
			open[a.ID] = raising{a, bytes.Clone(r.Key), partition}
		}
		return nil
	})
	for _, a := range open {
		if cleared := a.Cleared(); a.State != cleared.State {
			cleared.Time = time.Now().UTC()
			record, _ := json.Marshal(cleared) // its parts are JSON already
			writes = append(writes, log.Write{Topic: alarm.Topic, Partition: a.partition, Entries: []stored.Entry{{Key: a.key, Value: record}}})
		}
	}
	return writes, err
}

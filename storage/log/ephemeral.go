package log

import (
	"context"
	"time"

	"troupe/codecs/stored"
)

// The settings of a fleeting topic.
const (
	FleetingRetention   = 30 * time.Second
	FleetingRecordBytes = 17 << 20
)

// EphemeralTopic is a topic whose records are worthless when old. Any of them may be lost.
type EphemeralTopic interface {
	// Send does not wait. Records of one lane go to one partition, and lanes that follow each other lie far apart.
	// If it learns that the record is lost, it calls failed.
	Send(lane uint32, entry stored.Entry, failed func(error))
	// Receive shows visit the values that are sent from now on, until ctx ends. The members of a group share them,
	// and with no group, it gets all. Visit must not wait.
	Receive(ctx context.Context, group string, visit func(value []byte)) error
	Close()
}

package log

// Position is the next offset to read in a partition.
type Position struct {
	Offset int64
	Lineage
}

// Lineage identifies the records before an offset. Kafka reuses offsets after a topic is recreated or a partition
// is truncated, and a reader detects that by comparing lineages. The zero value is unknown, and matches any partition.
type Lineage struct {
	TopicID string
	// LeaderEpoch is that of the last record read. It is valid only if HasLeaderEpoch is true.
	LeaderEpoch    int32
	HasLeaderEpoch bool
}

// DivergedError means that a partition no longer has the records that a reader has read. It matches ErrTrimmed.
type DivergedError struct {
	Reason string
	// ResumeOffset is at or below the first offset whose record differs. It may be below the partition's start.
	ResumeOffset int64
}

func (e *DivergedError) Error() string { return e.Reason }
func (e *DivergedError) Unwrap() error { return ErrTrimmed }

// ExceedsOffsets reports whether any of offsets is above the same partition's limit. A partition that limits lacks
// has the limit zero.
func ExceedsOffsets(offsets, limits []int64) bool {
	for partition, offset := range offsets {
		if offset > 0 && (partition >= len(limits) || offset > limits[partition]) {
			return true
		}
	}
	return false
}

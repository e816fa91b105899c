package executor

import (
	"fmt"

	"troupe/codecs/stored"
)

// checkLeaderEpoch fails if b shows that its partition was truncated below the offset that the shard has reached.
// Leader epochs never decrease along a partition, so a newer epoch at an offset that the shard has had is another
// record. The source cannot detect that alone, since its saved position lags behind the shards.
func checkLeaderEpoch(source *stored.Source, b *stored.Batch) error {
	had, read := source.LastRecord, b.EpochStart
	if had == nil || read == nil || read.LeaderEpoch <= had.LeaderEpoch || read.Offset > had.Offset {
		return nil
	}
	return fmt.Errorf("%w: partition %d was truncated, and offsets %d to %d now have other records",
		ErrInputLost, b.Source, read.Offset, had.Offset)
}

// recordLeaderEpoch notes the last record of a batch that the shard has applied.
func recordLeaderEpoch(source *stored.Source, b *stored.Batch) {
	if b.EpochStart != nil {
		source.LastRecord = &stored.EpochOffset{LeaderEpoch: b.EpochStart.LeaderEpoch, Offset: b.To - 1}
	}
}

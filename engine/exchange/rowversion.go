package exchange

// A RowVersion orders the versions of a row. They can lie in several partitions: if the topic had no key or another
// one, or has been given more. It is the arrival in µs, and then the partition.
type RowVersion = int64

const versionPartitionBits = 10

func newRowVersion(arrival int64, partition int32) RowVersion {
	return arrival/1000<<versionPartitionBits | int64(partition)%(1<<versionPartitionBits)
}

// IsOutdated reports whether a version came before one that has been read. Within a partition none does, whatever a producer's clock says.
func IsOutdated(version, read RowVersion) bool {
	return version < read && (version^read)%(1<<versionPartitionBits) != 0
}

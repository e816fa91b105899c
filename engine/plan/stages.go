package plan

import "troupe/engine/definition"

// Stage is an operator, and the exchange that brings it its rows. Each shard runs its part of every stage.
type Stage struct {
	Operator     OperatorKind
	Partitioning Partitioning
}

// OperatorKind names a package under engine/operator.
type OperatorKind uint8

// The operators.
const (
	Window OperatorKind = iota
	Normalize
	Process
)

// Partitioning says which shard of a stage gets a row.
type Partitioning uint8

// The partitionings.
const (
	ByKey Partitioning = iota
	ByID
	// Singleton sends all rows to the first shard.
	Singleton
)

func listStages(pipeline definition.Pipeline) []Stage {
	aggregate := Stage{Window, ByKey}
	switch {
	case !pipeline.Upserts():
		return []Stage{aggregate}
	case pipeline.Changes == definition.Debezium:
		// One change can involve two ids: a new primary key takes the unchanged TOAST values of the deleted row,
		// and a deletion may name its row by the primary key alone, which need not be the id.
		return []Stage{{Normalize, Singleton}, aggregate}
	}
	return []Stage{{Normalize, ByID}, aggregate}
}

// CountInputs returns the number of words in a row of a stage's batches.
func (p *Plan) CountInputs(stage int) int {
	if stage == 0 {
		return len(p.Inputs)
	}
	return p.IDInput + 1 // the inputs before the id, and the row's kind
}

// maxExchangeShards bounds a plan with several stages, since each shard tells every other its offset in each partition.
const maxExchangeShards = 32

// CountShards returns the number of shards for a new build, whose input has partitionCount partitions.
func (p *Plan) CountShards(partitionCount int) int {
	if len(p.Stages) > 1 {
		return min(partitionCount, maxExchangeShards)
	}
	return partitionCount
}

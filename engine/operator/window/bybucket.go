package window

import (
	"bytes"
	"strconv"

	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
	"troupe/engine/rowkey"
)

// MaxViewBuckets is how many of a long window's newest buckets its view by bucket has.
const MaxViewBuckets = 600

// cellID appends what names one key's row for one bucket.
func cellID(buf, key []byte, bucket int64) []byte {
	return strconv.AppendInt(append(append(buf, key...), rowkey.Separator), bucket, 10)
}

// viewByBucket writes a row for each cell of the live view, or for those with these ids, and says until when they hold.
func (o *Operator) viewByBucket(now int64, ids *accumulator.Keys, writer *rowWriter) (until int64) {
	g := &o.Plan.Grid
	first := max(o.strategy.findFirstOpenBucket(now), g.FindBucket(now)+1-MaxViewBuckets)
	write := func(bucket int64, rows *accumulator.Table, row int) {
		if start := g.BucketStart(bucket); row >= 0 && start >= o.WholeFrom {
			writer.liveCell(cellID(nil, rows.Keys().Key(row), bucket), start, g.BucketStart(bucket+1), rows, row)
		}
	}
	if ids == nil {
		for _, bucket := range o.buckets.Between(first, eventtime.Forever) {
			for rows := range bucket.Pages() {
				for row := range rows.Len() {
					write(bucket.Index, rows, row)
				}
			}
		}
	}
	for i := 0; ids != nil && i < ids.Len(); i++ {
		id := ids.Key(i)
		split := bytes.LastIndexByte(id, rowkey.Separator)
		index, _ := strconv.ParseInt(string(id[split+1:]), 10, 64)
		if bucket := o.buckets.Find(index); bucket != nil && index >= first {
			rows, row := bucket.Find(id[:split])
			write(index, rows, row)
		}
	}
	return g.BucketStart(g.FindBucket(now) + 1)
}

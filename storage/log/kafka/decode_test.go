package kafka

import (
	"fmt"
	"hash/crc32"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func batchOf(records []byte, count int32) *kmsg.FetchResponseTopicPartition {
	batch := kmsg.RecordBatch{FirstOffset: 10, Magic: 2, FirstTimestamp: 1e12, LastOffsetDelta: 1 << 20, NumRecords: count, Records: records}
	batch.Length = int32(len(batch.AppendTo(nil)) - lengthEnd)
	batch.CRC = int32(crc32.Checksum(batch.AppendTo(nil)[checkedFrom:], castagnoli))
	return &kmsg.FetchResponseTopicPartition{RecordBatches: batch.AppendTo(nil)}
}

func FuzzDecodeAgreesWithTheLibrary(f *testing.F) {
	f.Add([]byte("key"), []byte("value"), uint16(300), uint16(70))
	f.Add([]byte{}, []byte{0xff, 0xff, 0xff}, uint16(0), uint16(0))
	f.Fuzz(func(t *testing.T, key, value []byte, stamp, offset uint16) {
		_ = new(decoder).decode(batchOf(value, 2)) // garbage must not panic

		var records []byte
		for i, r := range []kmsg.Record{{Key: key}, {Value: value, Headers: []kmsg.Header{{Key: "h", Value: key}}}} {
			r.TimestampDelta64, r.OffsetDelta = int64(stamp), int32(offset)+int32(i)
			r.Length = int32(len(r.AppendTo(nil)) - 1)
			records = r.AppendTo(records)
		}
		ours, theirs := decoder{next: 11}, decoder{next: 11, now: 2e12}
		if ours.decode(batchOf(records, 2)) != nil || theirs.decodeRare(batchOf(records, 2)) != nil || len(ours.records) == 0 || fmt.Sprint(ours.records) != fmt.Sprint(theirs.records) {
			t.Fatalf("got %v, want %v", ours.records, theirs.records)
		}
	})
}

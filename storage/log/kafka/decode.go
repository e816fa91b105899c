package kafka

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

// Places in a record batch, and the bits of its attributes.
const (
	lengthAt, lengthEnd = 8, 12
	leaderEpochAt       = 12
	magicAt             = 16
	checkedFrom         = 21

	compressionBits = 0x07
	appendTimeBit   = 0x08
	controlBit      = 0x20
)

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	decompressor = kgo.DefaultDecompressor()
	errDamaged   = errors.New("a record batch is damaged")
)

const senderHeader, arrivalHeader = "troupe-sender", "troupe-arrival"

// decoder turns fetched batches into records that point into them.
type decoder struct {
	next    int64
	records []log.Record
	now     int64 // epoch ms
}

func (d *decoder) decode(fetched *kmsg.FetchResponseTopicPartition) error {
	d.records, d.now = d.records[:0], time.Now().UnixMilli()
	data := fetched.RecordBatches
	if len(fetched.AbortedTransactions) > 0 || (len(data) > magicAt && data[magicAt] != 2) {
		return d.decodeRare(fetched)
	}
	// Compressed batches may grow a hundredfold, so some may be left for the next fetch.
	for size := 0; len(data) > magicAt && data[magicAt] == 2 && size < 16*fetchBytes; {
		length := lengthEnd + int(binary.BigEndian.Uint32(data[lengthAt:]))
		if length > len(data) {
			break // brokers cut the last one off
		}
		var batch kmsg.RecordBatch
		if batch.ReadFrom(data[:length]) != nil || crc32.Checksum(data[checkedFrom:length], castagnoli) != uint32(batch.CRC) {
			return errDamaged
		}
		if batch.Attributes&controlBit == 0 {
			if err := d.decodeBatch(&batch); err != nil {
				return err
			}
		}
		d.next = max(d.next, batch.FirstOffset+int64(batch.LastOffsetDelta)+1)
		data, size = data[length:], size+len(batch.Records)
	}
	return nil
}

// cutAtEpochChange returns the batches at the start of data that have one leader epoch, and that epoch.
// It is negative if the batches have none.
func cutAtEpochChange(data []byte) ([]byte, int32) {
	epoch := int32(-1)
	for at := 0; len(data) > at+magicAt && data[at+magicAt] == 2; {
		batchEpoch := int32(binary.BigEndian.Uint32(data[at+leaderEpochAt:]))
		if at > 0 && batchEpoch != epoch {
			return data[:at], epoch
		}
		epoch = batchEpoch
		at += lengthEnd + int(binary.BigEndian.Uint32(data[at+lengthAt:]))
	}
	return data, epoch
}

// decodeRare leaves aborted transactions and the formats of old brokers to the library.
func (d *decoder) decodeRare(fetched *kmsg.FetchResponseTopicPartition) error {
	partition, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: d.next, IsolationLevel: kgo.ReadCommitted()}, fetched, decompressor, nil)
	for _, r := range partition.Records {
		d.add(r.Key, r.Value, r.Offset, r.Timestamp.UnixMilli(), r.Attrs.TimestampType() == 1)
		for _, header := range r.Headers {
			d.addHeader([]byte(header.Key), header.Value)
		}
	}
	d.next = next
	return partition.Err
}

func (d *decoder) decodeBatch(batch *kmsg.RecordBatch) (err error) {
	if codec := kgo.CompressionCodecType(batch.Attributes & compressionBits); codec != kgo.CodecNone {
		if batch.Records, err = decompressor.Decompress(batch.Records, codec); err != nil {
			return err
		}
	}
	appended := batch.Attributes&appendTimeBit != 0
	data, at := batch.Records, 0
	for range batch.NumRecords {
		var length, stamp, offset int64
		var key, value []byte
		length, at = stored.Varint(data, at)
		end := at + int(length)
		stamp, at = stored.Varint(data, at+1) // after the attributes
		offset, at = stored.Varint(data, at)
		key, at = field(data, at)
		if value, at = field(data, at); at > end || end > len(data) {
			return errDamaged
		}
		if stamp += batch.FirstTimestamp; appended {
			stamp = batch.MaxTimestamp
		}
		if offset += batch.FirstOffset; offset >= d.next {
			if d.add(key, value, offset, stamp, appended); end-at > len(senderHeader) {
				d.addHeaders(data[at:end])
			}
		}
		at = end
	}
	return nil
}

func (d *decoder) add(key, value []byte, offset, stamp int64, appended bool) {
	if !appended && (stamp <= 0 || stamp > d.now) {
		stamp = d.now
	}
	// The end of that millisecond, since events have finer times.
	d.records = append(d.records, log.Record{Entry: stored.Entry{Key: key, Value: value}, Offset: offset, Arrival: stamp*1e6 + 1e6 - 1})
}

func (d *decoder) addHeaders(data []byte) {
	for _, at := stored.Varint(data, 0); at < len(data); {
		var name, value []byte
		name, at = field(data, at)
		value, at = field(data, at)
		d.addHeader(name, value)
	}
}

// addHeader lets an arrival only be earlier, as any producer's timestamp can be.
func (d *decoder) addHeader(name, value []byte) {
	switch r := &d.records[len(d.records)-1]; string(name) {
	case senderHeader:
		r.Sender = value
	case arrivalHeader:
		if arrival, _ := strconv.ParseInt(string(value), 10, 64); arrival > 0 {
			r.Arrival = min(r.Arrival, arrival)
		}
	}
}

// field returns the place after it as stored.Varint does.
func field(data []byte, at int) ([]byte, int) {
	length, at := stored.Varint(data, at)
	if length < 0 {
		return nil, at
	}
	if length > int64(len(data)-at) {
		return nil, len(data) + 1
	}
	return data[at : at+int(length)], at + int(length)
}

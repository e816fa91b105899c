package exchange

import (
	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/rowkey"
)

// A batch ends past this size, which leaves room for one more row.
const writerBatchBytes = 256 << 10

// Writer cuts one shard's rows for a later stage into numbered batches, by key.
type Writer struct {
	stage  uint32
	source int32
	// sent is the number of batches so far for each shard. Its owner stores it.
	sent    []int64
	batches []stored.BatchWriter
	send    func(shard int, b *stored.Batch)
	inputs  []value.Word
}

// NewWriter returns the writer of the shard `source`. A batch is valid until send returns.
func NewWriter(stage, source int, sent []int64, send func(shard int, b *stored.Batch)) *Writer {
	return &Writer{stage: uint32(stage), source: int32(source), sent: sent, batches: make([]stored.BatchWriter, len(sent)), send: send}
}

// Add appends a row.
func (w *Writer) Add(kind Kind, key []byte, row *accumulator.Event) {
	shard := rowkey.SelectShard(key, len(w.batches))
	b := &w.batches[shard]
	w.inputs = w.inputs[:0]
	for _, word := range row.Inputs {
		if _, isText := value.Deref(word); isText {
			b.Texts, word = accumulator.AppendRaw(b.Texts, row.Text(word))
		}
		w.inputs = append(w.inputs, word)
	}
	w.inputs = append(w.inputs, kind)
	b.Add(row.Origin, row.Time, key, w.inputs)
	if len(b.Events)+len(b.Texts) > writerBatchBytes {
		w.Flush(shard, nil)
	}
}

// Bytes returns the size of the rows that have not been sent.
func (w *Writer) Bytes() (bytes int) {
	for shard := range w.batches {
		bytes += len(w.batches[shard].Events) + len(w.batches[shard].Texts)
	}
	return bytes
}

// Flush sends a shard its rows so far, and progress unless that is nil. With neither, it sends nothing.
func (w *Writer) Flush(shard int, progress *stored.StageProgress) {
	b := &w.batches[shard]
	if b.EventCount == 0 && progress == nil {
		return
	}
	b.Version, b.Stage, b.Source, b.Progress = stored.ExtendedBatchVersion, w.stage, w.source, progress
	b.From, b.To = w.sent[shard], w.sent[shard]+1
	w.sent[shard]++
	w.send(shard, &b.Batch)
	b.Clear()
}

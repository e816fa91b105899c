package spill

import (
	"encoding/binary"
)

// Partitions collects records by partition, and returns each partition's in the order in which they were added.
// It holds at most bufferBytes in memory.
type Partitions struct {
	directory string
	buffers   [][]byte
	buffered  int
	extents   [][]Extent // by partition
}

const bufferBytes = 4 << 20

// NewPartitions returns count empty partitions, whose files go in directory.
func NewPartitions(directory string, count int) *Partitions {
	return &Partitions{directory: directory, buffers: make([][]byte, count), extents: make([][]Extent, count)}
}

// Count returns the number of partitions.
func (p *Partitions) Count() int { return len(p.buffers) }

// Add copies a record to a partition.
func (p *Partitions) Add(partition int, record []byte) error {
	p.buffers[partition] = append(binary.AppendUvarint(p.buffers[partition], uint64(len(record))), record...)
	p.buffered += len(record)
	if p.buffered < bufferBytes {
		return nil
	}
	extents, err := Write(p.directory, p.buffers...)
	for partition, extent := range extents {
		p.extents[partition] = append(p.extents[partition], extent)
		p.buffers[partition] = nil
	}
	p.buffered = 0
	return err
}

// Drain gives a partition's records to visit, and releases them.
func (p *Partitions) Drain(partition int, visit func(record []byte) error) error {
	visitAll := func(data []byte) (err error) {
		for len(data) > 0 && err == nil {
			length, start := binary.Uvarint(data)
			err = visit(data[start : start+int(length)])
			data = data[start+int(length):]
		}
		return err
	}
	extents, buffer := p.extents[partition], p.buffers[partition]
	p.extents[partition], p.buffers[partition] = nil, nil
	for _, extent := range extents {
		data, err := extent.Read()
		extent.Release()
		if err == nil {
			err = visitAll(data)
		}
		if err != nil {
			return err
		}
	}
	return visitAll(buffer)
}

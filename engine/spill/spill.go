// Package spill keeps byte slices in temporary files, to bound memory.
//
// Nothing is synced, since state comes from the log after a crash. Slices that are written together share a file,
// which is deleted once all of them are released. An Extent is not safe for concurrent use.
package spill

import (
	"bufio"
	"errors"
	"os"
)

// Extent is where one slice is. The zero value is none.
type Extent struct {
	file           *file
	offset, length int64
}

type file struct {
	path       string
	references int
}

// Write stores the slices in one new file in directory, and returns an extent for each.
func Write(directory string, slices ...[]byte) ([]Extent, error) {
	if len(slices) == 0 {
		return nil, nil
	}
	output, err := os.CreateTemp(directory, "")
	if err != nil {
		return nil, err
	}
	shared := &file{path: output.Name(), references: len(slices)}
	extents := make([]Extent, len(slices))
	writer := bufio.NewWriterSize(output, 64<<10)
	var offset int64
	for i, data := range slices {
		extents[i] = Extent{shared, offset, int64(len(data))}
		offset += int64(len(data))
		_, _ = writer.Write(data) // Flush returns the error
	}
	if err := errors.Join(writer.Flush(), output.Close()); err != nil {
		return nil, errors.Join(err, os.Remove(shared.path))
	}
	return extents, nil
}

// Exists reports whether e holds a slice.
func (e *Extent) Exists() bool { return e.file != nil }

// Read returns a copy of the slice.
func (e *Extent) Read() ([]byte, error) {
	input, err := os.Open(e.file.path)
	if err != nil {
		return nil, err
	}
	defer input.Close()
	data := make([]byte, e.length)
	_, err = input.ReadAt(data, e.offset)
	return data, err
}

// Release gives up the slice, if e has one.
func (e *Extent) Release() {
	if e.file == nil {
		return
	}
	e.file.references--
	if e.file.references == 0 {
		_ = os.Remove(e.file.path) // the owner deletes the whole directory in the end
	}
	*e = Extent{}
}

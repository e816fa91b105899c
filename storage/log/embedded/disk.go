package embedded

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"troupe/storage/log"
)

const (
	mostReserve = 256 << 20
	retryEvery  = 100 * time.Millisecond
)

// disk keeps a full disk away from Pebble, which treats a failed write to its journal as fatal.
// New input is refused while a reserve remains, in which pipelines finish and retention frees space.
// If something else takes that too, writes wait for space, and callers get an error meanwhile.
type disk struct {
	vfs.FS
	dir    string
	logger *slog.Logger

	mu      sync.Mutex
	waiting int
	full    chan struct{} // closed while any write is waiting
}

func newDisk(fs vfs.FS, dir string, logger *slog.Logger) *disk {
	return &disk{FS: fs, dir: dir, logger: logger, full: make(chan struct{})}
}

// admit checks that there is room for new input.
func (d *disk) admit(size int) error {
	if size == 0 {
		return nil
	}
	usage, err := d.GetDiskUsage(d.dir)
	if reserve := min(usage.TotalBytes/4, mostReserve); err == nil && usage.AvailBytes < reserve+uint64(size) {
		return fmt.Errorf("%w: %d MB are free, and %d MB are kept for results", log.ErrDiskFull, usage.AvailBytes>>20, reserve>>20)
	}
	return nil
}

func (d *disk) stuck() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.full
}

func (d *disk) countWaiting(change int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.waiting == 0 {
		d.logger.Error("the disk is full; writes wait until there is space", "directory", d.dir)
		close(d.full)
	}
	if d.waiting += change; d.waiting == 0 {
		d.logger.Info("the disk has space again", "directory", d.dir)
		d.full = make(chan struct{})
	}
}

func (d *disk) persist(attempt func() error) error {
	isFull := func(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
	err := attempt()
	if !isFull(err) {
		return err
	}
	d.countWaiting(1)
	defer d.countWaiting(-1)
	for ; isFull(err); err = attempt() {
		time.Sleep(retryEvery)
	}
	return err
}

func (d *disk) openFile(open func() (vfs.File, error)) (vfs.File, error) {
	file := &retryingFile{disk: d}
	if err := d.persist(func() (err error) { file.File, err = open(); return err }); err != nil {
		return nil, err
	}
	return file, nil
}

func (d *disk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.openFile(func() (vfs.File, error) { return d.FS.Create(name, category) })
}

func (d *disk) ReuseForWrite(oldName, newName string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.openFile(func() (vfs.File, error) { return d.FS.ReuseForWrite(oldName, newName, category) })
}

func (d *disk) Unwrap() vfs.FS { return d.FS }

type retryingFile struct {
	vfs.File
	disk *disk
}

func (f *retryingFile) Write(data []byte) (written int, err error) {
	err = f.disk.persist(func() error {
		n, err := f.File.Write(data[written:])
		written += n
		return err
	})
	return written, err
}

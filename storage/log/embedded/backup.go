package embedded

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"troupe/storage/log"
)

// Backup writes the log, as of one moment, as a gzipped tar archive. The log goes on meanwhile.
func (l *Log) Backup(w io.Writer) error {
	l.backingUp.Lock()
	defer l.backingUp.Unlock()
	copied := l.dir + ".backup" // beside it, so that its tables are linked and not copied
	defer os.RemoveAll(copied)
	if err := cmp.Or(os.RemoveAll(copied), l.db.Checkpoint(copied, pebble.WithFlushedWAL())); err != nil {
		return err
	}
	packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // fails only for a level that does not exist
	archive := tar.NewWriter(packed)
	if err := archive.AddFS(os.DirFS(copied)); err != nil {
		return err
	}
	return errors.Join(archive.Close(), packed.Close())
}

// Restore makes a log from a backup, in a directory that does not exist. After an error there is none.
func Restore(dir string, backup io.Reader, logger *slog.Logger) error {
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%s exists: restore into a new directory, or move that one away", dir)
	}
	partial := dir + ".partial"
	defer os.RemoveAll(partial)
	if err := cmp.Or(os.RemoveAll(partial), os.MkdirAll(partial, 0o700)); err != nil {
		return err
	}
	if err := unpack(partial, backup); err != nil {
		return fmt.Errorf("the backup is damaged or cut off: %w", err)
	}
	if found, err := pebble.Peek(partial, vfs.Default); err != nil || !found.Exists {
		return errors.New("the archive is not a backup of a log")
	}
	l, err := Open(partial, logger)
	if err != nil {
		return err
	} else if err := l.Close(); err != nil {
		return err
	}
	return os.Rename(partial, dir)
}

func unpack(dir string, backup io.Reader) error {
	unpacked, err := gzip.NewReader(backup)
	if err != nil {
		return err
	}
	for archive := tar.NewReader(unpacked); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, unpacked) // the checksum is at the end
			return err
		} else if err != nil {
			return err
		}
		file, err := os.OpenFile(filepath.Join(dir, filepath.Base(header.Name)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, archive)
		if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
			return err
		}
	}
}

// Topics returns every topic's settings.
func (l *Log) Topics() (topics []log.Topic) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, name := range slices.Sorted(maps.Keys(l.topics)) {
		topics = append(topics, l.topics[name].described())
		topics[len(topics)-1].Name = name
	}
	return topics
}

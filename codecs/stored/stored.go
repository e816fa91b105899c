// Package stored holds the formats that Troupe writes to the log for itself.
package stored

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"
)

// Version is the format that this release writes.
const Version = 1

var errUnknownVersion = errors.New("use the release that wrote it, or a newer one")

// Entry is a key and a value on their way to or from the log.
type Entry struct {
	Key, Value []byte
}

// Versioned is a message that names its format.
type Versioned interface {
	proto.Message
	GetVersion() uint32
}

// Decode merges data into m, and refuses a format that this release does not know.
func Decode(data []byte, m Versioned) error {
	if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(data, m); err != nil {
		return fmt.Errorf("stored %s is damaged: %w", proto.MessageName(m).Name(), err)
	}
	return CheckVersion(m.GetVersion())
}

// CheckVersion refuses a format that this release does not know.
func CheckVersion(version uint32) error {
	if version != Version {
		return fmt.Errorf("stored data has format %d and this release reads format %d: %w", version, Version, errUnknownVersion)
	}
	return nil
}

// Append adds m's encoding to buf.
func Append(buf []byte, m proto.Message) []byte {
	buf, err := proto.MarshalOptions{}.MarshalAppend(buf, m)
	if err != nil {
		panic(err) // only a string that is not UTF-8 fails, and input is kept in bytes fields
	}
	return buf
}

package channel

import (
	"time"

	"troupe/actors/tree"
	"troupe/codecs/wire"
	"troupe/engine/access"
	"troupe/storage/log"
)

// A feed keeps this much of what it has sent. A subscriber that needs older records is told how many it skipped.
// It reads no further while it has as much that it has not sent.
const feedBytes = 2 << 20

// feed is a topic's records from the time of subscribing on.
type feed struct {
	log                    log.Log
	topic                  string
	keyOf                  func([]byte) (string, bool)
	records                []feedRecord
	sentBytes, unsentBytes int
	end, sealed            int64 // the numbers of records so far, and of those sent
	credit                 tree.Credit
}

type feedRecord struct {
	value    []byte
	key      string
	readable bool // it is an object, with a key that filters can judge
}

func (r feedRecord) size() int { return len(r.value) + 64 }

func (f *feed) start(c *tree.Context, _ string) error {
	ends, err := f.log.Ends(c, f.topic)
	if err != nil {
		return err
	}
	f.credit = tree.NewCredit(1)
	c.Go(func() error {
		return log.Follow(c, f.log, f.topic, ends, func(fetch log.Fetch) error {
			if err := f.credit.Take(c); err != nil {
				return err
			}
			return c.Self().Call(c, fetch)
		})
	})
	return nil
}

func (f *feed) receive(_ *tree.Context, message any, _ time.Time) bool {
	if fetch, ok := message.(log.Fetch); ok {
		for _, r := range fetch.Records {
			record := feedRecord{value: wire.AppendRecord(nil, r.Value)}
			record.key, record.readable = f.keyOf(record.value)
			f.records, f.unsentBytes, f.end = append(f.records, record), f.unsentBytes+record.size(), f.end+1
		}
		if f.unsentBytes < feedBytes {
			f.credit.Give()
		}
	}
	return true
}

func (f *feed) pending() bool        { return f.end > f.sealed }
func (f *feed) remembers(int64) bool { return true }
func (f *feed) origin() int64        { return f.end }

func (f *feed) seal() int64 {
	for f.sentBytes > feedBytes {
		f.sentBytes -= f.records[0].size()
		f.records[0], f.records = feedRecord{}, f.records[1:]
	}
	if f.unsentBytes >= feedBytes {
		f.credit.Give()
	}
	f.sealed, f.sentBytes, f.unsentBytes = f.end, f.sentBytes+f.unsentBytes, 0
	return f.end
}

func (f *feed) since(position int64, filter *access.Filter) (m *wire.Message, news bool) {
	first := f.end - int64(len(f.records))
	m = &wire.Message{Type: "records", Skipped: max(first-position, 0)}
	for _, r := range f.records[max(position-first, 0):] {
		if filter == nil || (r.readable && filter.Shows(r.key)) {
			m.Records = append(m.Records, filter.Project(r.key, r.value))
		}
	}
	return m, len(m.Records) > 0 || m.Skipped > 0
}

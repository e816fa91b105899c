package normalize

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"troupe/codecs/stored"
	"troupe/engine/accumulator"
	"troupe/engine/exchange"
	"troupe/engine/state"
)

// The first release had one shard, which stored a journal of rows for each bucket, and computed the buckets from those.
// It also stored tables of expired ids and of removals. This file moves all three to entries, over several commits.
// The old state is deleted last, and a row that already has an entry is skipped, so a crash only repeats some work.

const (
	legacyRowsTag, legacyExpiredTag, legacyRemovalsTag = 'l', 'x', 'r'
	// stagedTag starts the keys in Store.Local of the rows that the journals leave: the bucket, a kind, and the id or key.
	stagedTag            = 'm'
	bucketPrefixBytes    = 1 + 8
	migrationCommitBytes = 1 << 20
)

// The kinds of entries in stored.Rows.
const (
	presentRow = iota
	removedRow
	emptyCell
)

// The words of a row in stored.Rows. Its inputs follow.
const (
	timeWord = idBytes/8 + iota
	originWord
	versionWord
	inputWords
)

type migration struct {
	journalKeys       [][]byte
	nextStagedKey     []byte // nil until the journals are played
	expired, removals *state.Series
	tombstoneVersion  accumulator.Column
}

// findMigration returns nil if the store has no state of the first release.
func findMigration(store *state.Store) *migration {
	m, removalsLayout := &migration{}, &accumulator.Layout{}
	m.tombstoneVersion = removalsLayout.Mark(accumulator.Greatest)
	m.expired, m.removals = store.OpenSeries(legacyExpiredTag, &accumulator.Layout{}), store.OpenSeries(legacyRemovalsTag, removalsLayout)
	store.Local.Scan(legacyRowsTag, nil, func(key, _ []byte) bool {
		m.journalKeys = append(m.journalKeys, bytes.Clone(key))
		return true
	})
	if len(m.journalKeys)+len(m.expired.All())+len(m.removals.All()) == 0 {
		return nil
	}
	return m
}

// migrateSome does one commit's part, and reports whether that was the last.
func (o *Operator) migrateSome() (isDone bool) {
	m := o.migration
	if m.nextStagedKey == nil {
		o.stageRows()
	}
	switch {
	case o.moveStagedRows():
	case len(m.expired.All()) > 0:
		o.moveTable(m.expired.All()[0], func(e *entry, _ *accumulator.Table, _ int) {
			o.Metadata.ExpiredRows++
			e.expirySequence = o.Metadata.ExpiredRows
		})
	case len(m.removals.All()) > 0:
		o.moveTable(m.removals.All()[0], func(e *entry, rows *accumulator.Table, row int) {
			o.setTombstone(e, rows.Marked(row, m.tombstoneVersion))
		})
	default:
		for _, key := range m.journalKeys {
			o.State.Save(key, nil)
		}
		return true
	}
	return false
}

func (o *Operator) moveTable(table *state.Table, change func(e *entry, rows *accumulator.Table, row int)) {
	for rows := range table.Pages() {
		for row := range rows.Len() {
			e := o.entries.load(rowID(rows.Keys().Key(row)))
			change(e, rows, row)
			e.isChanged = true
			o.entries.save()
			o.State.Evict()
		}
	}
	table.Drop()
}

// stageRows plays the journals. A row that has moved is in another bucket's journal too, so each is staged by itself.
func (o *Operator) stageRows() {
	var previous []byte
	for _, key := range o.migration.journalKeys {
		expected := uint32(0)
		if bytes.HasPrefix(previous, key[:bucketPrefixBytes]) {
			expected = binary.BigEndian.Uint32(previous[bucketPrefixBytes:]) + 1
		}
		if binary.BigEndian.Uint32(key[bucketPrefixBytes:]) != expected {
			o.State.Fail(errors.New("the stored state lacks part of its rows"))
		}
		var chunk stored.Rows
		o.State.Fail(stored.Decode(o.State.Local.Get(key), &chunk))
		o.State.Local.Put(key, nil)
		o.playChunk(key[1:bucketPrefixBytes], &chunk)
		o.State.Evict()
		previous = key
	}
	o.migration.nextStagedKey = []byte{stagedTag}
}

func (o *Operator) playChunk(bucket []byte, chunk *stored.Rows) {
	local := o.State.Local
	makeKey := func(kind byte, name []byte) []byte {
		return slices.Concat([]byte{stagedTag}, bucket, []byte{kind}, name)
	}
	var e entry
	for i, kind := range chunk.Kinds {
		data := reader(chunk.Data)
		key, texts := data.read(int64(chunk.Lengths[2*i])), data.read(int64(chunk.Lengths[2*i+1]))
		chunk.Data = data
		if kind == emptyCell { // its row may still need retracting
			local.Put(makeKey(emptyCell, key), []byte{1})
			continue
		}
		words := chunk.Words
		rowKey := makeKey(presentRow, binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(words[0])), uint64(words[1])))
		o.entries.decode(&e, local.Get(rowKey))
		if kind == removedRow {
			local.Put(makeKey(emptyCell, e.key), []byte{1})
			local.Put(rowKey, nil)
			chunk.Words = words[timeWord:]
			continue
		}
		e.setRow(key, &accumulator.Event{Time: words[timeWord], Origin: words[originWord], Inputs: words[inputWords:], Texts: texts}, words[versionWord])
		local.Put(rowKey, o.entries.encode(&e))
		chunk.Words = words[inputWords+o.Plan.IDInput:]
	}
}

// moveStagedRows reports whether there were any.
func (o *Operator) moveStagedRows() bool {
	const signBit = 1 << 63
	movedBytes := 0
	var staged entry
	o.State.Local.Scan(stagedTag, o.migration.nextStagedKey, func(key, value []byte) bool {
		o.migration.nextStagedKey = append(bytes.Clone(key), 0)
		if kind, name := key[bucketPrefixBytes], key[bucketPrefixBytes+1:]; kind == emptyCell {
			o.entries.decode(&staged, nil)
			clear(staged.row.Inputs)
			staged.row.Time = o.Plan.Grid.BucketStart(int64(binary.BigEndian.Uint64(key[1:]) ^ signBit))
			o.out.Emit(exchange.BootstrapEmpty, name, &staged.row)
		} else if e := o.entries.load(rowID(name)); !e.hasRow {
			o.entries.decode(&staged, value)
			e.setRow(staged.key, &staged.row, staged.version)
			o.out.Emit(exchange.Bootstrap, e.key, &e.row)
		}
		o.entries.save()
		o.State.Local.Put(key, nil)
		movedBytes += len(key) + len(value)
		return movedBytes < migrationCommitBytes
	})
	return movedBytes > 0
}

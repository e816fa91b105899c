package normalize

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/plan"
)

// change is one record of an upsert pipeline.
type change struct {
	accumulator.Event
	kind    value.Word // plan.NewVersion, plan.Deletion…
	version exchange.RowVersion
	key     []byte
	scope   *stored.KeyScope // nil unless the sender was limited to some keys
	// These are as in stored.RowChange.
	recordKey, fieldValues []byte
	lsn                    int64
	inserts                bool
}

func (c *change) annotate(a *stored.RowChange, scopes []*stored.KeyScope) {
	c.recordKey, c.fieldValues, c.lsn, c.inserts = a.RecordKey, a.FieldValues, a.Lsn, a.Inserts
	if a.Scope > 0 {
		c.scope = scopes[a.Scope-1]
	}
}

var errUnknownRecordKey = errors.New("it deletes a row by its primary key alone, and no row with that key has been read; " +
	"`upsert: true` identifies rows by their primary key")

// apply returns an error, and its reason, if the record is to be rejected.
func (o *Operator) apply(c *change) (stored.Reason, error) {
	plainID, existingID, err := o.identify(c)
	if err != nil {
		return stored.Reason_malformed, err
	}
	existing, plain := o.entries.load(existingID), o.entries.load(plainID)
	oldVersion := existing.version
	if !existing.hasRow {
		oldVersion = o.findNewestTombstone(plainID, c)
	}
	if exchange.IsOutdated(c.version, oldVersion) {
		if c.kind == plan.NewVersion { // a shard may have had it first
			o.noteChange(c.key, c.Time)
		}
		return 0, nil
	}
	switch {
	case existing.hasRow && existing.row.Time < o.oldest, !existing.hasRow && (existing.expirySequence != 0 || plain.expirySequence != 0):
		return stored.Reason_late, fmt.Errorf("it changes a row whose windows have expired; the oldest time still taken was %s", eventtime.Append(nil, o.oldest))
	case c.Time < o.oldest && c.Time != eventtime.Never && c.kind != plan.FilteredOut && (c.kind != plan.Deletion || !existing.hasRow):
		return stored.Reason_late, errors.New(o.Plan.DescribeLate(c.Time, o.progress.CleanupTime, o.WholeFrom))
	}
	if c.kind == plan.PartialVersion {
		if err := o.fillToastColumns(c, existing); err != nil {
			return stored.Reason_malformed, err
		}
	}
	if c.kind != plan.NewVersion {
		o.writeTombstones(plainID, c, existing)
	}
	target := existing
	if !sharesPlainID(existingID, plainID) && c.kind != plan.Deletion { // the row has a new id
		target = plain
		o.deleteRow(existing)
		o.setInfo(existing, 0, nil, nil)
	}
	o.deleteRow(target)
	switch c.kind {
	case plan.NewVersion:
		o.insertRow(target, plain, c)
	case plan.Deletion:
		o.keepDeletedValues(target, c.lsn)
		c.recordKey, c.fieldValues = nil, nil
	}
	o.setInfo(target, c.Time, c.recordKey, c.fieldValues)
	return 0, nil
}

// identify returns the hash of the id that c names, and the id under which its row is stored, if there is one.
func (o *Operator) identify(c *change) (plainID, existingID rowID, err error) {
	if c.kind == plan.Tombstone {
		if o.Metadata.ForeignKeys {
			return plainID, existingID, errors.New(o.Plan.DescribeForeignTombstone())
		}
		c.kind = plan.Deletion
	}
	id := c.Text(c.Inputs[o.Plan.IDInput])
	canonical := id
	if o.Plan.UpsertByKey {
		canonical = exchange.CanonicalKey(&o.keys, id)
	}
	plainID = hashID(canonical)
	if c.recordKey != nil {
		storedID, found := o.findByRecordKey(c.recordKey)
		if found && storedID != plainID && c.inserts { // so the key is not the primary key, and identifies no row
			o.Metadata.ForeignKeys = true
		}
		switch {
		case o.Metadata.ForeignKeys:
			c.recordKey = nil
		case found && c.kind == plan.Deletion:
			return storedID, storedID, nil
		case found && storedID != plainID:
			return plainID, storedID, nil
		}
	}
	if len(id) == 0 {
		return plainID, existingID, errUnknownRecordKey
	}
	// The first release stored a row under the hash of the key as it came. It had one shard.
	if len(canonical) != len(id) && c.scope == nil && o.ShardCount == 1 {
		if raw := o.entries.load(hashID(id)); raw.hasRow || raw.expirySequence != 0 {
			return plainID, raw.id, nil
		}
	}
	existingID, err = o.resolveTenant(plainID, c)
	return plainID, existingID, err
}

func (o *Operator) deleteRow(e *entry) {
	if e.hasRow {
		o.noteChange(e.key, e.row.Time)
		o.out.Emit(exchange.Delete, e.key, &e.row)
		e.hasRow, e.isChanged = false, true
	}
}

// insertRow stores c under target, which is plain itself or one of its tenant ids.
func (o *Operator) insertRow(target, plain *entry, c *change) {
	const rowBytes = 64
	if target != plain && !slices.Contains(plain.tenantIDs, target.id) {
		plain.tenantIDs, plain.isChanged = append(plain.tenantIDs, target.id), true
	}
	target.setRow(c.key, &c.Event, c.version)
	o.noteChange(c.key, c.Time)
	o.out.Emit(exchange.Insert, c.key, &target.row)
	if o.progress.CleanupTime > eventtime.Never {
		o.entries.stored.NoteExpiring(rowBytes + len(c.fieldValues))
	}
}

func (o *Operator) noteChange(key []byte, t int64) {
	if o.OnChange != nil {
		o.OnChange(key, t)
	}
}

// makeRecordKeyIndex returns the key of the entry that has the id of the row with a record key. It is longer than an id.
func makeRecordKeyIndex(recordKey []byte) []byte {
	hash := hashID(recordKey)
	return append(hash[:], 'k')
}

func (o *Operator) findByRecordKey(recordKey []byte) (id rowID, found bool) {
	value := o.entries.stored.Get(makeRecordKeyIndex(recordKey))
	if value == nil {
		return id, false
	}
	return rowID(value), true
}

// setInfo replaces the info of a row whose time is t. With neither recordKey nor fieldValues, it deletes it.
func (o *Operator) setInfo(e *entry, t int64, recordKey, fieldValues []byte) {
	if e.info != nil && e.info.recordKey != nil && !bytes.Equal(e.info.recordKey, recordKey) {
		if id, found := o.findByRecordKey(e.info.recordKey); found && id == e.id {
			o.entries.stored.Put(makeRecordKeyIndex(e.info.recordKey), nil)
		}
	}
	if recordKey != nil {
		o.entries.stored.Put(makeRecordKeyIndex(recordKey), e.id[:])
	}
	if e.info != nil {
		e.info, e.isChanged = nil, true
	}
	if recordKey != nil || fieldValues != nil {
		e.info, e.isChanged = &rowInfo{time: t, recordKey: recordKey, fieldValues: fieldValues}, true
	}
}

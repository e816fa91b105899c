package normalize

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"troupe/codecs/stored"
	"troupe/engine/exchange"
	"troupe/engine/plan"
	"troupe/engine/rowkey"
)

// A sender whose token is limited to some keys may change only the rows that have those keys. Its new rows get a tenant
// id: the hash of the row's id, mixed with its key. So two tenants may use the same id, and neither can block the other.
// A sender with no limit reaches a tenant's row by its id as well.

// matchScope returns the prefix in scope that a key starts with, and whether there is one.
func matchScope(scope *stored.KeyScope, key []byte) ([]byte, bool) {
	key = rowkey.Unquote(key)
	for _, prefix := range scope.Prefixes {
		if rest, found := bytes.CutPrefix(key, prefix); found && (len(rest) == 0 || rest[0] == rowkey.Separator) {
			return prefix, true
		}
	}
	return nil, false
}

// A tenant id has the second half of its plain id.

func makeTenantID(id rowID, prefix []byte) rowID {
	const marker = 1 << 63 // so that it differs from the plain id
	binary.LittleEndian.PutUint64(id[:], binary.LittleEndian.Uint64(id[:])^(xxhash.Sum64(prefix)|marker))
	return id
}

func makeScopeID(id rowID, scope *stored.KeyScope) rowID {
	return makeTenantID(id, bytes.Join(scope.Prefixes, []byte{0}))
}

func sharesPlainID(a, b rowID) bool {
	return [idBytes / 2]byte(a[idBytes/2:]) == [idBytes / 2]byte(b[idBytes/2:])
}

func firstKeyPart(key []byte) []byte {
	first, _, _ := bytes.Cut(key, []byte{rowkey.Separator})
	return rowkey.UnquotePart(first)
}

// resolveTenant returns the id of the row that c changes, given its plain id. No row need have that id yet.
func (o *Operator) resolveTenant(id rowID, c *change) (rowID, error) {
	tenantIDs := o.entries.load(id).tenantIDs
	if c.scope == nil && len(tenantIDs) == 0 {
		return id, nil
	}
	var reachable []rowID
	for _, candidate := range append([]rowID{id}, tenantIDs...) {
		e := o.entries.peek(candidate)
		if !e.hasRow {
			continue
		}
		key := e.key
		if c.scope != nil {
			if _, allowed := matchScope(c.scope, key); !allowed {
				continue
			}
		}
		if bytes.Equal(firstKeyPart(key), firstKeyPart(c.key)) {
			return candidate, nil
		}
		reachable = append(reachable, candidate)
	}
	if c.scope != nil && len(reachable) > 0 { // it moves between the sender's own keys
		return reachable[0], nil
	}
	if c.scope != nil {
		return o.findFreeTenantID(id, c), nil
	}
	// A sender with no limit moves a tenant's row, or deletes it without naming its key, if no other row has the id.
	namesKey := len(c.key) > 0 && !bytes.Equal(firstKeyPart(c.key), []byte("null"))
	if len(reachable) > 1 && c.kind == plan.Deletion && !namesKey {
		return id, fmt.Errorf("%d tenants have a row with its id; give the deletion the row's %s", len(reachable), o.Plan.Key[0])
	}
	if len(reachable) == 1 && (c.kind != plan.Deletion || !namesKey) && !exchange.IsOutdated(c.version, o.entries.load(reachable[0]).version) {
		return reachable[0], nil
	}
	return id, nil
}

func (o *Operator) findFreeTenantID(id rowID, c *change) rowID {
	prefix, _ := matchScope(c.scope, c.key)
	for attempt := slices.Clone(prefix); ; attempt = append(attempt, rowkey.Separator) {
		candidate := makeTenantID(id, attempt)
		if !o.entries.load(candidate).hasRow { // or it is a row that has since been moved out of the scope
			return candidate
		}
	}
}

// findNewestTombstone returns the version at which a row with this plain id was last removed by a sender who may change c's row.
func (o *Operator) findNewestTombstone(id rowID, c *change) exchange.RowVersion {
	newest := o.entries.load(id).tombstoneVersion
	if !o.Metadata.HasScopes {
		return newest
	}
	if c.scope != nil {
		newest = max(newest, o.entries.load(makeScopeID(id, c.scope)).tombstoneVersion)
	}
	key := rowkey.Unquote(c.key)
	for end := range len(key) + 1 {
		if end == len(key) || key[end] == rowkey.Separator {
			newest = max(newest, o.entries.load(makeTenantID(id, key[:end])).tombstoneVersion)
		}
	}
	return newest
}

// writeTombstones keeps older versions of the row, which may lie unread in another partition, from coming back.
// A limited sender's removal holds only for senders with the same keys, for the key that it names, and for that of
// the row which it removes.
func (o *Operator) writeTombstones(id rowID, c *change, removed *entry) {
	if c.scope == nil {
		o.setTombstone(o.entries.load(id), c.version)
		return
	}
	o.Metadata.HasScopes = true
	o.setTombstone(o.entries.load(makeScopeID(id, c.scope)), c.version)
	keys := [][]byte{c.key}
	if removed.hasRow {
		keys = append(keys, removed.key)
	}
	for _, key := range keys {
		if prefix, allowed := matchScope(c.scope, key); allowed {
			o.setTombstone(o.entries.load(makeTenantID(id, prefix)), c.version)
		}
	}
}

func (o *Operator) setTombstone(e *entry, version exchange.RowVersion) {
	const removalBytes = 2 * idBytes
	e.tombstoneVersion, e.tombstoneTime, e.isChanged = max(e.tombstoneVersion, version), o.progress.Now.Unix(), true
	o.entries.stored.NoteExpiring(removalBytes)
}

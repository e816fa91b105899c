package catalog

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
)

// maxObsoleteVersions bounds an entry. A file that is older than so many changes counts as a new change.
const maxObsoleteVersions = 100

// Transaction is a private copy of a State, which reads its own writes. Catalog.Update stores it.
type Transaction struct {
	*State
	base *State
}

// Begin returns a transaction on the state. Outside Catalog.Update it is a dry run.
func (s *State) Begin() *Transaction { return &Transaction{State: s.clone(), base: s} }

// Put replaces an entry. If that changes the target's settings, their earlier version becomes obsolete.
func (t *Transaction) Put(name string, entry Entry) {
	before := ComputeVersion(t.Get(name).GetTarget().GetSettings())
	after := ComputeVersion(entry.GetTarget().GetSettings())
	if before != "" && before != after {
		versions := append(without(without(entry.ObsoleteVersions, after), before), before)
		entry.ObsoleteVersions = versions[max(len(versions)-maxObsoleteVersions, 0):]
	}
	t.set(name, entry)
}

// ListChanged returns the sorted names of the entries that differ from those at Begin.
func (t *Transaction) ListChanged() []string {
	return slices.DeleteFunc(t.ListNames(), func(name string) bool {
		return proto.Equal(t.Get(name).encode(name), t.base.Get(name).encode(name))
	})
}

func (t *Transaction) encode(id string) *stored.CatalogChange {
	change := &stored.CatalogChange{Version: stored.Version, Revision: t.base.getRevision(), Id: id}
	for _, name := range t.ListChanged() {
		change.Entries = append(change.Entries, t.Get(name).encode(name))
	}
	if len(t.history) > len(t.base.history) {
		change.Version = activationFormat
	}
	return change
}

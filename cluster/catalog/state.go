package catalog

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
)

const (
	// changeKey is the key of a stored.CatalogChange. Any other key is a stage's name, with a stored.Pipeline.
	changeKey = "/"
	// activationFormat is the format of a change that activates a build. The first release refuses it.
	activationFormat = 2
)

// State is the catalog as of one offset. The zero value is the empty catalog.
type State struct {
	entries map[string]Entry
	history []Activation
	// changeIDs has an element for each record that has applied: its id, or "" for a stored.Pipeline.
	changeIDs []string
}

// Activation is a build as it was when it became a stage's active one.
type Activation struct {
	Name  string
	Build *stored.Pipeline
}

// Get returns the zero Entry for a stage that has never run.
func (s *State) Get(name string) Entry { return s.entries[name] }

// ListNames returns the sorted names of the entries.
func (s *State) ListNames() []string { return slices.Sorted(maps.Keys(s.entries)) }

// ListActivations returns the builds of all stages in the order in which they became active.
func (s *State) ListActivations() []Activation { return s.history }

func (s *State) getRevision() int64 { return int64(len(s.changeIDs)) }

func (s *State) hasApplied(change *stored.CatalogChange) bool {
	return change.Revision < s.getRevision() && s.changeIDs[change.Revision] == change.Id
}

func (s *State) clone() *State {
	clone := &State{entries: map[string]Entry{}, history: slices.Clip(s.history), changeIDs: slices.Clip(s.changeIDs)}
	maps.Copy(clone.entries, s.entries)
	return clone
}

func (s *State) set(name string, entry Entry) {
	if entry.Build.GetGeneration() != s.entries[name].Build.GetGeneration() {
		s.history = append(s.history, Activation{name, entry.Build})
	}
	s.entries[name] = entry
}

func (s *State) applyRecord(record stored.Entry) error {
	if string(record.Key) == changeKey {
		return s.applyChange(record.Value)
	}
	return s.applyBuild(string(record.Key), record.Value)
}

func (s *State) applyChange(encoded []byte) error {
	var change stored.CatalogChange
	err := proto.Unmarshal(encoded, &change)
	if err != nil {
		return fmt.Errorf("a record of %s is damaged: %w", Topic.Name, err)
	}
	if change.Version != activationFormat {
		err = stored.CheckVersion(change.Version)
	}
	if err != nil || change.Revision != s.getRevision() {
		return err
	}
	for _, e := range change.Entries {
		s.set(e.Name, Entry{e.Build, e.Next, e.ObsoleteVersions, e.RetiredGenerations})
	}
	s.changeIDs = append(s.changeIDs, change.Id)
	return nil
}

// applyBuild takes a record of Catalog.StartBuild, which is the only kind that the first release writes.
func (s *State) applyBuild(name string, encoded []byte) error {
	build := &stored.Pipeline{}
	err := stored.Decode(encoded, build)
	entry := s.Get(name)
	if err != nil || build.Previous != entry.Build.GetGeneration() {
		return err
	}
	entry = entry.WithNext(nil)
	entry.Build = build
	if build.Definition == "" { // after an offline reset, any file may define the stage
		entry.ObsoleteVersions = nil
	}
	s.set(name, entry)
	s.changeIDs = append(s.changeIDs, "")
	return nil
}

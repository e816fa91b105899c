// Package alarms is what surrounds the rules: their fences and the acknowledgements.
package alarms

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"troupe/actors/table"
	"troupe/actors/tree"
	"troupe/codecs/event"
	"troupe/codecs/settings"
	"troupe/codecs/stored"
	"troupe/codecs/wire"
	"troupe/engine/geofence"
	"troupe/storage/log"
)

// AlarmStore holds what operators have said of alarms and fences.
type AlarmStore struct {
	fences   *table.Table[*stored.Document]
	acks     *table.Table[*stored.Document]
	watchers table.Watchers

	mu       sync.Mutex
	sets     map[string]*geofence.Set
	fromFile map[string]*geofence.Fence // by set and id
}

// Start spawns the tables.
func Start(parent *tree.Ref, l log.Log) (d *AlarmStore, err error) {
	d = &AlarmStore{sets: map[string]*geofence.Set{}}
	if d.fences, err = table.Start(parent, l, "fences", d.fenceChanged); err == nil {
		d.acks, err = table.Start(parent, l, "acknowledgements", func(string, *stored.Document) { d.watchers.Tell() })
	}
	return d, err
}

// Ready returns an error until the tables are loaded.
func (d *AlarmStore) Ready() error { return cmp.Or(d.fences.Ready(), d.acks.Ready()) }

// Await returns once the fences are.
func (d *AlarmStore) Await(ctx context.Context) error { return d.fences.Await(ctx) }

// Configure names the sets, each with its file's fences. The stored ones add to those, or replace them.
func (d *AlarmStore) Configure(files map[string][]*geofence.Fence) {
	d.mu.Lock()
	defer d.mu.Unlock()
	before := d.fromFile
	d.fromFile = map[string]*geofence.Fence{}
	maps.DeleteFunc(d.sets, func(name string, _ *geofence.Set) bool { _, kept := files[name]; return !kept })
	for name, fences := range files {
		d.sets[name] = cmp.Or(d.sets[name], &geofence.Set{})
		for _, f := range fences {
			d.fromFile[name+"/"+f.ID] = f
		}
	}
	docs := d.fences.All()
	for _, keys := range []iter.Seq[string]{maps.Keys(d.fromFile), maps.Keys(docs), maps.Keys(before)} {
		for key := range keys {
			d.place(key, docs[key])
		}
	}
}

func (d *AlarmStore) fenceChanged(key string, doc *stored.Document) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.place(key, doc)
}

// place lets a stored fence with no JSON hide the file's.
func (d *AlarmStore) place(key string, doc *stored.Document) {
	name, id, _ := strings.Cut(key, "/")
	f := d.fromFile[key]
	if doc != nil {
		f, _ = geofence.ParseOne(doc.Json, id)
	}
	if set := d.sets[name]; set != nil {
		set.Put(id, f)
	}
}

// Sets lists the names of the sets of fences.
func (d *AlarmStore) Sets() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.sets))
}

// Set returns nil for a name that is not configured.
func (d *AlarmStore) Set(name string) *geofence.Set {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.sets[name]
}

// Fences returns one set's.
func (d *AlarmStore) Fences(name string) ([]*geofence.Fence, error) {
	if set := d.Set(name); set != nil {
		return set.All(), nil
	}
	return nil, wire.Errorf(wire.NotFound, "no rule uses fences named %.100q; %s", name, settings.Suggest(name, d.Sets()))
}

// PutFences adds to a set, or replaces those of the same ids.
func (d *AlarmStore) PutFences(ctx context.Context, name string, fences []*geofence.Fence) error {
	if d.Set(name) == nil {
		_, err := d.Fences(name)
		return err
	}
	docs := map[string]*stored.Document{}
	for _, f := range fences {
		if len(f.Feature)+len(f.ID) > event.MaxSize {
			return wire.Errorf(wire.TooLarge, "fence %.100s is larger than the limit of %d bytes", f.ID, event.MaxSize)
		}
		docs[name+"/"+f.ID] = &stored.Document{Version: stored.Version, Json: f.Feature}
	}
	return d.fences.Put(ctx, docs)
}

// RemoveFence removes one, even if it is the file's.
func (d *AlarmStore) RemoveFence(ctx context.Context, name, id string) error {
	fences, err := d.Fences(name)
	if err != nil {
		return err
	} else if !slices.ContainsFunc(fences, func(f *geofence.Fence) bool { return f.ID == id }) {
		return wire.Errorf(wire.NotFound, "%s has no fence %.100q", name, id)
	}
	var doc *stored.Document
	d.mu.Lock()
	if d.fromFile[name+"/"+id] != nil {
		doc = &stored.Document{Version: stored.Version}
	}
	d.mu.Unlock()
	return d.fences.Put(ctx, map[string]*stored.Document{name + "/" + id: doc})
}

// Acknowledgement is who has seen to an alarm.
type Acknowledgement struct {
	By   string    `json:"by"`
	At   time.Time `json:"at"`
	Note string    `json:"note,omitempty"`
}

// Acknowledge marks one of the raised alarms, unless it is marked, and returns the mark.
// If the list of them is whole, it also forgets the marks of those that have been cleared.
func (d *AlarmStore) Acknowledge(ctx context.Context, id string, ack Acknowledgement, raised map[string]bool, whole bool) (json.RawMessage, error) {
	if !raised[id] {
		return nil, wire.Errorf(wire.NotFound, "no raised alarm has the id %.100q", id)
	} else if first := d.acks.Get(id); first != nil {
		return first.Json, nil
	}
	mark, _ := json.Marshal(ack) // text and a time always encode
	docs := map[string]*stored.Document{id: {Version: stored.Version, Json: mark}}
	for other, doc := range d.acks.All() {
		var old Acknowledgement
		if whole && !raised[other] && json.Unmarshal(doc.Json, &old) == nil && ack.At.Sub(old.At) > time.Minute {
			docs[other] = nil
		}
	}
	return mark, d.acks.Put(ctx, docs)
}

// Draw implements channel.Overlay.
func (d *AlarmStore) Draw(_ string, row []byte) []byte {
	if row == nil {
		return nil
	}
	id, _, _ := bytes.Cut(bytes.TrimPrefix(row, []byte(`{"id":"`)), []byte{'"'})
	if ack := d.acks.Get(string(id)); ack != nil {
		return slices.Concat(row[:len(row)-1], []byte(`,"acknowledged":`), ack.Json, []byte{'}'})
	}
	return row
}

// Watch implements channel.Overlay.
func (d *AlarmStore) Watch(changed func(ids []string)) (stop func()) { return d.watchers.Add(changed) }

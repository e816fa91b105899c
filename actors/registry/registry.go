// Package registry is the list of devices that may connect, and their codes.
package registry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"troupe/actors/table"
	"troupe/actors/tree"
	"troupe/codecs/stored"
	"troupe/codecs/wire"
	"troupe/storage/log"
)

// Registry is two tables, so that a registration and an edit cannot undo each other.
type Registry struct {
	protocols           []string
	registrationWindows map[string]time.Duration
	devices             *table.Table[*stored.Device]
	codes               *table.Table[*stored.Code]
	rows                *rowIndex
	busy                sync.Map // the devices that are registering here
}

// Config is what a registry needs to know of the listeners.
type Config struct {
	Protocols []string
	// RegistrationWindows has, by protocol, those that are not DefaultRegistrationWindow.
	RegistrationWindows map[string]time.Duration
	// Changed is told of a device whose entry or code has changed, and must not wait.
	Changed func(device string)
}

// Start spawns the tables.
func Start(parent *tree.Ref, l log.Log, config Config) (r *Registry, err error) {
	r = &Registry{protocols: config.Protocols, registrationWindows: config.RegistrationWindows, rows: newRowIndex()}
	r.devices, err = table.Start(parent, l, "registry", func(id string, device *stored.Device) {
		r.rows.update(id, device.GetRowId())
		config.Changed(id)
	})
	if err != nil {
		return nil, err
	}
	r.codes, err = table.Start(parent, l, "codes", func(id string, _ *stored.Code) {
		if id != legacyWindowKey {
			config.Changed(id)
		}
	})
	if err != nil {
		return nil, err
	}
	newStarter := func() tree.Actor { return &legacyWindowStarter{registry: r} }
	_, err = parent.Spawn(tree.Spec{Name: "registration-window", Kind: "task", New: newStarter})
	return r, err
}

// Ready returns an error until the registry is loaded.
func (r *Registry) Ready() error { return cmp.Or(r.devices.Ready(), r.codes.Ready()) }

// Await returns once it is.
func (r *Registry) Await(ctx context.Context) error {
	return cmp.Or(r.devices.Await(ctx), r.codes.Await(ctx))
}

// Get returns nil for a device that is not there.
func (r *Registry) Get(id string) *stored.Device { return r.devices.Get(id) }

// Code returns nil for a device that has none.
func (r *Registry) Code(id string) *stored.Code { return r.codes.Get(id) }

// IDs lists the first devices after one, in order, and counts them all.
func (r *Registry) IDs(after string, limit int) (ids []string, count int) {
	cut := func() []string { slices.SortFunc(ids, tree.CompareNames); return ids[:min(len(ids), limit)] }
	bound := ""
	r.devices.EachKey(func(id string) {
		if count++; tree.CompareNames(id, after) > 0 && (bound == "" || tree.CompareNames(id, bound) < 0) {
			if ids = append(ids, id); len(ids) > 2*limit {
				ids = cut()
				bound = ids[limit-1]
			}
		}
	})
	return cut(), count
}

// Find returns the id under which a device is listed, however many leading zeros it was typed with.
func (r *Registry) Find(id string) (string, error) {
	if found := spellingOf(id, func(id string) bool { return r.Get(id) != nil }); found != "" {
		return found, nil
	}
	return "", cmp.Or(r.Ready(), error(wire.Errorf(wire.NotFound, "the registry has no device %.70q", id)))
}

func spellingOf(id string, listed func(string) bool) string {
	for _, spelling := range []string{id, strings.TrimLeft(strings.ToLower(id), "0"), fmt.Sprintf("%015s", id)} {
		if listed(spelling) {
			return spelling
		}
	}
	return ""
}

// Check returns why an entry cannot be stored, or else spells it as it will be.
func (r *Registry) Check(e *Entry) error { return e.check(r.protocols) }

// Put stores entries that are checked. One with no code keeps the code that it has, and with reopen, may register once.
func (r *Registry) Put(ctx context.Context, entries []Entry, reopen bool) error {
	if err := cmp.Or(r.devices.Sync(ctx), r.codes.Sync(ctx)); err != nil {
		return err
	}
	devices, codes, forgotten := map[string]*stored.Device{}, map[string]*stored.Code{}, map[string]*stored.Code{}
	for _, e := range entries {
		if e.Removed {
			id := cmp.Or(spellingOf(e.Device, func(id string) bool { return devices[id] != nil || r.Get(id) != nil }), e.Device)
			devices[id], forgotten[id] = nil, nil
			continue
		}
		previous := cmp.Or(devices[e.Device], r.Get(e.Device))
		devices[e.Device] = e.newDevice(previous, reopen && e.codeHash == nil)
		if delete(forgotten, e.Device); e.codeHash != nil {
			codes[e.Device] = &stored.Code{Version: stored.Version, Sha256: e.codeHash}
		} else if old := r.Code(e.Device); old != nil && reopen {
			codes[e.Device] = setOpen(old, true)
		}
	}
	maps.DeleteFunc(devices, func(id string, d *stored.Device) bool { return proto.Equal(d, r.Get(id)) })
	maps.DeleteFunc(codes, func(id string, c *stored.Code) bool { return proto.Equal(c, r.Code(id)) })
	// In this order, so that a device is never there without its code, and open to anyone.
	if err := r.codes.Put(ctx, codes); err != nil {
		return err
	} else if err := r.devices.Put(ctx, devices); err != nil {
		return err
	}
	return r.codes.Put(ctx, forgotten)
}

// newDevice returns the entry as it is stored in place of previous, which may be nil.
func (e *Entry) newDevice(previous *stored.Device, opensRegistration bool) *stored.Device {
	device := &stored.Device{
		Version: stored.Version, Protocol: e.Protocol, Model: e.Model, Zone: e.Timezone, Attributes: e.Attributes,
		RowId: cmp.Or(e.rowID, previous.GetRowId()), RegistrationOpenedAt: previous.GetRegistrationOpenedAt(),
	}
	if opensRegistration || previous.GetProtocol() != e.Protocol {
		device.RegistrationOpenedAt = time.Now().UnixNano()
	}
	if len(e.unchanged) > 0 && previous != nil {
		device.Attributes = e.mergeUnchanged(previous.Attributes)
	}
	return device
}

// Hash is the form in which a code is kept.
func Hash(code []byte) []byte { return new(sha256.Sum256(code))[:] }

package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"troupe/actors/device"
	"troupe/actors/registry"
	"troupe/codecs/tracker"
	"troupe/codecs/wire"
	"troupe/engine/access"
	"troupe/engine/fleet"
)

const mostCommandTime = time.Minute

// ofDevices is for a route that needs the section `devices`.
func (g *Gateway) ofDevices(handle route) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		if g.Devices == nil {
			return wire.Errorf(wire.NotFound, "this node takes no devices; add `devices` to its configuration")
		} else if err := g.Devices.Ready(); err != nil {
			return err
		}
		return handle(w, r)
	}
}

type deviceInfo struct {
	registry.Entry
	// Registration is "open" if the device can get a code by asking, and otherwise "closed".
	Registration       string    `json:"registration,omitempty"`
	RegistrationCloses time.Time `json:"registration_closes,omitzero"`
	// Registered is set if a registration gave out the device's code.
	Registered *registration `json:"registered,omitempty"`
	Online     bool          `json:"online"`
	Node       string        `json:"node,omitempty"`
	Address    string        `json:"address,omitempty"`
	Since      *time.Time    `json:"since,omitempty"`
}

// registration says who took a device's code.
type registration struct {
	Time    time.Time       `json:"time"`
	Address string          `json:"address"`
	Claims  json.RawMessage `json:"claims,omitempty"`
}

func (g *Gateway) describeDevice(id string) deviceInfo {
	d, s := g.Devices.Registry.Get(id), g.Devices.Session(id)
	info := deviceInfo{
		Entry:  registry.Entry{Device: id, Protocol: d.GetProtocol(), Model: d.GetModel(), Timezone: d.GetZone(), Attributes: d.GetAttributes()},
		Online: s != nil, Node: s.GetNode(), Address: s.GetAddress(),
	}
	if info.Protocol != "teltonika" { // which has no codes
		info.Registration = "closed"
		deadline, isOpen := g.Devices.Registry.GetRegistrationDeadline(id)
		if isOpen {
			info.Registration, info.RegistrationCloses = "open", deadline.UTC()
		}
	}
	code := g.Devices.Registry.Code(id)
	if code.GetRegisteredAt() != 0 {
		info.Registered = &registration{
			Time: time.Unix(0, code.RegisteredAt).UTC(), Address: code.RegisteredFrom, Claims: bytes.Clone(code.RegisteredAs),
		}
	}
	if s != nil {
		info.Since = new(time.Unix(0, s.Since).UTC())
	}
	return info
}

func (g *Gateway) listDevices(w http.ResponseWriter, r *http.Request) error {
	limit, err := number(r.URL.Query(), "limit", 1000, 1)
	if err != nil {
		return err
	}
	ids, count := g.Devices.Registry.IDs(r.URL.Query().Get("after"), limit+1)
	answer := struct {
		Devices []deviceInfo `json:"devices"`
		Count   int          `json:"count"`
		Next    string       `json:"next,omitempty"`
	}{Devices: []deviceInfo{}, Count: count}
	if len(ids) > limit {
		ids, answer.Next = ids[:limit], ids[limit-1]
	}
	for _, id := range ids {
		answer.Devices = append(answer.Devices, g.describeDevice(id))
	}
	return reply(w, answer)
}

func (g *Gateway) getDevice(w http.ResponseWriter, r *http.Request) error {
	id, err := g.Devices.Registry.Find(r.PathValue("id"))
	if err != nil {
		return err
	}
	return reply(w, g.describeDevice(id))
}

// putDevice replaces an entry. A PATCH changes only the fields that it names, and opens no registration.
func (g *Gateway) putDevice(w http.ResponseWriter, r *http.Request) error {
	var body deviceInfo // so that what a GET has answered can be put back
	id, missing := g.Devices.Registry.Find(r.PathValue("id"))
	if missing == nil {
		body.Protocol = g.Devices.Registry.Get(id).GetProtocol()
	}
	if r.Method == http.MethodPatch && missing != nil {
		return missing
	} else if r.Method == http.MethodPatch {
		body = g.describeDevice(id)
		body.Attributes = bytes.Clone(body.Attributes)
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	body.Device = r.PathValue("id")
	record, _ := json.Marshal(body.Entry) // it has just been decoded
	entry, err := registry.ParseEntry(record, "")
	if err = cmp.Or(err, g.Devices.Registry.Check(&entry)); err != nil {
		return wire.Errorf(wire.BadRequest, "%v", err)
	}
	if err := g.Devices.Registry.Put(r.Context(), []registry.Entry{entry}, r.Method == http.MethodPut); err != nil {
		return err
	}
	return reply(w, g.describeDevice(entry.Device))
}

func (g *Gateway) removeDevice(w http.ResponseWriter, r *http.Request) error {
	id, err := g.Devices.Registry.Find(r.PathValue("id"))
	if err == nil {
		err = g.Devices.Registry.Put(r.Context(), []registry.Entry{{Device: id, Removed: true}}, false)
	}
	if err != nil {
		return err
	}
	return reply(w, status{"removed"})
}

// importDevices stores all of a file's devices, or if any is at fault, none.
func (g *Gateway) importDevices(w http.ResponseWriter, r *http.Request) error {
	body, release, err := g.readBody(w, r, MaxBody)
	defer release()
	if err != nil {
		return err
	}
	entries, err := g.Devices.Registry.ReadList(fileIn(body, r.Header.Get("Content-Type")), r.URL.Query().Get("protocol"))
	if err != nil {
		return wire.Errorf(wire.BadRequest, "%v", err)
	} else if err := g.Devices.Registry.Put(r.Context(), entries, false); err != nil {
		return err
	}
	return reply(w, map[string]int{"imported": len(entries)})
}

func (g *Gateway) localUnknown(struct{}) ([]*device.Unknown, error) {
	if g.Devices == nil {
		return nil, nil
	}
	return g.Devices.Unknown(), nil
}

func (g *Gateway) unknownDevices(w http.ResponseWriter, r *http.Request) error {
	answers, silent := askUnknown.AskAll(r.Context(), g, struct{}{})
	all, first := []device.Unknown{}, map[string]int{}
	for _, u := range slices.SortedFunc(slices.Values(slices.Concat(answers...)), func(a, b *device.Unknown) int { return b.LastSeen.Compare(a.LastSeen) }) {
		if i, seen := first[u.Device]; seen {
			all[i].Attempts += u.Attempts
		} else {
			first[u.Device], all = len(all), append(all, *u)
		}
	}
	return reply(w, struct {
		Devices []device.Unknown `json:"devices"`
		unanswered
	}{all, silent})
}

type commandRequest struct {
	Device  string
	Command tracker.Command
	Timeout time.Duration
}

// commandResponse carries a fault as data, so that its code crosses between nodes.
type commandResponse struct {
	Answer   tracker.Answer
	APIError *wire.APIError `json:"Fault"` // the name that nodes of the first release send and read
}

func (g *Gateway) obey(o commandRequest) (outcome commandResponse, err error) {
	if g.Devices == nil {
		return outcome, errors.New("the node takes no devices")
	}
	ctx, cancel := context.WithTimeout(g.Stopping, o.Timeout)
	defer cancel()
	if outcome.Answer, err = g.Devices.Command(ctx, o.Device, o.Command); err != nil {
		outcome.APIError = wire.AsAPIError(err)
	}
	return outcome, nil
}

func (g *Gateway) commandDevice(w http.ResponseWriter, r *http.Request) (err error) {
	var o commandRequest
	if o.Device, err = g.Devices.Registry.Find(r.PathValue("id")); err != nil {
		return err
	}
	if o.Timeout, err = timeoutOf(r.URL.Query(), 10*time.Second, mostCommandTime); err != nil {
		return err
	} else if err := readJSON(w, r, &o.Command); err != nil {
		return err
	}
	node := cmp.Or(g.Devices.Session(o.Device).GetNode(), g.Tree.Node())
	ctx, cancel := context.WithTimeout(r.Context(), o.Timeout+answerTimeout)
	defer cancel()
	outcome, err := askCommand.Ask(ctx, g, node, o)
	if err != nil {
		return err
	} else if outcome.APIError != nil {
		return outcome.APIError
	}
	return reply(w, outcome.Answer)
}

// track needs a grant for the device's whole row in the view.
func (g *Gateway) track(w http.ResponseWriter, r *http.Request, id *access.Identity) error {
	filter, err := id.Filter(access.Subscribe, fleet.View, []string{"device"}, nil)
	if err != nil {
		return err
	}
	name := r.PathValue("id")
	if g.Devices != nil {
		found, _ := g.Devices.Registry.Find(name)
		name = cmp.Or(found, name)
	}
	if position := []byte(`{"lat":0,"lon":0}`); !filter.Shows(name) || !bytes.Equal(filter.Project(name, position), position) {
		return wire.Errorf(wire.Forbidden, "the token does not grant the position of this device")
	}
	to, err := timeOf(r.URL.Query(), "to", time.UTC, time.Now().Add(tracker.MostAhead))
	from, fault := timeOf(r.URL.Query(), "from", time.UTC, to.Add(-24*time.Hour))
	if err = cmp.Or(err, fault); err != nil {
		return err
	}
	return g.ofDevices(func(w http.ResponseWriter, r *http.Request) error {
		track, err := g.Devices.Track(r.Context(), name, from, to)
		if err != nil {
			return err
		}
		return reply(w, track)
	})(w, r)
}

package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"troupe/actors/alarms"
	"troupe/codecs/wire"
	"troupe/engine/access"
	"troupe/engine/alarm"
	"troupe/engine/geofence"
)

func (g *Gateway) listFenceSets(w http.ResponseWriter, _ *http.Request) error {
	return reply(w, map[string][]string{"sets": append([]string{}, g.Alarms.Sets()...)})
}

func (g *Gateway) getFences(w http.ResponseWriter, r *http.Request) error {
	fences, err := g.Alarms.Fences(r.PathValue("set"))
	if err != nil {
		return err
	}
	features := make([]json.RawMessage, len(fences))
	for i, f := range fences {
		features[i] = f.Feature
	}
	return reply(w, map[string]any{"type": "FeatureCollection", "features": features})
}

// putFences takes one fence if the path has its id, and otherwise a collection.
func (g *Gateway) putFences(w http.ResponseWriter, r *http.Request) error {
	body, release, err := g.readBody(w, r, MaxBody)
	defer release()
	if err != nil {
		return err
	}
	fences, err := geofence.Parse(body)
	if id := r.PathValue("id"); err == nil && id != "" && len(fences) != 1 {
		err = errors.New("give one fence")
	} else if err == nil && id != "" {
		fences[0], err = geofence.ParseOne(fences[0].Feature, id)
	} else if err == nil && slices.ContainsFunc(fences, func(f *geofence.Fence) bool { return f.Nameless }) {
		err = errors.New("each fence needs an id or a name, or it could replace another")
	}
	if err != nil {
		return wire.Errorf(wire.BadRequest, "%v", err)
	} else if err := g.Alarms.PutFences(r.Context(), r.PathValue("set"), fences); err != nil {
		return err
	}
	return reply(w, map[string]int{"stored": len(fences)})
}

func (g *Gateway) removeFence(w http.ResponseWriter, r *http.Request) error {
	if err := g.Alarms.RemoveFence(r.Context(), r.PathValue("set"), r.PathValue("id")); err != nil {
		return err
	}
	return reply(w, status{"removed"})
}

func (g *Gateway) acknowledge(w http.ResponseWriter, r *http.Request) error {
	var body struct{ Note string }
	if err := readJSON(w, r, &body); err != nil {
		return err
	} else if len(body.Note) > 1000 {
		return wire.Errorf(wire.TooLarge, "a note may have 1,000 bytes")
	} else if _, err := g.Channels.Allow(r.Context(), access.Anyone, alarm.Topic, nil); err != nil {
		return err
	}
	payload, err := g.Channels.Snapshot(r.Context(), alarm.Topic, nil)
	var view struct {
		Rows  map[string]struct{ ID string }
		Stale bool
	}
	if err = cmp.Or(err, json.Unmarshal(payload, &view)); err != nil {
		return err
	}
	raised := map[string]bool{}
	for _, row := range view.Rows {
		raised[row.ID] = true
	}
	if view.Stale && !raised[r.PathValue("id")] {
		return errors.New("the list of alarms is not whole at the moment")
	}
	id, err := g.Authenticate(tokenOf(r))
	if err != nil {
		return err
	}
	mark, err := g.Alarms.Acknowledge(r.Context(), r.PathValue("id"), alarms.Acknowledgement{By: id.Name(), At: time.Now().UTC(), Note: body.Note}, raised, !view.Stale)
	if err != nil {
		return err
	}
	return reply(w, map[string]json.RawMessage{"acknowledged": mark})
}

package gateway

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"troupe/actors/connection"
	"troupe/actors/stream"
	"troupe/codecs/wire"
	"troupe/engine/access"
)

func (g *Gateway) cvStream(w http.ResponseWriter, r *http.Request, id *access.Identity) (err error) {
	v, query := &connection.Video{Hub: g.Streams, Stream: r.PathValue("stream")}, r.URL.Query()
	if err := id.Check(access.Video, v.Stream); err != nil {
		return err
	} else if g.Streams == nil {
		return errNoVideo
	} else if err := stream.CheckName(v.Stream); err != nil {
		return err
	}
	if v.Detectors, err = g.Streams.Choose(strings.FieldsFunc(strings.Join(query["detectors"], ","), func(r rune) bool { return r == ',' || r == ' ' })); err != nil {
		return err
	}
	v.Hints, _ = strconv.ParseBool(query.Get("hints"))
	v.Preview, _ = strconv.ParseBool(query.Get("preview"))
	if err := g.admitSocket(r, id); err != nil {
		return err
	}
	v.Admit = g.frameAdmitter(requestOf(id, g.clientOf(r), 1))
	v.Gap = func() time.Duration { return g.Gate.Pressure().FrameGap() }
	g.handshake(w, r, connection.Client{Identity: id, Video: v})
	return nil
}

func (g *Gateway) localStreams(struct{}) ([]string, error) {
	if g.Streams == nil {
		return nil, nil
	}
	return slices.Concat(g.Streams.Sending(), g.Streams.Cameras), nil
}

func (g *Gateway) listStreams(w http.ResponseWriter, r *http.Request) error {
	answers, silent := askStreams.AskAll(r.Context(), g, struct{}{})
	return reply(w, struct {
		Streams []string `json:"streams"`
		unanswered
	}{append([]string{}, slices.Compact(slices.Sorted(slices.Values(slices.Concat(answers...))))...), silent})
}

// zones answers a GET, and a PUT once it is stored.
func (g *Gateway) zones(w http.ResponseWriter, r *http.Request) error {
	if g.Streams == nil {
		return errNoVideo
	}
	name, zones := r.PathValue("stream"), stream.Zones{}
	if r.Method == http.MethodPut {
		if err := cmp.Or(stream.CheckName(name), readJSON(w, r, &zones)); err != nil {
			return err
		} else if err := g.Streams.SetZones(r.Context(), name, zones); err != nil {
			return err
		}
	}
	shown := stream.Zones{}
	for _, zone := range g.Streams.ZonesOf(name) {
		shown[zone.Name] = zone.Ring
	}
	return reply(w, shown)
}

var errNoVideo = wire.Errorf(wire.NotFound, "this node has no detectors; add video.detectors to its configuration")

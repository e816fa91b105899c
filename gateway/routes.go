package gateway

import (
	"cmp"
	"maps"
	"net/http"
	"net/http/pprof"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"troupe/codecs/wire"
	"troupe/engine/access"
)

// routes has every route but the console's. Only those wrapped in neither client nor admin are open to all.
func (g *Gateway) routes() map[string]route {
	return map[string]route{
		"GET /healthz": withQueryCheck(func(w http.ResponseWriter, _ *http.Request) error { return reply(w, status{"ok"}) }),
		"GET /readyz":  withQueryCheck(g.ready),
		"GET /ws":      g.ifGateway(withQueryCheck(g.upgrade)),

		"POST /v1/topics/{topic}":    g.client(g.postTopic),
		"GET /v1/topics/{topic}":     g.client(g.getTopic),
		"GET /v1/views":              g.client(g.listViews),
		"GET /v1/views/{name...}":    g.client(g.getView),
		"GET /v1/sse":                g.client(g.sse),
		"POST /v1/reports":           g.client(g.postReport),
		"GET /cv-stream/{stream}":    g.client(g.cvStream),
		"POST /v1/ocr":               g.client(g.readText),
		"GET /v1/devices/{id}/track": g.client(g.track),

		"GET /metrics":                               g.admin(plain(promhttp.HandlerFor(g.registry, promhttp.HandlerOpts{}).ServeHTTP)),
		"GET /admin/actors":                          g.admin(g.actors),
		"POST /admin/actors/restart":                 g.admin(g.restart),
		"GET /admin/cluster":                         g.admin(g.cluster),
		"POST /admin/nodes/{node}/drain":             g.admin(g.drain(true)),
		"POST /admin/nodes/{node}/resume":            g.admin(g.drain(false)),
		"GET /admin/pipelines":                       g.admin(g.allPipelines),
		"GET /admin/pipelines/{pipeline}":            g.admin(g.onePipeline),
		"GET /admin/pipelines/{pipeline}/verify":     g.admin(g.verify),
		"GET /admin/pipelines/{pipeline}/explain":    g.admin(g.explain),
		"GET /admin/pipelines/{pipeline}/rejects":    g.admin(g.rejects),
		"POST /admin/pipelines/{pipeline}/reset":     g.admin(g.resetPipeline),
		"DELETE /admin/pipelines/{pipeline}/rebuild": g.admin(g.cancelRebuild),
		"GET /admin/actors/search":                   g.admin(g.searchActors),
		"GET /admin/about":                           g.admin(g.about),
		"GET /admin/stats":                           g.admin(g.allStats),
		"GET /admin/audit":                           g.admin(g.getAudit),
		"POST /admin/reload":                         g.admin(g.reload),
		"POST /admin/backup":                         g.admin(g.backup),
		"GET /admin/limits":                          g.admin(g.getLimits),
		"PUT /admin/limits":                          g.admin(g.changeLimits),
		"DELETE /admin/limits":                       g.admin(g.changeLimits),
		"GET /admin/streams":                         g.admin(g.listStreams),
		"GET /admin/streams/{stream}/zones":          g.admin(g.zones),
		"PUT /admin/streams/{stream}/zones":          g.admin(g.zones),
		"GET /admin/devices":                         g.admin(g.ofDevices(g.listDevices)),
		"POST /admin/devices":                        g.admin(g.ofDevices(g.importDevices)),
		"GET /admin/devices/unknown":                 g.admin(g.ofDevices(g.unknownDevices)),
		"GET /admin/devices/{id}":                    g.admin(g.ofDevices(g.getDevice)),
		"PUT /admin/devices/{id}":                    g.admin(g.ofDevices(g.putDevice)),
		"PATCH /admin/devices/{id}":                  g.admin(g.ofDevices(g.putDevice)),
		"DELETE /admin/devices/{id}":                 g.admin(g.ofDevices(g.removeDevice)),
		"POST /admin/devices/{id}/commands":          g.admin(g.ofDevices(g.commandDevice)),
		"POST /admin/alarms/{id}/ack":                g.admin(g.acknowledge),
		"GET /admin/fences":                          g.admin(g.listFenceSets),
		"GET /admin/fences/{set}":                    g.admin(g.getFences),
		"POST /admin/fences/{set}":                   g.admin(g.putFences),
		"PUT /admin/fences/{set}/{id}":               g.admin(g.putFences),
		"DELETE /admin/fences/{set}/{id}":            g.admin(g.removeFence),
		"GET /admin/pprof/profile":                   g.admin(plain(pprof.Profile)),
		"GET /admin/pprof/{profile}":                 g.admin(plain(func(w http.ResponseWriter, r *http.Request) { pprof.Handler(r.PathValue("profile")).ServeHTTP(w, r) })),
	}
}

// Routes lists the patterns of routes, so that a test can hold each one closed.
func Routes() []string { return slices.Sorted(maps.Keys((&Gateway{}).routes())) }

func plain(handle http.HandlerFunc) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		handle(w, r)
		return nil
	}
}

func (g *Gateway) ifGateway(handle route) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		if !slices.Contains(g.Self.Roles, RoleGateway) {
			return wire.Errorf(wire.NotFound, "this node does not have the role gateway; /admin/cluster lists the nodes that do")
		}
		return handle(w, r)
	}
}

// client requires a valid token, whose grants the handler must check.
func (g *Gateway) client(handle func(http.ResponseWriter, *http.Request, *access.Identity) error) route {
	return g.ifGateway(func(w http.ResponseWriter, r *http.Request) error {
		id, err := g.Authenticate(tokenOf(r))
		if err == nil {
			err = checkQuery(r)
		}
		if err != nil {
			return err
		}
		return handle(w, r, id)
	})
}

func (g *Gateway) admin(handle route) route {
	handle = withQueryCheck(handle)
	return func(w http.ResponseWriter, r *http.Request) error {
		id, err := g.checkAdmin(r)
		if err != nil {
			return err
		} else if r.Method != http.MethodGet {
			return g.audited(id, handle)(w, r)
		}
		return handle(w, r)
	}
}

// checkAdmin requires a grant for the route's pipeline, for "devices", "alarms" or "fences", or else for everything.
func (g *Gateway) checkAdmin(r *http.Request) (*access.Identity, error) {
	id, err := g.Authenticate(tokenOf(r))
	if err != nil {
		return nil, err
	}
	area, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/admin/"), "/")
	named := func(g access.Grant) bool { return g.Name == area && g.Action == access.Admin } // and not by a pattern that is meant for pipelines
	if !slices.Contains([]string{"devices", "alarms", "fences"}, area) || !slices.ContainsFunc(id.Grants, named) || g.namesPipeline(area) {
		area = "*"
	}
	return id, id.Check(access.Admin, cmp.Or(r.PathValue("pipeline"), area))
}

func (g *Gateway) namesPipeline(name string) bool {
	p := g.Topology().Pipelines[name]
	return p != nil && p.Function == nil
}

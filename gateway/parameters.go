package gateway

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"troupe/codecs/settings"
	"troupe/codecs/wire"
)

// queryParameters has the parameters of each route that takes any, by the route's pattern.
var queryParameters = map[string][]string{
	"GET /ws":                                 {"token", "client_id"},
	"GET /v1/topics/{topic}":                  {"key", "follow", "from", "to", "by"},
	"GET /v1/views/{name...}":                 {"key"},
	"GET /v1/sse":                             {"channel", "key", "subscribe", "client_id", "token"},
	"GET /cv-stream/{stream}":                 {"detectors", "hints", "preview", "token"},
	"POST /v1/ocr":                            {"profile", "timeout"},
	"GET /v1/devices/{id}/track":              {"from", "to"},
	"GET /admin/actors":                       {"path", "depth", "limit", "after"},
	"POST /admin/actors/restart":              {"path", "node"},
	"GET /admin/actors/search":                {"text", "order", "limit"},
	"GET /admin/pipelines/{pipeline}/explain": {"key", "window", "limit"},
	"GET /admin/pipelines/{pipeline}/rejects": {"limit"},
	"GET /admin/audit":                        {"limit"},
	"POST /admin/reload":                      {"replace", "force"},
	"GET /admin/devices":                      {"limit", "after"},
	"POST /admin/devices":                     {"protocol"},
	"POST /admin/devices/{id}/commands":       {"timeout"},
	"GET /admin/pprof/profile":                {"seconds"},
	"GET /admin/pprof/{profile}":              {"debug", "gc", "seconds"},
}

// These have the same meaning on every route that takes them.
var (
	repeatableParameters = []string{"key", "channel", "subscribe", "detectors"}
	booleanParameters    = []string{"follow", "hints", "preview", "replace", "force"}
)

// QueryParameters returns the parameters of a route that Routes lists, so that a test can compare them with the docs.
func QueryParameters(pattern string) []string { return slices.Clone(queryParameters[pattern]) }

// checkQuery refuses a request with any part of a query that its route would ignore.
func checkQuery(r *http.Request) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return wire.Errorf(wire.BadRequest, "the query is malformed: %.200v", err)
	}
	known := queryParameters[r.Pattern]
	for _, name := range slices.Sorted(maps.Keys(query)) {
		_, notBoolean := strconv.ParseBool(query.Get(name))
		switch {
		case len(known) == 0:
			return wire.Errorf(wire.BadRequest, "unknown query parameter %.100q; this route takes none", name)
		case !slices.Contains(known, name):
			return wire.Errorf(wire.BadRequest, "unknown query parameter %.100q; %s", name, settings.Suggest(name, known))
		case len(query[name]) > 1 && !slices.Contains(repeatableParameters, name):
			return wire.Errorf(wire.BadRequest, "the query parameter %s is given more than once", name)
		case notBoolean != nil && slices.Contains(booleanParameters, name):
			return wire.Errorf(wire.BadRequest, "the query parameter %s must be true or false", name)
		}
	}
	return nil
}

// withQueryCheck runs checkQuery before handle.
func withQueryCheck(handle route) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		err := checkQuery(r)
		if err != nil {
			return err
		}
		return handle(w, r)
	}
}

// parseChoice returns the value of a parameter, which is one of choices, or "" if it is absent.
func parseChoice(query url.Values, name string, choices ...string) (string, error) {
	choice := query.Get(name)
	if choice != "" && !slices.Contains(choices, choice) {
		return "", wire.Errorf(wire.BadRequest, "the query parameter %s must be %s", name, strings.Join(choices, " or "))
	}
	return choice, nil
}

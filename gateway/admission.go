package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"troupe/actors/limits"
	"troupe/codecs/wire"
	"troupe/engine/access"
	"troupe/engine/admission"
)

// addressOf returns who a request is from. It believes X-Forwarded-For only as far back as the named proxies go.
func (g *Gateway) addressOf(r *http.Request) netip.Addr {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	address := peer.Addr().Unmap()
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")) {
		if !slices.ContainsFunc(g.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(address) }) {
			break
		}
		hop = strings.TrimSpace(hop)
		withPort, _ := netip.ParseAddrPort(hop)
		forwarded, _ := netip.ParseAddr(hop)
		if forwarded = cmp.Or(forwarded, withPort.Addr()); !forwarded.IsValid() {
			break
		}
		address = forwarded.Unmap()
	}
	return address
}

// ClientOf names an address for admission. An IPv6 client has a whole /64 to choose from.
func ClientOf(address netip.Addr) string {
	if network, err := address.Prefix(64); err == nil {
		return network.String()
	}
	return address.String()
}

func (g *Gateway) clientOf(r *http.Request) string { return ClientOf(g.addressOf(r)) }

func requestOf(id *access.Identity, client string, cost int) admission.Request {
	if id == nil {
		return admission.Request{Address: client, Cost: float64(cost)}
	}
	return admission.Request{Tenant: id.Tenant, Priority: id.Priority, Address: client, Cost: float64(cost)}
}

// toAPIError returns nil for nil.
func toAPIError(refusal *admission.Refusal) error {
	if refusal == nil {
		return nil
	}
	fault := &wire.APIError{Code: wire.Unavailable, Message: refusal.Message, Reason: refusal.Reason, RetryAfter: refusal.RetryAfter(rand.Float64())}
	if refusal.Reason == admission.Invalid {
		fault.Code, fault.RetryAfter = wire.BadRequest, 0
	} else if refusal.Own() {
		fault.Code = wire.TooMany
	}
	return fault
}

// admit decides on a new connection before any work is spent on it. The identity is nil if its token is yet to come.
func (g *Gateway) admit(r *http.Request, id *access.Identity) error {
	if g.drained.Load() || g.Stopping.Err() != nil {
		return errDrained
	}
	return toAPIError(g.Gate.Limiter(admission.Connect).Take(requestOf(id, g.clientOf(r), 1), time.Now()))
}

// frameAdmitter returns what decides on one socket's frames. It tells the sender of refusals at most once a second.
func (g *Gateway) frameAdmitter(request admission.Request) func(time.Time) (bool, *wire.APIError) {
	var told time.Time
	return func(now time.Time) (bool, *wire.APIError) {
		refusal := g.Gate.Limiter(admission.Video).Take(request, now)
		if refusal != nil && now.Sub(told) > time.Second {
			told = now
			return false, wire.AsAPIError(toAPIError(refusal))
		}
		return refusal == nil, nil
	}
}

// Load is how a node's admission stands.
type Load struct {
	Node     string                          `json:"node"`
	Pressure string                          `json:"pressure"`
	Work     map[string]admission.Counts     `json:"work"`
	OCR      map[string]admission.QueueState `json:"ocr"`
}

func (g *Gateway) load(struct{}) (Load, error) {
	load := Load{g.Tree.Node(), g.Gate.Pressure().String(), map[string]admission.Counts{}, map[string]admission.QueueState{}}
	for _, kind := range admission.Kinds {
		load.Work[kind] = g.Gate.Limiter(kind).Counts(time.Now())
	}
	if g.OCR != nil {
		load.OCR = g.OCR.States()
		if counts := load.Work[admission.OCR]; counts.AllowedRate == nil {
			counts.AllowedRate = new(load.OCR[g.OCR.Profiles[0].Name].Capacity)
			load.Work[admission.OCR] = counts
		}
	}
	return load, nil
}

// OthersDemand asks the other nodes what their tenants are using, and counts those that do not say.
func (g *Gateway) OthersDemand(ctx context.Context) (demands []limits.Demand, missing int) {
	answers, silent := askDemand.AskAll(ctx, g, g.Tree.Node())
	return slices.DeleteFunc(answers, func(d limits.Demand) bool { return d == nil }), len(silent.Nodes)
}

func (g *Gateway) demand(asker string) (limits.Demand, error) {
	if asker == g.Tree.Node() || !slices.Contains(g.Self.Roles, RoleGateway) {
		return nil, nil
	}
	return g.Gate.Demand(), nil
}

func (g *Gateway) getLimits(w http.ResponseWriter, r *http.Request) error {
	nodes, silent := askLoad.AskAll(r.Context(), g, struct{}{})
	return reply(w, struct {
		Limits *admission.Limits `json:"limits"`
		Nodes  []Load            `json:"nodes"`
		unanswered
	}{g.Gate.Limits(), nodes, silent})
}

// changeLimits takes some or all of the limits, or what getLimits has answered. A DELETE goes back to the defaults.
func (g *Gateway) changeLimits(w http.ResponseWriter, r *http.Request) (err error) {
	var change json.RawMessage
	if r.Method != http.MethodDelete {
		var whole struct{ Limits json.RawMessage }
		if err = readJSON(w, r, &change); err == nil && json.Unmarshal(change, &whole) == nil && whole.Limits != nil {
			change = whole.Limits
		}
	}
	if err = cmp.Or(err, g.Gate.Ready()); err == nil {
		err = g.Gate.Change(r.Context(), change)
	}
	if err != nil {
		return err
	}
	return g.getLimits(w, r)
}

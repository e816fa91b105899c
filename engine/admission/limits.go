// Package admission decides what a node takes on: token buckets with weighted costs, a fair queue that knows what
// can finish in time, and a circuit breaker. Each is told the time, and is safe for concurrent use.
package admission

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

// The kinds of work. A cost is a profile's, an event, a frame, or a connection.
const (
	OCR     = "ocr"
	Publish = "publish"
	Video   = "video"
	Connect = "connect"
)

// Kinds lists them.
var Kinds = []string{OCR, Publish, Video, Connect}

// Rate is a token bucket's setting. Zero is no limit.
type Rate struct {
	PerSecond float64 `json:"per_second"`
	// Burst is twice PerSecond if it is zero.
	Burst float64 `json:"burst"`
}

// Rule is the rates for one kind of work. Node and Address hold on each node, and a tenant's across the cluster.
type Rule struct {
	Node    Rate `json:"node"`
	Address Rate `json:"address"`
	Tenant  Rate `json:"tenant"`
	// Tenants have these in place of Tenant.
	Tenants map[string]*Rate `json:"tenants"`
}

// Limits are the cluster's settings.
type Limits struct {
	OCR     Rule `json:"ocr"`
	Publish Rule `json:"publish"`
	Video   Rule `json:"video"`
	Connect Rule `json:"connect"`

	// DegradeAfterMS is the mean delay past which OCR that has had to wait is done more cheaply.
	DegradeAfterMS float64 `json:"degrade_after_ms"`
	// PriorityQueue is the length of the queue past which only priority tenants get in.
	PriorityQueue int `json:"priority_queue"`
	// WaitMS is how long OCR may be expected to wait. If zero, it follows from how long the work takes.
	WaitMS  float64       `json:"wait_ms"`
	Breaker BreakerLimits `json:"breaker"`
}

// BreakerLimits say when a breaker opens, and for how long.
type BreakerLimits struct {
	ErrorShare  float64 `json:"error_share"`
	MinCount    int     `json:"min_count"`
	OpenSeconds float64 `json:"open_seconds"`
}

// Defaults returns the limits that need no tuning.
func Defaults(connectRate int) *Limits {
	l := &Limits{DegradeAfterMS: 500, PriorityQueue: 100, Breaker: BreakerLimits{ErrorShare: 0.05, MinCount: 20, OpenSeconds: 30}}
	l.Connect.Node.PerSecond = float64(connectRate)
	for _, kind := range Kinds {
		l.Rule(kind).Tenants = map[string]*Rate{}
	}
	return l
}

// Rule returns the rule of a kind.
func (l *Limits) Rule(kind string) *Rule {
	switch kind {
	case OCR:
		return &l.OCR
	case Publish:
		return &l.Publish
	case Video:
		return &l.Video
	}
	return &l.Connect
}

// With returns the limits with some changed, as JSON says. A tenant that is null is taken out.
func (l *Limits) With(change []byte) (*Limits, error) {
	next := &Limits{}
	current, _ := json.Marshal(l) // its numbers are finite
	decoder := json.NewDecoder(bytes.NewReader(change))
	decoder.DisallowUnknownFields()
	if err := cmp.Or(json.Unmarshal(current, next), decoder.Decode(next)); err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "json: "))
	} else if decoder.More() {
		return nil, errors.New("more follows the JSON object")
	}
	for _, kind := range Kinds {
		rule := next.Rule(kind)
		if maps.DeleteFunc(rule.Tenants, func(_ string, r *Rate) bool { return r == nil }); rule.Tenants == nil {
			rule.Tenants = map[string]*Rate{}
		}
		for tenant, r := range rule.Tenants {
			if r.PerSecond == 0 && r.Burst != 0 {
				return nil, fmt.Errorf("%s: give per_second too for the tenant %q, whose rate is replaced whole", kind, tenant)
			}
		}
		for _, r := range append(slices.Collect(maps.Values(rule.Tenants)), &rule.Node, &rule.Address, &rule.Tenant) {
			if (r.PerSecond < 1e-6 && r.PerSecond != 0) || r.PerSecond > 1e12 || r.Burst > 1e12 || (r.Burst < 1 && r.Burst != 0) {
				return nil, fmt.Errorf("%s: per_second is from 0.000001 to 10^12, and burst from 1; either may be 0 for the default", kind)
			}
		}
	}
	switch b := next.Breaker; {
	case next.DegradeAfterMS < 1 || next.DegradeAfterMS > 3.6e6 || next.WaitMS < 0 || next.WaitMS > 3.6e6:
		return nil, errors.New("degrade_after_ms is from 1 to 3600000, and wait_ms from 0")
	case next.PriorityQueue < 1 || next.PriorityQueue > 10_000:
		return nil, errors.New("priority_queue is from 1 to 10000")
	case b.ErrorShare <= 0 || b.ErrorShare > 1 || b.MinCount < 1 || b.OpenSeconds <= 0 || b.OpenSeconds > 3600:
		return nil, errors.New("breaker: error_share is above 0 and at most 1, min_count at least 1, and open_seconds above 0 and at most 3600")
	}
	return next, nil
}

// Beyond returns the JSON of the settings that differ from some others, so that the rest can go on following those.
func (l *Limits) Beyond(defaults *Limits) []byte {
	members := func(l *Limits) (all map[string]any) {
		text, _ := json.Marshal(l) // its numbers are finite
		_ = json.Unmarshal(text, &all)
		return all
	}
	text, _ := json.Marshal(differing(members(l), members(defaults)))
	return text
}

func differing(own, usual map[string]any) map[string]any {
	maps.DeleteFunc(own, func(name string, setting any) bool {
		inner, isObject := setting.(map[string]any)
		if usualInner, both := usual[name].(map[string]any); isObject && both {
			return len(differing(inner, usualInner)) == 0
		}
		return !isObject && setting == usual[name]
	})
	return own
}

// Request is a piece of work.
type Request struct {
	// Address is in any spelling that is the same for one client. It and Tenant may be empty.
	Tenant, Address string
	Priority        bool
	Cost            float64
}

// who is what fairness goes by.
func (r Request) who() string {
	if r.Tenant == "" {
		return " " + r.Address
	}
	return r.Tenant
}

func (r Request) sameCaller(other Request) bool {
	return r.Tenant == other.Tenant && (r.Tenant != "" || r.Address == other.Address)
}

// The reasons for a refusal.
const (
	Invalid      = "invalid" // no wait would help
	OverAddress  = "address"
	OverTenant   = "tenant"
	OverNode     = "node"
	OverShare    = "fair_share"
	QueueFull    = "queue"
	PriorityOnly = "priority_only"
	TooLate      = "deadline"
	BreakerOpen  = "breaker"
	Pressed      = "pressure"
)

// Refusal is why work is not taken.
type Refusal struct {
	Reason, Message string
	// Wait is the least time after which it could be.
	Wait time.Duration
}

func (r *Refusal) Error() string { return r.Message }

// Own reports whether a rate or a share is used up, as against the service's being busy or broken.
func (r *Refusal) Own() bool {
	return r.Reason == OverAddress || r.Reason == OverTenant || r.Reason == OverShare || r.Reason == OverNode
}

// RetryAfter returns whole seconds. With a jitter in [0, 1), those refused together do not return together.
func (r *Refusal) RetryAfter(jitter float64) int {
	least := max(1, math.Ceil(r.Wait.Seconds()))
	return int(least + jitter*max(3, least/4))
}

func seconds(s float64) time.Duration { return time.Duration(min(s, 1e9) * float64(time.Second)) }

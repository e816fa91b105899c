// Package limits is the actor that keeps a node's admission up to date: with the cluster's settings,
// with the other nodes' demand, and with how short of CPU the node is.
package limits

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"troupe/actors/table"
	"troupe/actors/tree"
	"troupe/codecs/stored"
	"troupe/codecs/wire"
	"troupe/engine/admission"
	"troupe/storage/log"
)

const (
	key           = "limits"
	exchangeEvery = 250 * time.Millisecond
)

// Demand is, by kind of work and tenant, what a node has lately been asked for.
type Demand map[string]map[string]float64

// AdmissionController is a node's admission.
type AdmissionController struct {
	defaults *admission.Limits
	limiters map[string]*admission.Limiter
	stored   *table.Table[*stored.Document]
	current  atomic.Pointer[admission.Limits]
	demand   atomic.Pointer[Demand]
	gauge    admission.Gauge
	changing sync.Mutex
}

// Start spawns /node/limits, and its table under tables. Others asks the other nodes for their demand, and counts those that do not answer.
func Start(root, tables *tree.Ref, l log.Log, defaults *admission.Limits, others func(context.Context) (answers []Demand, missing int)) (g *AdmissionController, err error) {
	g = &AdmissionController{defaults: defaults, limiters: map[string]*admission.Limiter{}}
	for _, kind := range admission.Kinds {
		g.limiters[kind] = admission.NewLimiter(kind)
	}
	g.apply(key, nil)
	g.demand.Store(&Demand{})
	g.gauge.Observe(0, time.Now())
	if g.stored, err = table.Start(tables, l, key, g.apply); err == nil {
		_, err = root.Spawn(tree.Spec{Name: "limits", Kind: "limits", New: func() tree.Actor { return &actor{AdmissionController: g, others: others} }})
	}
	return g, err
}

// apply keeps the last good limits if it cannot read the stored ones.
func (g *AdmissionController) apply(_ string, doc *stored.Document) {
	limits := g.defaults
	if doc != nil {
		var err error
		if limits, err = g.defaults.With(doc.Json); err != nil {
			return
		}
	}
	g.current.Store(limits)
	for kind, limiter := range g.limiters {
		limiter.SetRule(*limits.Rule(kind))
	}
}

// Ready returns an error until the stored limits are known.
func (g *AdmissionController) Ready() error { return g.stored.Ready() }

// Limits returns those in force, which must not be changed.
func (g *AdmissionController) Limits() *admission.Limits { return g.current.Load() }

// Limiter returns that of a kind of work.
func (g *AdmissionController) Limiter(kind string) *admission.Limiter { return g.limiters[kind] }

// Pressure returns how short of CPU the node is.
func (g *AdmissionController) Pressure() admission.Pressure { return g.gauge.Read(time.Now()) }

// Demand answers another node.
func (g *AdmissionController) Demand() Demand { return *g.demand.Load() }

// Change stores the limits with some changed. With nil, it goes back to the defaults.
func (g *AdmissionController) Change(ctx context.Context, change []byte) error {
	g.changing.Lock()
	defer g.changing.Unlock()
	if err := g.stored.Sync(ctx); err != nil {
		return err
	}
	var doc *stored.Document
	if change != nil {
		limits, err := g.Limits().With(change)
		if err != nil {
			return wire.Errorf(wire.BadRequest, "%.300v", err)
		}
		doc = &stored.Document{Version: stored.Version}
		doc.Json = limits.Beyond(g.defaults)
	}
	return g.stored.Put(ctx, map[string]*stored.Document{key: doc})
}

type actor struct {
	*AdmissionController
	tree.Idle
	others func(context.Context) ([]Demand, int)
	timer  tree.Timer
	due    time.Time
}

func (a *actor) Start(c *tree.Context) error {
	a.timer, a.due = c.NewTimer(struct{}{}), time.Now()
	a.timer.Set(0)
	c.Go(func() error {
		for ticks := time.Tick(exchangeEvery); ; a.exchange(c) {
			select {
			case <-ticks:
			case <-c.Done():
				return nil
			}
		}
	})
	return nil
}

func (a *actor) Receive(*tree.Context, any) error {
	now := time.Now()
	a.gauge.Observe(now.Sub(a.due), now)
	a.due = now.Add(admission.SampleEvery)
	a.timer.Set(admission.SampleEvery)
	return nil
}

func (a *actor) exchange(ctx context.Context) {
	own := Demand{}
	for kind, limiter := range a.limiters {
		if rule := a.Limits().Rule(kind); rule.Tenant.PerSecond > 0 || len(rule.Tenants) > 0 {
			own[kind] = limiter.Demand()
		}
	}
	if a.demand.Store(&own); len(own) == 0 {
		return
	}
	others, missing := a.others(ctx)
	for kind, mine := range own {
		demands := []map[string]float64{mine}
		for _, other := range others {
			demands = append(demands, other[kind])
		}
		a.limiters[kind].Share(demands, missing, time.Now())
	}
}

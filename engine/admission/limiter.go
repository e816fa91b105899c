package admission

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// mostClients is how many addresses, and how many tenants, are remembered. The longest unseen are forgotten first.
const mostClients = 20_000

// bucket may owe tokens: a node's share of a burst can be smaller than one cost.
type bucket struct {
	spent  float64 // so that a new one is full
	at     time.Time
	demand float64 // since the last exchange between nodes
	share  float64 // zero until there has been one
}

func (r Rate) burst() float64 { return cmp.Or(r.Burst, max(2*r.PerSecond, 1)) }

// refill gives nothing for time that it has seen before, so a clock that goes back and forth makes no tokens.
func (b *bucket) refill(perSecond float64, now time.Time) {
	if now.After(b.at) {
		b.spent, b.at = max(0, b.spent-perSecond*now.Sub(b.at).Seconds()), now
	}
}

// lack returns how long it is until a cost can be paid from a share of a rate.
func (b *bucket) lack(r Rate, share, cost float64, now time.Time) time.Duration {
	b.refill(r.PerSecond*share, now)
	burst := r.burst() * share
	return seconds((b.spent + min(cost, burst) - burst) / (r.PerSecond * share))
}

// Limiter is the token buckets of one kind of work on one node.
type Limiter struct {
	kind string

	mu                 sync.Mutex
	rule               Rule
	node               bucket
	addresses, tenants *simplelru.LRU[string, *bucket]
	usage              usage
	nodes              int
	counts             Counts
}

// Counts are totals, and what holds now.
type Counts struct {
	Admitted float64          `json:"admitted"`
	Refused  map[string]int64 `json:"refused"`
	// Tokens and AllowedRate are the node's. They are null if it has no limit.
	Tokens      *float64 `json:"tokens"`
	AllowedRate *float64 `json:"allowed_rate"`
	ActualRate  float64  `json:"actual_rate"`
	actual      decaying
}

// NewLimiter returns one with no limits.
func NewLimiter(kind string) *Limiter {
	return &Limiter{kind: kind, nodes: 1, addresses: newLRU[*bucket](), tenants: newLRU[*bucket](), counts: Counts{Refused: map[string]int64{}}}
}

func newLRU[V any]() *simplelru.LRU[string, V] {
	cache, _ := simplelru.NewLRU[string, V](mostClients, nil) // fails only for a size below one
	return cache
}

// SetRule changes the rates, and keeps what has been spent.
func (l *Limiter) SetRule(rule Rule) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rule = rule
}

func bucketOf(all *simplelru.LRU[string, *bucket], name string) *bucket {
	b, ok := all.Get(name)
	if !ok {
		b = &bucket{}
		all.Add(name, b)
	}
	return b
}

type level struct {
	reason, whose string
	rate          Rate
	bucket        *bucket
	share         float64
}

func (l *Limiter) levels(r Request, into []level) []level {
	if l.rule.Address.PerSecond > 0 && r.Address != "" {
		into = append(into, level{OverAddress, "an address", l.rule.Address, bucketOf(l.addresses, r.Address), 1})
	}
	if rate := cmp.Or(l.rule.Tenants[r.Tenant], &l.rule.Tenant); rate.PerSecond > 0 && r.Tenant != "" {
		b := bucketOf(l.tenants, r.Tenant)
		into = append(into, level{OverTenant, "the tenant", *rate, b, cmp.Or(b.share, 1/float64(l.nodes))})
	}
	if l.rule.Node.PerSecond > 0 {
		into = append(into, level{OverNode, "this node", l.rule.Node, &l.node, 1})
	}
	return into
}

// Take pays a cost at every level, or at none.
func (l *Limiter) Take(r Request, now time.Time) *Refusal { return l.TakeIf(r, now, nil) }

// Ask is Take, but pays nothing. It is for work whose cost is not known until it has been read.
func (l *Limiter) Ask(r Request, now time.Time) *Refusal {
	return l.TakeIf(r, now, func() *Refusal { return onlyAsking })
}

var onlyAsking = &Refusal{}

// TakeIf pays only if a last check, which it makes once the buckets agree, does not refuse either.
func (l *Limiter) TakeIf(r Request, now time.Time, last func() *Refusal) *Refusal {
	l.mu.Lock()
	defer l.mu.Unlock()
	levels := l.levels(r, make([]level, 0, 3))
	refusal := l.check(r, levels, now)
	if refusal == nil && last != nil {
		if refusal = last(); refusal == onlyAsking {
			return nil
		}
	}
	if refusal != nil {
		l.counts.Refused[refusal.Reason]++
		return refusal
	}
	for _, level := range levels {
		level.bucket.spent += r.Cost
	}
	l.counts.Admitted += r.Cost
	l.counts.actual.add(r.Cost, time.Second, now)
	return nil
}

func (l *Limiter) check(r Request, levels []level, now time.Time) (refusal *Refusal) {
	if !(r.Cost >= 0) || math.IsInf(r.Cost, 0) {
		return &Refusal{Reason: Invalid, Message: "a cost cannot be negative"}
	}
	for _, level := range levels {
		if r.Cost > level.rate.burst() {
			return &Refusal{Reason: Invalid, Message: fmt.Sprintf("this costs %v, and %s may spend at most %v at once on %s", r.Cost, level.whose, level.rate.burst(), l.kind)}
		}
	}
	for _, level := range levels {
		level.bucket.demand += r.Cost
		wait, reason := level.bucket.lack(level.rate, level.share, r.Cost, now), level.reason
		// The last half of the node's tokens is kept for those who ask for little.
		if reason == OverNode && refusal == nil && l.usage.heavy(r, now) && wait <= 0 {
			wait, reason = level.bucket.lack(level.rate, 1, r.Cost+level.rate.burst()/2, now), OverShare
		}
		if wait > 0 && (refusal == nil || wait > refusal.Wait) {
			refusal = &Refusal{reason, fmt.Sprintf("%s is limited to %v a second for %s", level.whose, level.rate.PerSecond, l.kind), wait}
		}
	}
	return refusal
}

// Refuse counts a refusal that was decided elsewhere.
func (l *Limiter) Refuse(r *Refusal) *Refusal {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts.Refused[r.Reason]++
	return r
}

// Counts returns a copy.
func (l *Limiter) Counts(now time.Time) Counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.counts
	c.Refused, c.ActualRate = maps.Clone(c.Refused), c.actual.add(0, time.Second, now)
	if rate := l.rule.Node; rate.PerSecond > 0 {
		l.node.refill(rate.PerSecond, now)
		c.Tokens, c.AllowedRate = new(rate.burst()-l.node.spent), &rate.PerSecond
	}
	return c
}

// Demand returns what each tenant with a quota has lately asked of this node. Each call lets the past count for less.
func (l *Limiter) Demand() map[string]float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	demand := map[string]float64{}
	for _, tenant := range l.tenants.Keys() {
		if b, _ := l.tenants.Peek(tenant); b.demand > 0.01 {
			demand[tenant], b.demand = b.demand, b.demand*0.7
		}
	}
	return demand
}

// Share divides each tenant's quota as its demand is divided. This node's demand comes first.
// Each node that is missing keeps an equal part, since it may be using it.
func (l *Limiter) Share(demands []map[string]float64, missing int, now time.Time) {
	const reserved = 0.03 // split equally, so that a node with no demand yet can begin
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nodes = len(demands) + missing
	for _, tenant := range l.tenants.Keys() {
		b, _ := l.tenants.Peek(tenant)
		b.refill(cmp.Or(l.rule.Tenants[tenant], &l.rule.Tenant).PerSecond*cmp.Or(b.share, 1/float64(l.nodes)), now)
		total := 0.0
		for _, demand := range demands {
			total += demand[tenant]
		}
		if b.share = 0; total > 0 {
			b.share = (reserved + (1-reserved)*float64(len(demands))*demands[0][tenant]/total) / float64(l.nodes)
		}
	}
}

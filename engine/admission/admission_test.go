package admission

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var epoch = time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)

func limiter(rule Rule) *Limiter {
	l := NewLimiter(OCR)
	l.SetRule(rule)
	return l
}

func TestAClockThatJumpsMakesNoTokens(t *testing.T) {
	l, admitted := limiter(Rule{Node: Rate{10, 10}}), 0
	for i := range 1000 {
		if l.Take(Request{Cost: 1}, epoch.Add(-time.Duration(i%2)*time.Hour)) == nil {
			admitted++
		}
	}
	if admitted != 10 {
		t.Errorf("%d were admitted", admitted)
	}
}

func TestAnImpossibleCostIsInvalidAndARefusalCostsNothing(t *testing.T) {
	l := limiter(Rule{Node: Rate{10, 10}, Tenant: Rate{1, 5}})
	for _, cost := range []float64{-1, 6, math.NaN()} {
		if r := l.Take(Request{Tenant: "a", Cost: cost}, epoch); r == nil || r.Reason != Invalid {
			t.Errorf("a cost of %v: %v", cost, r)
		}
	}
	first, second := l.Take(Request{Tenant: "a", Cost: 5}, epoch), l.Take(Request{Tenant: "a", Cost: 3}, epoch)
	if first != nil || second.Reason != OverTenant || second.Wait != 3*time.Second || *l.Counts(epoch).Tokens != 5 {
		t.Errorf("%v, %+v, %+v", first, second, l.Counts(epoch))
	}
	if second.RetryAfter(0) != 3 || second.RetryAfter(0.99) != 5 || l.Take(Request{Tenant: "a", Cost: 3}, epoch.Add(second.Wait)) != nil {
		t.Error("the time to retry is not honest")
	}
}

func TestATenantsQuotaHoldsAcrossNodes(t *testing.T) {
	for _, c := range []struct {
		spread      []int
		cut         bool
		least, most int
	}{{[]int{0, 1, 2}, false, 1050, 1105}, {[]int{0}, false, 1000, 1105}, {[]int{0, 0, 0, 1}, false, 1000, 1105}, {[]int{0, 1, 2}, true, 1050, 1105}} {
		var nodes []*Limiter
		for range 3 {
			nodes = append(nodes, limiter(Rule{Tenant: Rate{100, 100}}))
		}
		admitted := 0
		for ms := range 10_000 {
			now := epoch.Add(time.Duration(ms) * time.Millisecond)
			if ms%250 == 0 {
				demands := []map[string]float64{nodes[0].Demand(), nodes[1].Demand(), nodes[2].Demand()}
				for i, node := range nodes {
					if heard := slices.Concat(demands[i:], demands[:i]); c.cut {
						node.Share(heard[:1], 2, now)
					} else {
						node.Share(heard, 0, now)
					}
				}
			}
			if nodes[c.spread[ms%len(c.spread)]].Take(Request{Tenant: "a", Cost: 1}, now) == nil {
				admitted++
			}
		}
		if admitted < c.least || admitted > c.most {
			t.Errorf("%+v: %d were admitted", c, admitted)
		}
	}
}

func TestAHeavyTenantLeavesTheNodesTokensToLightOnesAndMemoryIsBounded(t *testing.T) {
	l, heavy := limiter(Rule{Node: Rate{100, 100}, Address: Rate{1e6, 0}}), 0
	for ms := range 10_000 {
		now := epoch.Add(time.Duration(ms) * time.Millisecond)
		if l.Take(Request{Tenant: "heavy", Cost: 1}, now) == nil {
			heavy++
		}
		if ms%50 == 0 && l.Take(Request{Tenant: fmt.Sprint(ms / 50 % 5), Cost: 1}, now) != nil {
			t.Fatalf("a light tenant was refused after %d ms", ms)
		}
	}
	for i := range 2 * mostClients {
		_ = l.Take(Request{Address: fmt.Sprint(i), Cost: 1}, epoch)
	}
	if heavy < 800 || l.addresses.Len() > mostClients || l.usage.each.Len() > mostClients {
		t.Errorf("the heavy one got %d, and %d addresses are held", heavy, l.addresses.Len())
	}
}

func TestTheBreaker(t *testing.T) {
	q, limits, now := NewQueue(100), Defaults(0), epoch
	admit := func(callers int) (tickets []*Ticket) {
		for range callers {
			if ticket, refusal := q.Admit(Request{Cost: 1}, "p", time.Minute, limits, Easy, now); refusal == nil {
				tickets = append(tickets, ticket)
			}
		}
		return tickets
	}
	expect := func(callers int, outcome Outcome, admitted int, state string) {
		t.Helper()
		tickets := admit(callers)
		for _, ticket := range tickets {
			_ = q.Join(ticket, now)
			q.End(ticket, outcome, now)
		}
		if got := q.State(limits, Easy, now).Breaker; len(tickets) != admitted || got != state {
			t.Fatalf("%d were admitted and it is %s; want %d and %s", len(tickets), got, admitted, state)
		}
	}
	expect(100, Neutral, 100, "closed")
	expect(19, Succeeded, 19, "closed")
	expect(1, Failed, 1, "closed")
	expect(1, Failed, 1, "open")
	expect(5, Succeeded, 0, "open")
	now = now.Add(30 * time.Second)
	expect(100, Neutral, 1, "half_open") // a cancelled probe
	expect(100, Failed, 1, "open")
	now = now.Add(30 * time.Second)
	expect(100, Succeeded, 1, "closed")
	expect(100, Succeeded, 100, "closed")
}

func TestOnlyPriorityPassesALongQueueAndNothingThatWouldBeLate(t *testing.T) {
	q, limits := NewQueue(1), Defaults(0)
	limits.WaitMS = 60_000
	ask := func(priority bool, timeout time.Duration, pressure Pressure) string {
		ticket, refusal := q.Admit(Request{Cost: 1, Priority: priority}, "p", timeout, limits, pressure, epoch)
		if refusal != nil {
			return refusal.Reason
		}
		_ = q.Join(ticket, epoch)
		return ""
	}
	got := []string{ask(false, time.Millisecond, Critical), ask(false, time.Hour, Critical), ask(false, time.Hour, Unknown), ask(false, 150*time.Millisecond, Easy)}
	for range 100 {
		got[0] += ask(false, time.Hour, Easy)
	}
	got = append(got, ask(false, time.Hour, Easy), ask(true, time.Hour, Easy), q.State(limits, Easy, epoch).Mode)
	if want := []string{"", Pressed, Pressed, TooLate, PriorityOnly, "", "priority_only"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Two workers take 100 ms for each unit of cost, under five times the load that they can bear, most of it from two tenants.
func TestOverloadKeepsOutputAndDelayAndSparesLightTenants(t *testing.T) {
	q, limits, random := NewQueue(2), Defaults(0), rand.New(rand.NewPCG(1, 1))
	var open []*Ticket
	var work, cheap, light, lightRefused float64
	var longest time.Duration
	for ms := range 123_000 {
		now := epoch.Add(time.Duration(ms) * time.Millisecond)
		open = slices.DeleteFunc(open, func(ticket *Ticket) bool {
			done := slices.Contains(q.active, ticket) && now.Sub(ticket.started) >= time.Duration(ticket.request.Cost)*100*time.Millisecond
			if done {
				q.End(ticket, Succeeded, now)
				work, cheap = work+ticket.request.Cost, cheap+map[bool]float64{true: 1}[ticket.Cheap]
				longest = max(longest, now.Sub(ticket.admitted))
			}
			return done
		})
		if ms >= 120_000 || random.Float64() > 0.1/3 {
			continue
		}
		r, isLight := Request{Tenant: fmt.Sprint(random.IntN(2)), Cost: float64(1 + 2*random.IntN(3))}, random.IntN(10) == 0
		if isLight {
			r.Tenant, light = fmt.Sprint(2+random.IntN(18)), light+1
		}
		if ticket, refusal := q.Admit(r, fmt.Sprint(r.Cost), time.Minute, limits, Easy, now); refusal == nil {
			_ = q.Join(ticket, now)
			open = append(open, ticket)
		} else if isLight {
			lightRefused++
		}
	}
	if mode := q.State(limits, Easy, epoch.Add(123*time.Second)).Mode; work < 0.98*2400 || longest > 2*time.Second || lightRefused > light/100 || cheap == 0 || mode != "normal" {
		t.Errorf("work %v of 2400, longest %v, %v of %v light refused, %v cheap, then %s", work, longest, lightRefused, light, cheap, mode)
	}
}

func TestAHeavyNewcomerCannotFillTheQueueAgainstLightTenants(t *testing.T) {
	q, limits := NewQueue(2), Defaults(0)
	q.usage.heavy(Request{Tenant: "earlier", Cost: 2000}, epoch) // beside it, the newcomer seems light
	ask := func(tenant string) *Refusal {
		ticket, refusal := q.Admit(Request{Tenant: tenant, Cost: 1}, "p", time.Minute, limits, Easy, epoch)
		if refusal == nil {
			refusal = q.Join(ticket, epoch)
		}
		return refusal
	}
	for range 50 {
		_ = ask("newcomer")
	}
	if heavy, light := ask("newcomer"), ask("light"); heavy == nil || heavy.Reason != OverShare || light != nil {
		t.Errorf("the newcomer got %v, and the light tenant %v", heavy, light)
	}
}

func TestAnInvalidChangeIsRefusedWhole(t *testing.T) {
	l, err := Defaults(7).With([]byte(`{"ocr":{"tenants":{"a":{"per_second":3}}}}`))
	for _, change := range []string{`{"ocr":{"node":{"per_second":-1}}}`, `{"orc":{}}`, `{"breaker":{"error_share":2}}`, `{"priority_queue":0}`, `[]`, `{}{}`} {
		if _, fault := l.With([]byte(change)); fault == nil {
			t.Errorf("%s was taken", change)
		}
	}
	if without, _ := l.With([]byte(`{"ocr":{"tenants":{"a":null}}}`)); err != nil || len(without.OCR.Tenants) != 0 || l.OCR.Tenants["a"].PerSecond != 3 || without.Connect.Node.PerSecond != 7 {
		t.Errorf("%v, %+v", err, without)
	}
}

func TestTheGauge(t *testing.T) {
	var g Gauge
	var seen []Pressure
	for i := range 80 {
		if seen = append(seen, g.Read(epoch)); i < 20 {
			g.Observe(time.Second, epoch)
		} else {
			g.Observe(0, epoch)
		}
	}
	if want := []Pressure{Unknown, Easy, Strained, Critical, Strained, Easy, Unknown}; !slices.Equal(slices.Compact(append(seen, g.Read(epoch.Add(time.Minute)))), want) {
		t.Errorf("%v", seen)
	}
}

func TestTheQueueIsShorterUnderLastingOverload(t *testing.T) {
	longestWait := func(load float64) time.Duration {
		q, limits := NewQueue(1), Defaults(0)
		q.perCost = time.Millisecond
		q.offered.add(load, time.Second, epoch)
		for {
			ticket, refusal := q.Admit(Request{Cost: 10}, "p", time.Minute, limits, Easy, epoch)
			if refusal != nil {
				return time.Duration(len(q.queued)) * 10 * time.Millisecond
			}
			_ = q.Join(ticket, epoch)
		}
	}
	if burst, lasting := longestWait(0), longestWait(5); burst != leastWait || lasting != leastWait*3/4 {
		t.Errorf("a burst may wait %v, and lasting overload %v", burst, lasting)
	}
}

func TestWhatIsNotChangedGoesOnFollowingTheDefaults(t *testing.T) {
	changed, _ := Defaults(5).With([]byte(`{"connect":{"address":{"per_second":2},"tenants":{"free":{}}}}`))
	later, err := Defaults(9).With(changed.Beyond(Defaults(5)))
	if err != nil || later.Connect.Node.PerSecond != 9 || later.Connect.Address.PerSecond != 2 || later.Connect.Tenants["free"] == nil {
		t.Errorf("%+v, %v", later, err)
	}
}

package admission

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
	"sync"
	"time"
)

const (
	// Until it has been measured, a unit of cost is taken to last this long.
	firstGuess = 100 * time.Millisecond
	// A request whose upload takes longer than this no longer holds a place.
	uploadHolds = 500 * time.Millisecond
	// One caller may have this many uploads under way, and a probe may take this long over its own.
	mostUploads, probeUpload = 100, 2 * time.Second
	// A timing is forgotten after this long, so that one odd picture does not rule for good.
	timingHolds = 30 * time.Second
	leastWait   = 600 * time.Millisecond
	// The cheap mode ends when nothing has had to wait for this long.
	calmAfter = time.Second
)

// Queue shares a fixed number of workers. It measures how long each profile takes, and admits only what
// will start soon and finish in time, so its rate follows whatever CPU the workers really get.
type Queue struct {
	workers int

	mu                        sync.Mutex
	uploading, queued, active []*Ticket
	times                     map[timing]measured
	perCost                   time.Duration
	delay                     time.Duration // a moving mean, of requests that had to wait
	waited                    time.Time     // when one last did
	cheap                     bool
	usage                     usage
	offered                   decaying // seconds of work
	breaker                   breaker
}

type timing struct {
	profile string
	cheap   bool
}

type measured struct {
	took time.Duration // a moving mean
	at   time.Time
}

// Ticket is one request's place. Its holder must call End.
type Ticket struct {
	// Turn is closed when the work may start. Cheap is set by then.
	Turn  chan struct{}
	Cheap bool

	request           Request
	profile           string
	limits            *Limits
	pressure          Pressure
	probe             bool
	work, maxWait     time.Duration // as expected, and the longest wait that it is worth
	admitted, started time.Time
	rank              time.Time // the earliest goes first
}

// NewQueue returns an empty queue.
func NewQueue(workers int) *Queue {
	return &Queue{workers: workers, times: map[timing]measured{}, perCost: firstGuess}
}

func (q *Queue) expect(profile string, cost float64, cheap bool) time.Duration {
	return cmp.Or(q.times[timing{profile, cheap}].took, q.times[timing{profile, false}].took, time.Duration(cost*float64(q.perCost)))
}

// ahead returns the number of requests that are not running, and how long one of this rank would wait.
func (q *Queue) ahead(rank, now time.Time) (waiting int, wait time.Duration) {
	before := 0
	for _, t := range q.active {
		wait += max(t.work-now.Sub(t.started), t.work/4, now.Sub(t.started)-2*t.work)
	}
	for _, t := range slices.Concat(q.uploading, q.queued) {
		if t.started.IsZero() && now.Sub(t.admitted) > uploadHolds {
			continue
		}
		if waiting++; !t.rank.After(rank) {
			wait, before = wait+t.work, before+1
		}
	}
	if len(q.active)+before < q.workers {
		return waiting, 0
	}
	return waiting, wait / time.Duration(q.workers)
}

// budget is the longest wait that is worth it: one that is like the slowest work, so that delay under load stays like that without.
func (q *Queue) budget(limits *Limits, work time.Duration) time.Duration {
	if limits.WaitMS > 0 {
		return seconds(limits.WaitMS / 1000)
	}
	budget := leastWait
	for _, t := range q.times {
		budget = max(budget, t.took*3/2)
	}
	return min(budget, max(leastWait, 10*work))
}

// crowds reports whether a caller is filling the queue while light ones are about. Usage takes seconds to show that of a newcomer.
func (q *Queue) crowds(r Request, now time.Time) bool {
	held := 0
	for _, t := range slices.Concat(q.uploading, q.queued) {
		if t.request.sameCaller(r) {
			held++
		}
	}
	return held > q.workers && now.Sub(q.usage.light) < activeFor && !r.Priority
}

// Admit decides on a request before its upload is read.
func (q *Queue) Admit(r Request, profile string, timeout time.Duration, limits *Limits, pressure Pressure, now time.Time) (*Ticket, *Refusal) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calm(now)
	t := &Ticket{Turn: make(chan struct{}), request: r, profile: profile, limits: limits, pressure: pressure, admitted: now, rank: now}
	maps.DeleteFunc(q.times, func(_ timing, m measured) bool { return now.Sub(m.at) > timingHolds })
	uploads := 0
	for _, other := range q.uploading {
		if other.request.sameCaller(r) {
			uploads++
		}
		if other.probe && now.Sub(other.admitted) > probeUpload {
			other.probe, q.breaker.probing = false, false
		}
	}
	var refusal *Refusal
	if t.probe, refusal = q.breaker.check(now); refusal != nil {
		return nil, refusal
	}
	t.work = q.expect(profile, r.Cost, q.cheap)
	load := q.offered.add(t.work.Seconds(), time.Second, now) / float64(q.workers)
	budget, reason := q.budget(limits, t.work), QueueFull
	if q.usage.heavy(r, now) || q.crowds(r, now) { // it goes behind the others, and must expect more of them to come
		t.rank, budget, reason = now.Add(budget/2), budget/2, OverShare
	} else if r.Priority {
		t.rank = now.Add(-budget)
	} else if now.Sub(q.usage.light) < activeFor { // it waits only for its like
		budget += budget / 3
	} else if (load > 1.2 || q.cheap) && limits.WaitMS == 0 { // a queue is for lulls, and such a load has none
		budget -= budget / 4
	}
	waiting, wait := q.ahead(t.rank, now)
	retry := min(time.Duration(float64(wait)*max(load, 1)), 30*time.Second) // all the others want the room too
	switch {
	case !r.Priority && (pressure == Critical && len(q.active)+waiting > 0 || pressure == Unknown && wait > 0):
		return nil, &Refusal{Pressed, "the node is short of CPU, and keeps it for alarms and dashboards", max(retry, 2*time.Second)}
	case uploads >= mostUploads:
		return nil, &Refusal{OverShare, "this caller has too many uploads under way", retry}
	case waiting >= 2*limits.PriorityQueue:
		return nil, &Refusal{QueueFull, "the queue is full", retry}
	case waiting >= limits.PriorityQueue && !r.Priority:
		return nil, &Refusal{PriorityOnly, "the queue is so long that only priority tenants get in", retry}
	case wait > budget && reason == OverShare:
		return nil, &Refusal{reason, "the service is busy, and this caller is asking for more than its share", retry}
	case wait > budget:
		return nil, &Refusal{reason, fmt.Sprintf("the service is busy: this would wait %v", wait.Round(10*time.Millisecond)), retry}
	case wait+t.work > timeout && (wait > 0 || q.times[timing{profile, false}].took > timeout):
		return nil, &Refusal{TooLate, fmt.Sprintf("this could not finish within its %v", timeout), retry}
	}
	t.maxWait = min(timeout-t.work, 2*budget)
	q.breaker.probing, q.uploading = t.probe, append(q.uploading, t)
	return t, nil
}

// Join is told that the upload is complete. One that took so long that it lost its place may find no other.
func (q *Queue) Join(t *Ticket, now time.Time) *Refusal {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.uploading = without(q.uploading, t); now.Sub(t.admitted) > uploadHolds {
		t.rank = t.rank.Add(now.Sub(t.admitted))
		if waiting, wait := q.ahead(t.rank, now); waiting >= 2*t.limits.PriorityQueue || wait > max(t.maxWait, 0) {
			return &Refusal{QueueFull, "the service has become busy during the upload", wait}
		}
	}
	t.started = now
	q.queued = slices.Insert(q.queued, sort.Search(len(q.queued), func(i int) bool { return q.queued[i].rank.After(t.rank) }), t)
	t.admitted = now
	q.start(now)
	return nil
}

func without(tickets []*Ticket, t *Ticket) []*Ticket {
	return slices.DeleteFunc(tickets, func(other *Ticket) bool { return other == t })
}

func (q *Queue) start(now time.Time) {
	for len(q.queued) > 0 && len(q.active) < q.workers {
		t := q.queued[0]
		if now.After(t.admitted) {
			q.waited = now
		}
		t.Cheap = t.pressure != Easy || (q.cheap && now.After(t.admitted))
		t.started, t.work = now, q.expect(t.profile, t.request.Cost, t.Cheap)
		q.queued, q.active = slices.Delete(q.queued, 0, 1), append(q.active, t)
		close(t.Turn)
	}
}

func (q *Queue) calm(now time.Time) {
	if len(q.queued) == 0 && now.Sub(q.waited) > calmAfter {
		q.cheap, q.delay = false, 0
	}
}

// End gives the place up, whether or not the work has begun.
func (q *Queue) End(t *Ticket, outcome Outcome, now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if slices.Contains(q.active, t) && outcome == Succeeded {
		q.learn(t, now)
	}
	q.uploading, q.queued, q.active = without(q.uploading, t), without(q.queued, t), without(q.active, t)
	q.breaker.end(t.probe, outcome, t.limits.Breaker, now)
	q.start(now)
}

func (q *Queue) learn(t *Ticket, now time.Time) {
	took, key := max(now.Sub(t.started), 1), timing{t.profile, t.Cheap}
	q.times[key] = measured{(4*cmp.Or(q.times[key].took, took) + took) / 5, now}
	q.perCost = (9*q.perCost + time.Duration(float64(took)/max(t.request.Cost, 0.001))) / 10
	delay := now.Sub(t.admitted)
	if !t.started.After(t.admitted) { // work that is merely long is no sign of overload
		delay = 0
	}
	// The cheap mode lasts until the delay has halved, or it would end itself at once.
	limit := seconds(t.limits.DegradeAfterMS / 1000)
	q.delay = (4*q.delay + delay) / 5
	q.cheap = q.delay > limit || (q.cheap && q.delay > limit/2)
}

// QueueState is what holds now.
type QueueState struct {
	// Mode is "normal", "cheap" or "priority_only".
	Mode    string `json:"mode"`
	Breaker string `json:"breaker"`
	Workers int    `json:"workers"`
	Running int    `json:"running"`
	Waiting int    `json:"waiting"`
	// Capacity is the cost that the workers get through in a second, as measured.
	Capacity    float64 `json:"capacity"`
	MeanDelayMS float64 `json:"mean_delay_ms"`
}

// State returns what holds now.
func (q *Queue) State(limits *Limits, pressure Pressure, now time.Time) QueueState {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calm(now)
	s := QueueState{"normal", q.breaker.state(now), q.workers, len(q.active), len(q.queued), float64(q.workers) / q.perCost.Seconds(), float64(q.delay.Milliseconds())}
	if s.Waiting >= limits.PriorityQueue || pressure == Critical {
		s.Mode = "priority_only"
	} else if q.cheap || pressure != Easy {
		s.Mode = "cheap"
	}
	return s
}

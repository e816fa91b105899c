package admission

import (
	"math"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// decaying is a sum in which the past fades.
type decaying struct {
	sum float64
	at  time.Time
}

func (d *decaying) add(n float64, memory time.Duration, now time.Time) float64 {
	if now.After(d.at) {
		d.sum, d.at = d.sum*math.Exp(-float64(now.Sub(d.at))/float64(memory)), now
	}
	d.sum += n
	return d.sum
}

// usage knows who asks for much while others ask for little. Refused requests count too.
type usage struct {
	each  *simplelru.LRU[string, *decaying]
	total decaying
	light time.Time // when one last asked who asks for little
}

const (
	usageMemory = 5 * time.Second
	// One who has not asked for this long is no longer among the others.
	activeFor = 3 * usageMemory
)

// heavy notes a request.
func (u *usage) heavy(r Request, now time.Time) bool {
	if u.each == nil {
		u.each = newLRU[*decaying]()
	}
	for _, oldest, ok := u.each.GetOldest(); ok && now.Sub(oldest.at) > activeFor; _, oldest, ok = u.each.GetOldest() {
		u.each.RemoveOldest()
	}
	own, ok := u.each.Get(r.who())
	if !ok {
		own = &decaying{}
		u.each.Add(r.who(), own)
	}
	mean := u.total.add(r.Cost, usageMemory, now) / float64(u.each.Len())
	asked := own.add(r.Cost, usageMemory, now)
	if asked < mean/2 {
		u.light = now
	}
	// The margin keeps one costly request, or chance, from making a light caller heavy.
	return now.Sub(u.light) < activeFor && asked > 0.8*mean+3*r.Cost && !r.Priority
}

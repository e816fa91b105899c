package main

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
)

// load is the one generator of events. The same seed gives the same bytes.
type load struct {
	// rate is the number of events in a second of event time.
	rate int64
	// key picks the key of event number n.
	key    func(random *rand.Rand, n int64) int64
	nested bool

	origin   time.Time
	disorder time.Duration // an event's time is up to this much before its turn
	random   *rand.Rand
	next     int64
}

func uniform(keys int64) func(*rand.Rand, int64) int64 {
	return func(random *rand.Rand, _ int64) int64 { return random.Int64N(keys) }
}

// skewed follows Zipf's law: key k is about 1/k as frequent as the first.
func skewed(keys float64) func(*rand.Rand, int64) int64 {
	return func(random *rand.Rand, _ int64) int64 { return int64(math.Pow(keys+1, random.Float64())) - 1 }
}

// drifting opens a new key every `each` events, and picks among the newest `open`.
func drifting(each, open int64) func(*rand.Rand, int64) int64 {
	return func(random *rand.Rand, n int64) int64 { return n/each + random.Int64N(open) }
}

// auctions is the shape of Nexmark's bids: about 15 an auction, and half of them on a hot one.
func auctions(random *rand.Rand, n int64) int64 {
	if newest := n / 15; random.IntN(2) == 0 {
		return newest / 100 * 100
	}
	return drifting(15, 100)(random, n)
}

func (l load) from(origin time.Time, disorder time.Duration, seed uint64) *load {
	l.origin, l.disorder, l.random = origin, disorder, rand.New(rand.NewPCG(seed, 0))
	return &l
}

// due returns when the next event's turn is.
func (l *load) due() time.Time {
	return l.origin.Add(time.Duration(l.next) * time.Second / time.Duration(l.rate))
}

var lineItems = strings.Repeat(`{"sku":"SKU-482910-XL","title":"Insulated work jacket, dark blue","count":2,"weight_kg":1.25,`+
	`"gift":false,"tags":["outdoor","winter"],"warehouse":{"code":"W17","aisle":12}},`, 10)

// event adds the next order to buf: 150 bytes, or nested, 2 KB.
func (l *load) event(buf []byte) (_ []byte, key int64) {
	at := l.due().Add(-time.Duration(l.random.Int64N(int64(l.disorder) + 1)))
	key, cents := l.key(l.random, l.next), 100+l.random.Int64N(20_000)
	buf = strconv.AppendInt(append(buf, `{"order_id":"o`...), 1e9+l.next, 10)
	buf = strconv.AppendInt(append(buf, `","ts":`...), at.UnixMilli(), 10)
	if l.nested {
		buf = append(append(append(buf, `,"items":[`...), lineItems...), `{}],"address":{"street":"1 Market Square","city":"Springfield","zip":"12345"},"sale":{"channel":"web"`...)
	}
	buf = appendKey(append(buf, `,"region":"`...), key)
	buf = strconv.AppendInt(append(buf, `","customer":"c`...), 100_000+l.random.Int64N(100_000), 10)
	buf = strconv.AppendInt(append(buf, `","price":`...), cents/100, 10)
	buf = append(buf, '.', byte('0'+cents/10%10), byte('0'+cents%10))
	buf = strconv.AppendInt(append(buf, `,"qty":`...), 1+l.random.Int64N(5), 10)
	buf = strconv.AppendBool(append(buf, `,"refund":`...), l.random.IntN(20) == 0)
	buf = append(buf, `,"status":"paid","via":"web"}`...)
	if l.next++; l.nested {
		buf = append(buf, '}')
	}
	return buf, key
}

func appendKey(buf []byte, key int64) []byte { return strconv.AppendInt(append(buf, 'k'), key, 10) }

// batch returns the next n events with a separator between them.
func (l *load) batch(buf []byte, n int, separator byte) []byte {
	for i := range n {
		if i > 0 {
			buf = append(buf, separator)
		}
		buf, _ = l.event(buf)
	}
	return buf
}

// pace calls send, which takes some events, whenever the next is due, for as long as d. It is open-loop: send
// must not wait, and is told when its turn was, so a slow server cannot slow the load or hide a delay.
func (l *load) pace(d time.Duration, send func(due time.Time)) {
	for end := l.origin.Add(d); l.due().Before(end); {
		time.Sleep(time.Until(l.due()))
		send(l.due())
	}
}

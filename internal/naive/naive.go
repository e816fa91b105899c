// Package naive is the reference for tests: seeded events, and a GROUP BY that shares no code with the engine.
package naive

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// Aggregates are those that GroupBy computes, as names and formulas.
var Aggregates = [][2]string{
	{"n", "count()"}, {"refunds", "count_if(refund)"}, {"revenue", "sum(price * qty)"}, {"mean", "avg(price)"},
	{"low", "min(price)"}, {"high", "max(price)"}, {"opening", "first(user)"}, {"closing", "last(qty)"},
	{"users", "distinct(user)"}, {"about", "approx_distinct(user)"}, {"p90", "percentile(qty, 0.9)"}, {"rate", "refunds / n"},
}

// Pipeline returns the YAML of a pipeline that has Aggregates, with the key k.
func Pipeline(name, topic, window string) string {
	text := fmt.Sprintf("pipelines:\n  %s:\n    from: %s\n    time: ts\n    where: status != \"test\"\n    key: [k]\n    window: %s\n    aggregate:\n", name, topic, window)
	for _, a := range Aggregates {
		text += fmt.Sprintf("      %s: %s\n", a[0], a[1])
	}
	return text
}

// Event is one made-up order.
type Event struct {
	ID     int         `json:"id"`
	Time   time.Time   `json:"ts"`
	Key    string      `json:"k"`
	User   string      `json:"user"`
	Price  json.Number `json:"price,omitempty"`
	Qty    int64       `json:"qty"`
	Refund bool        `json:"refund"`
	Status string      `json:"status"`
}

// NewEvent makes up an event. Ids below a million give events of one millisecond different times.
func NewEvent(random *rand.Rand, id int, at time.Time, keys int) Event {
	prices := []string{"", "0.0159", "19.99", "-3", "0.30000000000000004", "92233720368547758.07", fmt.Sprintf("%d.%02d", random.IntN(100), random.IntN(100))}
	e := Event{
		ID: id, Time: at.Truncate(time.Millisecond).Add(time.Duration(id % 1e6)).UTC(), Key: fmt.Sprint("k", random.IntN(keys)), User: fmt.Sprint("u", random.IntN(30)),
		Price: json.Number(prices[min(random.IntN(20), len(prices)-1)]), Qty: random.Int64N(200), Refund: random.IntN(4) == 0, Status: "paid",
	}
	if random.IntN(10) == 0 {
		e.Status = "test"
	}
	return e
}

// JSON encodes the event.
func (e Event) JSON() []byte {
	data, _ := json.Marshal(e)
	return data
}

// Shape is a window: either Size and Every, or Gap.
type Shape struct{ Size, Every, Gap time.Duration }

// Rows has each row's aggregates by its key and window.
type Rows map[string]string

func rowName(key string, start, end time.Time) string {
	return fmt.Sprint(key, " ", start.UTC().Format(time.RFC3339Nano), " ", end.UTC().Format(time.RFC3339Nano))
}

// GroupBy computes every window.
func GroupBy(events []Event, shape Shape) Rows {
	events = slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return e.Status == "test" })
	slices.SortFunc(events, func(a, b Event) int { return cmp.Or(strings.Compare(a.Key, b.Key), a.Time.Compare(b.Time)) })
	groups, first := map[string][]Event{}, 0
	for i, e := range events {
		if shape.Gap == 0 {
			for start := e.Time.UnixNano() / int64(shape.Every) * int64(shape.Every); start+int64(shape.Size) > e.Time.UnixNano(); start -= int64(shape.Every) {
				name := rowName(e.Key, time.Unix(0, start), time.Unix(0, start).Add(shape.Size))
				groups[name] = append(groups[name], e)
			}
		} else if i == len(events)-1 || events[i+1].Key != e.Key || events[i+1].Time.Sub(e.Time) >= shape.Gap {
			groups[rowName(e.Key, events[first].Time, e.Time.Add(shape.Gap))], first = events[first:i+1], i+1
		}
	}
	rows := Rows{}
	for name, group := range groups {
		rows[name] = aggregate(group)
	}
	return rows
}

func aggregate(group []Event) string {
	var prices []*big.Rat
	var quantities []int64
	revenue, total, users, refunds := new(big.Rat), new(big.Rat), map[string]bool{}, int64(0)
	for _, e := range group {
		users[e.User], quantities = true, append(quantities, e.Qty)
		if e.Refund {
			refunds++
		}
		if price, ok := new(big.Rat).SetString(string(e.Price)); ok {
			prices = append(prices, price)
			total.Add(total, price)
			revenue.Add(revenue, new(big.Rat).Mul(price, big.NewRat(e.Qty, 1)))
		}
	}
	slices.Sort(quantities)
	money := []any{nil, nil, nil, nil}
	if len(prices) > 0 {
		money = []any{show(revenue, 20), show(total.Quo(total, big.NewRat(int64(len(prices)), 1)), 12),
			show(slices.MinFunc(prices, (*big.Rat).Cmp), 20), show(slices.MaxFunc(prices, (*big.Rat).Cmp), 20)}
	}
	n := len(group)
	return fmt.Sprintln(slices.Concat([]any{n, refunds}, money,
		[]any{group[0].User, group[n-1].Qty, len(users), len(users), quantities[(9*n+9)/10-1], show(big.NewRat(refunds, int64(n)), 12)})...)
}

func show(r *big.Rat, places int) string {
	return strings.TrimSuffix(strings.TrimRight(r.FloatString(places), "0"), ".")
}

// LastRevisions reads result rows in the order written. It fails unless each row's revisions run 0, 1, 2…
func LastRevisions(results []string) (Rows, error) {
	rows, next := Rows{}, map[string]int{}
	for _, result := range results {
		var head struct {
			Start     time.Time `json:"window_start"`
			End       time.Time `json:"window_end"`
			K         string
			Revision  int
			Retracted bool
		}
		var fields map[string]any
		decoder := json.NewDecoder(strings.NewReader(result))
		decoder.UseNumber()
		if err := cmp.Or(json.Unmarshal([]byte(result), &head), decoder.Decode(&fields)); err != nil {
			return nil, fmt.Errorf("%s: %w", result, err)
		}
		name := rowName(head.K, head.Start, head.End)
		if head.Revision != next[name] {
			return nil, fmt.Errorf("expected revision %d: %s", next[name], result)
		}
		next[name]++
		var values []any
		for _, a := range Aggregates {
			values = append(values, fields[a[0]])
		}
		if rows[name] = fmt.Sprintln(values...); head.Retracted {
			delete(rows, name)
		}
	}
	return rows, nil
}

// Compare checks that the last revisions among the results are exactly the rows expected.
func Compare(results []string, want Rows) error {
	got, err := LastRevisions(results)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(func(yield func(string) bool) { maps.Keys(want)(yield); maps.Keys(got)(yield) }) {
		if got[name] != want[name] {
			return fmt.Errorf("%s (%d rows, want %d):\n got %q\nwant %q", name, len(got), len(want), got[name], want[name])
		}
	}
	return nil
}

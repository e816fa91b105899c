package accumulator

import (
	"math/rand/v2"
	"testing"

	"troupe/codecs/value"
)

// The sketches are checked here, at sizes where they approximate. The window tests cover the exact columns.
func TestSketchesAreCloseAndIgnoreOrder(t *testing.T) {
	const n = 50_000
	var layout Layout
	about, p99 := layout.Column(ApproxDistinct, 0), layout.Column(Percentile, 1)
	rank, _ := value.ParseNumber("0.99")
	var answers [][2]int64
	for _, parts := range []int{1, 7, 400} {
		tables := make([]*Table, parts)
		for i := range tables {
			tables[i] = NewTable(&layout)
		}
		for _, i := range rand.New(rand.NewPCG(uint64(parts), 0)).Perm(n) {
			number := value.OfInt(int64(i + 1))
			texts, identity := AppendText(nil, number)
			word, _ := number.Pack()
			table := tables[i%parts]
			table.Add(table.Row(nil), &Event{Inputs: []value.Word{identity, word}, Texts: texts})
		}
		var journal []byte
		for _, table := range tables {
			journal = table.AppendTo(journal)
		}
		merged, err := Decode(&layout, journal)
		if err != nil {
			t.Fatal(err)
		}
		count, _ := merged.Value(0, about, rank).Truncate()
		high, _ := merged.Value(0, p99, rank).Truncate()
		if answers = append(answers, [2]int64{count, high}); answers[0] != [2]int64{count, high} || count < n*0.97 || count > n*1.03 || high != 49_500 {
			t.Fatalf("in %d parts: %v", parts, answers)
		}
	}
}

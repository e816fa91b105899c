package stored

import (
	"bytes"
	"slices"
	"testing"
)

func FuzzBatchesRoundTrip(f *testing.F) {
	f.Add(int64(7), int64(-1e18), []byte(`"east"`))
	f.Fuzz(func(t *testing.T, offset, time int64, key []byte) {
		_, _, _ = (&Batch{Events: key}).ReadEvents(0, 1, nil, nil) // garbage must not panic

		offset = offset>>2&(1<<61-1) + 1
		w := BatchWriter{Batch: Batch{Version: Version}}
		w.Add(offset-1, 0, nil, []int64{1, 2})
		w.Add(offset, time, key, []int64{time, -offset})
		b, err := DecodeBatch(Append(nil, &w.Batch))
		if err != nil {
			t.Fatal(err)
		}
		events, inputs, err := b.ReadEvents(offset, 2, nil, nil)
		if e := events[0]; err != nil || len(events) != 1 || e.Offset != offset || e.Time != time ||
			!bytes.Equal(b.Events[e.KeyStart:e.KeyEnd], key) || !slices.Equal(inputs, []int64{time, -offset}) {
			t.Fatalf("got %v, %v, %v", events, inputs, err)
		}
	})
}

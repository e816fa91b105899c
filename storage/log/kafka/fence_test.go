package kafka

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

func testDropAbortsOpenTransactions(t *testing.T, broker string) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), transactionTimeout-transactionTimeout/10) // before the broker aborts it
	defer cancel()
	l, err := Open(Config{Brokers: []string{broker}, Member: "test"}, slog.Default())
	must(err)
	defer l.Close()
	const output = "fence.output"
	group := log.Group{Name: "troupe.fence", Stateful: "troupe.fence.batches"}
	for _, name := range []string{output, group.Stateful} {
		_, err = l.Ensure(ctx, log.Topic{Name: name, Partitions: 1})
		must(err)
	}
	must(log.EachLease(ctx, l, group, 1, func(lease log.Lease) error {
		opened, _, err := lease.Open(ctx, func(stored.Entry, float64) {})
		if err != nil {
			return err
		}
		defer opened.Close()
		client := opened.(*store).client
		return errors.Join(client.BeginTransaction(), client.ProduceSync(ctx, &kgo.Record{Topic: output, Value: []byte("open")}).FirstErr())
	}))

	must(l.Drop(ctx, group))
	must(l.Append(ctx, log.Write{Topic: output, Entries: []stored.Entry{{Value: []byte("later")}}}))
	var values []string
	must(log.ScanAll(ctx, l, output, func(_ int32, r *log.Record) error {
		values = append(values, string(r.Value))
		return nil
	}))
	if !slices.Equal(values, []string{"later"}) {
		t.Errorf("the topic has %q", values)
	}
}

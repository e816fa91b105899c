package kafka

import (
	"log/slog"
	"testing"

	"troupe/internal/testutil"
	"troupe/storage/log"
	"troupe/storage/log/logtest"
)

func TestConformance(t *testing.T) {
	broker := testutil.NewKafka(t.TempDir(), testutil.QuickJVM)
	if err := broker.Run(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(broker.Kill)
	t.Run("DropAbortsOpenTransactions", func(t *testing.T) { testDropAbortsOpenTransactions(t, broker.Address) })
	for _, namespace := range []string{"", "staging"} {
		t.Run("namespace="+namespace, func(t *testing.T) {
			t.Parallel()
			logtest.Run(t, func(t *testing.T) log.Log {
				l, err := Open(Config{Brokers: []string{broker.Address}, Member: "test", Namespace: namespace}, slog.Default())
				if err != nil {
					t.Fatal(err)
				}
				return l
			})
		})
	}
}

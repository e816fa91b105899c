package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"troupe/storage/log"
)

// fenceStores aborts the transactions that the stores of a deleted group have left open. No Open will follow to do so,
// and until their timeout they would block the readers of every topic that they have written to.
func (l *Log) fenceStores(ctx context.Context, group log.Group) error {
	const concurrency = 8
	ends, err := l.Ends(ctx, stateTopic(group))
	if errors.Is(err, log.ErrNoTopic) { // no store was ever opened, or an earlier Drop has fenced them
		return nil
	} else if err != nil {
		return err
	}
	var requests errgroup.Group
	requests.SetLimit(concurrency)
	for partition := range ends {
		requests.Go(func() error {
			id := fmt.Sprintf("%s.%d", group.Name, partition) // as in lease.Open
			client, err := l.newClient(kgo.TransactionalID(id), kgo.TransactionTimeout(transactionTimeout))
			if err != nil {
				return err
			}
			defer client.Close()
			_, _, err = client.ProducerID(ctx)
			return l.explain("fencing "+id, err)
		})
	}
	return requests.Wait()
}

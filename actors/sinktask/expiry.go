package sinktask

import (
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"troupe/actors/tree"
	"troupe/connectors"
	"troupe/storage/log"
)

const maxRetryInterval = 30 * time.Second

// writeExpiring writes records one at a time, and reports those that it cannot deliver. It fails only if c ends.
func writeExpiring(
	c *tree.Context, writer connectors.SinkWriter, expiry *connectors.Expiry, partition int32, records []log.Record,
) error {
	for i, record := range records {
		deadline := time.Unix(0, record.Arrival).Add(expiry.After)
		err := retryUntil(c, deadline, func() error { return writer.Write(c, partition, records[i:i+1]) })
		if c.Err() != nil {
			return c.Err()
		}
		if err != nil {
			c.Retrying(err) // for the metric failed_duties
			expiry.LogUndelivered(c.Logger(), record, err)
		}
	}
	return nil
}

// retryUntil calls write at least once, and until it returns nil or a connectors.PermanentError, or until the next
// attempt would be after deadline. It returns the last error.
func retryUntil(c *tree.Context, deadline time.Time, write func() error) error {
	attempt := func() (struct{}, error) {
		err := write()
		_, isPermanent := errors.AsType[*connectors.PermanentError](err)
		if isPermanent {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}
	policy := backoff.NewExponentialBackOff()
	policy.MaxInterval = maxRetryInterval
	_, err := backoff.Retry(c, attempt,
		backoff.WithBackOff(policy),
		backoff.WithMaxElapsedTime(max(time.Until(deadline), 1)), // zero would mean no limit
		backoff.WithNotify(func(err error, _ time.Duration) { c.Retrying(err) }))
	return err
}

package tree

import "context"

// Credit limits how many messages a sender has in a mailbox. The sender takes one before each message,
// and the receiver gives it back when it is ready for another.
type Credit chan struct{}

// NewCredit returns a credit for n messages.
func NewCredit(n int) Credit { return make(Credit, n) }

// Take waits for a credit.
func (c Credit) Take(ctx context.Context) error {
	select {
	case c <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// TryTake takes a credit if there is one.
func (c Credit) TryTake() bool {
	select {
	case c <- struct{}{}:
		return true
	default:
		return false
	}
}

// Give returns a credit, if one is out.
func (c Credit) Give() {
	select {
	case <-c:
	default:
	}
}

// Pump sends the actor whatever next returns, one message for each credit, until the incarnation ends.
func Pump[T any](c *Context, credit Credit, next func(context.Context) (T, error)) {
	c.Go(func() error {
		for {
			if err := credit.Take(c); err != nil {
				return err
			}
			message, err := next(c)
			if err != nil {
				return err
			}
			c.self.Send(message)
		}
	})
}

package tree

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// puppet runs the functions that it is sent.
type puppet struct {
	Idle
	stop func()
}

func (p puppet) Receive(c *Context, message any) error { return message.(func(*Context) error)(c) }

func (p puppet) Stop() {
	if p.stop != nil {
		p.stop()
	}
}

func puppetSpec(name string, policy Policy) Spec {
	return Spec{Name: name, Kind: "puppet", OnFailure: policy, New: func() Actor { return puppet{} }}
}

func inTree(t *testing.T, test func(t *testing.T, tr *Tree)) {
	synctest.Test(t, func(t *testing.T) {
		tr := New(NewSystem(), "n", slog.New(slog.DiscardHandler))
		test(t, tr)
		tr.Stop()
		if actors, _ := tr.Totals(); actors != 0 {
			t.Errorf("%d actors are left", actors)
		}
		time.Sleep(time.Minute) // timers that were set must do no harm
	})
}

func describe(tr *Tree, path string) Info {
	synctest.Wait()
	info, _ := tr.Describe(Query{Path: path, Depth: 1, Limit: 100})
	return info
}

func crash(*Context) error { panic("boom") }

func TestBackOff(t *testing.T) {
	for failures, want := range map[int]time.Duration{1: 50 * time.Millisecond, 2: 100 * time.Millisecond, 7: 3200 * time.Millisecond, 8: mostBackOff, 1000: mostBackOff} {
		for range 100 {
			if delay := getRestartDelay(failures).Round(time.Microsecond); delay < want/2 || delay > want {
				t.Fatalf("after %d failures: %v, expected %v to %v", failures, delay, want/2, want)
			}
		}
	}
}

func TestAnActorRestartsHoweverOftenItFails(t *testing.T) {
	inTree(t, func(t *testing.T, tr *Tree) {
		ref, _ := tr.Root.Spawn(puppetSpec("a", Restart))
		for range 30 {
			if err := ref.Call(t.Context(), crash); err == nil || ref.Failure() == nil || ref.Send(crash) {
				t.Fatalf("the call gave %v, and the actor is not down", err)
			}
			time.Sleep(mostBackOff + time.Millisecond)
		}
		if info := describe(tr, "/node/a"); info.Restarts != 30 || info.Processed != 30 || info.Down || info.LastFailure != "panic: boom" {
			t.Fatalf("%+v", info)
		}
	})
}

func TestPolicies(t *testing.T) {
	inTree(t, func(t *testing.T, tr *Tree) {
		parent, _ := tr.Root.Spawn(puppetSpec("parent", Restart))
		_, _ = tr.Root.Spawn(puppetSpec("sibling", Restart))
		discarded, _ := parent.Spawn(puppetSpec("discarded", Discard))
		escalating, _ := parent.Spawn(puppetSpec("escalating", Escalate))
		discarded.Send(crash)
		if info := describe(tr, "/node/parent"); info.ChildCount != 1 || info.Down {
			t.Fatalf("%+v", info)
		}
		escalating.Send(crash)
		time.Sleep(time.Second)
		if info := describe(tr, "/node/parent"); info.ChildCount != 0 || info.Restarts != 1 || describe(tr, "/node/sibling").Restarts != 0 {
			t.Fatalf("%+v", info)
		}
	})
}

func TestAFailureAnswersWaitingCallsAndEndsGoroutines(t *testing.T) {
	inTree(t, func(t *testing.T, tr *Tree) {
		ref, _ := tr.Root.Spawn(puppetSpec("a", Restart))
		var ended atomic.Bool
		ref.Send(func(c *Context) error {
			c.Go(func() error { <-c.Done(); ended.Store(true); return nil })
			time.Sleep(time.Second)
			return errors.New("broken")
		})
		if err := ref.Call(t.Context(), func(*Context) error { return nil }); !errors.Is(err, ErrStopped) {
			t.Fatal(err)
		}
		if synctest.Wait(); !ended.Load() {
			t.Fatal("its goroutine still runs")
		}
	})
}

func TestStoppingWorksWhileDownBlockedOrPanicking(t *testing.T) {
	inTree(t, func(t *testing.T, tr *Tree) {
		down, _ := tr.Root.Spawn(puppetSpec("down", Restart))
		blocked, _ := tr.Root.Spawn(puppetSpec("blocked", Restart))
		panicking, _ := tr.Root.Spawn(Spec{Name: "panicking", New: func() Actor { return puppet{stop: func() { panic("boom") }} }})
		down.Send(crash)
		blocked.Send(func(c *Context) error { <-c.Done(); return c.Err() })
		synctest.Wait()
		for _, ref := range []*Ref{down, blocked, panicking} {
			ref.Stop()
			<-ref.Done()
		}
		if time.Sleep(time.Minute); describe(tr, "/node").ChildCount != 0 {
			t.Fatal("an actor came back")
		}
	})
}

func TestCreditBoundsTheMailboxOfAStalledActor(t *testing.T) {
	inTree(t, func(t *testing.T, tr *Tree) {
		ref, _ := tr.Root.Spawn(puppetSpec("a", Restart))
		credit, handled := NewCredit(3), 0
		ref.Send(func(c *Context) error {
			Pump(c, credit, func(context.Context) (func(*Context) error, error) {
				return func(*Context) error {
					if handled++; handled <= 100 {
						credit.Give()
					}
					return nil
				}, nil
			})
			time.Sleep(time.Hour)
			return nil
		})
		if info := describe(tr, "/node/a"); info.Mailbox != 3 {
			t.Fatalf("%+v", info)
		}
		if time.Sleep(2 * time.Hour); describe(tr, "/node/a").Processed != 1+103 {
			t.Fatalf("%+v", describe(tr, "/node/a"))
		}
	})
}

func TestChildrenArePagedInNumericOrder(t *testing.T) {
	inTree(t, func(t *testing.T, tr *Tree) {
		for i := range 25 {
			_, _ = tr.Root.Spawn(puppetSpec(fmt.Sprint(i), Restart))
		}
		listed := 0
		for q := (Query{Depth: 1, Limit: 10}); listed == 0 || q.After != ""; {
			info, _ := tr.Describe(q)
			for _, child := range info.Children {
				if child.Path != fmt.Sprint("/node/", listed) {
					t.Fatalf("got %s at %d", child.Path, listed)
				}
				listed++
			}
			q.After = info.Next
		}
		if _, found := tr.Describe(Query{Path: "/node/none/0"}); listed != 25 || found {
			t.Fatalf("listed %d", listed)
		}
	})
}

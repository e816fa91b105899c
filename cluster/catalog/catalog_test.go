package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"troupe/codecs/stored"
	"troupe/storage/log"
	"troupe/storage/log/embedded"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openLog(t *testing.T) log.Log {
	l, err := embedded.Open(t.TempDir(), slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { must(t, l.Close()) })
	return l
}

func newSettings(where string) *stored.Definition {
	return &stored.Definition{Name: "sales", To: "sales.windows", Where: where}
}

// newCatalog returns a catalog in which the pipeline sales has the definition "first".
func newCatalog(t *testing.T) *Catalog {
	c := New(openLog(t))
	_, err := c.Sync(t.Context())
	must(t, err)
	_, err = c.StartBuild(t.Context(), "sales", nil, &stored.Pipeline{Definition: "first", Settings: newSettings("first")})
	must(t, err)
	return c
}

func editEntry(t *testing.T, c *Catalog, edit func(Entry) Entry) Entry {
	t.Helper()
	must(t, c.Update(t.Context(), func(transaction *Transaction) error {
		transaction.Put("sales", edit(transaction.Get("sales")))
		return nil
	}))
	return c.GetState().Get("sales")
}

func proposeRebuild(t *testing.T, c *Catalog, definition string) Entry {
	t.Helper()
	return editEntry(t, c, func(e Entry) Entry { return e.WithNext(NewRebuild(e.Build, definition, newSettings(definition), true)) })
}

func activateNext(e Entry) Entry {
	e = e.WithPhase(stored.Phase_LIVE)
	e.Build, e.Next = e.Next, nil
	return e
}

func TestConcurrentUpdatesEachApplyOnce(t *testing.T) {
	const nodeCount, updateCount = 4, 20
	first := newCatalog(t)
	var nodes sync.WaitGroup
	for range nodeCount {
		nodes.Go(func() {
			c := New(first.log)
			for range updateCount {
				err := c.Update(t.Context(), func(transaction *Transaction) error {
					transaction.Put("sales", transaction.Get("sales").WithEdit(func(build *stored.Pipeline) { build.Shards++ }))
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	nodes.Wait()
	state, err := first.Sync(t.Context())
	must(t, err)
	if count := state.Get("sales").Build.Shards; count != nodeCount*updateCount {
		t.Errorf("%d increments applied, expected %d", count, nodeCount*updateCount)
	}
}

func TestUpdateRetriesOnTheStateThatWon(t *testing.T) {
	c := newCatalog(t)
	var seen []string
	must(t, c.Update(t.Context(), func(transaction *Transaction) error {
		entry := transaction.Get("sales")
		seen = append(seen, entry.GetTarget().Definition)
		if len(seen) == 1 {
			proposeRebuild(t, New(c.log), "rival")
		}
		transaction.Put("sales", entry.WithNext(NewRebuild(entry.Build, "mine", newSettings("mine"), false)))
		return nil
	}))
	entry := c.GetState().Get("sales")
	if !slices.Equal(seen, []string{"first", "rival"}) || entry.Next.Definition != "mine" || len(entry.RetiredGenerations) != 1 {
		t.Errorf("edit saw %q, and the entry is %+v", seen, entry)
	}
}

func TestUpdateWritesNothingAfterAnErrorOrWithoutAChange(t *testing.T) {
	c := newCatalog(t)
	refusal := errors.New("refused")
	err := c.Update(t.Context(), func(transaction *Transaction) error {
		transaction.Put("sales", transaction.Get("sales").WithRetired("0000"))
		return refusal
	})
	editEntry(t, c, func(e Entry) Entry { return e.WithPhase(stored.Phase_LIVE) })
	ends, endsErr := c.log.Ends(t.Context(), Topic.Name)
	if !errors.Is(err, refusal) || endsErr != nil || ends[0] != 1 || c.GetState().Get("sales").RetiredGenerations != nil {
		t.Errorf("errors %v and %v, and the topic ends at %v", err, endsErr, ends)
	}
}

func TestOnlyTheFirstBuildAfterAGenerationApplies(t *testing.T) {
	c := newCatalog(t)
	before := c.GetState()
	first := before.Get("sales").Build
	for _, definition := range []string{"winner", "loser"} {
		active, err := c.StartBuild(t.Context(), "sales", first, &stored.Pipeline{Definition: definition})
		if err != nil || active.Definition != "winner" {
			t.Errorf("after %s, the active build is %v: %v", definition, active, err)
		}
	}
	if len(c.GetState().ListActivations()) != 2 || len(before.ListActivations()) != 1 || before.Get("sales").Build != first {
		t.Errorf("activations: %v, and in the earlier state %v", c.GetState().ListActivations(), before.ListActivations())
	}
}

func TestReplacedAndCancelledVersionsAreObsolete(t *testing.T) {
	c := newCatalog(t)
	check := func(entry Entry, expected ...string) {
		t.Helper()
		obsolete := slices.DeleteFunc([]string{"first", "second", "third"}, func(where string) bool { return !entry.IsObsolete(newSettings(where)) })
		if !slices.Equal(obsolete, expected) {
			t.Errorf("the obsolete versions are %q, expected %q", obsolete, expected)
		}
	}
	check(proposeRebuild(t, c, "second"), "first")
	check(editEntry(t, c, func(e Entry) Entry { return e.WithNext(nil) }), "second")
	check(proposeRebuild(t, c, "third"), "first", "second")
	active := editEntry(t, c, activateNext)
	check(active, "first", "second")

	pending := proposeRebuild(t, c, "second").Next
	_, err := c.StartBuild(t.Context(), "sales", active.Build, &stored.Pipeline{}) // an offline reset
	must(t, err)
	entry := c.GetState().Get("sales")
	check(entry)
	if entry.Next != nil || !slices.Contains(entry.RetiredGenerations, pending.Generation) {
		t.Errorf("the pending build is not retired: %+v", entry)
	}
}

func TestObsoleteVersionsAreBounded(t *testing.T) {
	transaction := newCatalog(t).GetState().Begin()
	for i := range 2 * maxObsoleteVersions {
		transaction.Put("sales", transaction.Get("sales").WithEdit(func(build *stored.Pipeline) { build.Settings = newSettings(fmt.Sprint(i)) }))
	}
	entry := transaction.Get("sales")
	if len(entry.ObsoleteVersions) != maxObsoleteVersions || !entry.IsObsolete(newSettings(fmt.Sprint(2*maxObsoleteVersions-2))) {
		t.Errorf("%d obsolete versions", len(entry.ObsoleteVersions))
	}
}

func TestFollowAppliesAnotherNodesChange(t *testing.T) {
	writer := newCatalog(t)
	follower := New(writer.log)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	following.Go(func() { _ = follower.Follow(ctx) })
	must(t, follower.WaitUntil(ctx, func(s *State) bool { return s.Get("sales").Build != nil }))
	generation := proposeRebuild(t, writer, "second").Next.Generation
	must(t, follower.WaitUntil(ctx, func(s *State) bool { return s.Get("sales").FindBuild(generation) != nil }))
}

// The first release decodes every record as a stored.Pipeline.
func TestTheFirstReleaseIgnoresChangesUntilOneActivatesABuild(t *testing.T) {
	c := newCatalog(t)
	readAsFirstRelease := func() (definitions string, err error) {
		err = log.ScanAll(t.Context(), c.log, Topic.Name, func(_ int32, r *log.Record) error {
			var build stored.Pipeline
			err := stored.Decode(r.Value, &build)
			definitions += build.Definition + build.To
			return err
		})
		return definitions, err
	}
	proposeRebuild(t, c, "second")
	definitions, err := readAsFirstRelease()
	if err != nil || definitions != "first" {
		t.Errorf("it reads %q: %v", definitions, err)
	}
	editEntry(t, c, activateNext)
	_, err = readAsFirstRelease()
	if err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("it does not refuse the activation: %v", err)
	}
}

func TestAChangeOfAnUnknownFormatIsRefused(t *testing.T) {
	c := newCatalog(t)
	_, err := c.append(t.Context(), changeKey, stored.Append(nil, &stored.CatalogChange{Version: activationFormat + 1}))
	if err == nil || !strings.Contains(err.Error(), "format 3") {
		t.Errorf("error: %v", err)
	}
}

package pipeline

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"troupe/cluster/catalog"
	"troupe/codecs/stored"
	"troupe/storage/log"
)

var phases = []stored.Phase{
	stored.Phase_WAITING, stored.Phase_BUILDING, stored.Phase_SWITCHING, stored.Phase_TRIMMING, stored.Phase_PUBLISHING, stored.Phase_LIVE,
}

// newFilledHarness returns once sales has results.
func newFilledHarness(t *testing.T) *harness {
	t.Parallel()
	h := newHarness(t, newPlan(t, 0, ""))
	h.send(200)
	h.awaitResults("sales.windows", 0)
	return h
}

func TestAStageGoesOnFromItsLastCommit(t *testing.T) {
	h := newFilledHarness(t)
	generation := h.getEntry("sales").Build.Generation
	h.send(200)
	h.restart()
	h.send(200)
	h.awaitResults("sales.windows", 0)
	h.waitUntil(func() error {
		stage := h.getServing("sales")
		s := stage.Summarize(stage.Local())
		if s.Read != 600 || s.Counted != int64(len(h.listEvents(0))) || s.Lag != 0 || s.Build != generation {
			return fmt.Errorf("%+v", s)
		}
		return nil
	})
}

func TestAStartWithAChangedDefinitionIsRefused(t *testing.T) {
	h := newFilledHarness(t)
	config := Config{Plan: newPlan(t, 100, ""), Log: h.log, Catalog: h.catalog}
	_, err := prepare(t.Context(), config)
	checkError(t, err, "troupe reload --replace")

	must(t, h.propose(newPlan(t, 50, ""), true))
	_, err = prepare(t.Context(), config)
	checkError(t, err, "is being rebuilt")
}

func TestATakeoverSurvivesARestartInEachPhase(t *testing.T) {
	for _, phase := range phases {
		t.Run(phase.String(), func(t *testing.T) {
			h := newFilledHarness(t)
			must(t, h.log.Append(t.Context(), log.Write{Topic: "orders", Entries: []stored.Entry{{Value: []byte("not JSON")}}}))
			must(t, h.propose(newPlan(t, 100, ""), true))
			for _, each := range phases {
				h.advanceTo("sales", each)
				h.send(50)
				if each == phase {
					h.restart()
				}
			}
			h.awaitResults("sales.windows", 100)
			h.awaitCleanup()
			if rejects := h.read("sales.rejects"); len(rejects) != 1 {
				t.Errorf("the rejects are %q, expected the malformed record once", rejects)
			}
			stage := h.getServing("sales")
			h.waitUntil(func() error {
				report, err := stage.Verify(t.Context(), stage.Summarize(stage.Local()))
				if report.Compared == 0 || report.Differences > 0 {
					return errors.Join(err, fmt.Errorf("%+v", report))
				}
				return stage.CheckVerifiable()
			})
		})
	}
}

func TestTheOldBuildWritesUntilTheTakeoverAndNeverAfter(t *testing.T) {
	h := newFilledHarness(t)
	old := h.getEntry("sales").Build
	must(t, h.propose(newPlan(t, 100, ""), true))
	h.advanceTo("sales", stored.Phase_BUILDING)
	h.reconcile()
	h.send(200)
	h.awaitResults("sales.windows", 0)
	next := h.stages["sales"+h.getEntry("sales").Next.Generation]
	h.waitUntil(func() error {
		status := h.rebuilder.Describe(t.Context(), h.getServing("sales"), next.Summarize(next.Local()))
		if status.String() != "building: 100%, 0 records behind" {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})

	stale := h.getServing("sales") // as on a node that has not seen the change
	for _, phase := range phases[2:] {
		h.advanceTo("sales", phase)
		_, err := prepare(t.Context(), stale.Config)
		_, openErr := stale.getWritableBuild(t.Context(), old.Generation)
		if !errors.Is(err, errReplaced) || !errors.Is(openErr, errReplaced) {
			t.Errorf("in the phase %v, the old stage starts with %v, and its shards with %v", phase, err, openErr)
		}
	}
	h.awaitResults("sales.windows", 100)
}

func TestResultsAreDeletedOnlyWithApproval(t *testing.T) {
	t.Parallel()
	h := newHarness(t, newPlan(t, 0, ""))
	must(t, h.propose(newPlan(t, 100, ""), false)) // there are no results yet
	h.advanceTo("sales", stored.Phase_SWITCHING)

	// The old build commits its first results as it stops, and a stray producer stands in for that.
	must(t, h.log.Append(t.Context(), log.Write{Topic: "sales.windows", Entries: []stored.Entry{{Value: []byte("old")}}}))
	h.advanceTo("sales", stored.Phase_BUILDING)
	h.send(200)
	h.waitUntil(func() error {
		h.advance()
		if len(h.read("sales.windows")) < 2 {
			return errors.New("the old build has not started again")
		}
		return nil
	})
	status := h.rebuilder.Describe(t.Context(), h.getServing("sales"), nil)
	if h.read("sales.windows")[0] != "old" || status.State != RebuildBuilding || !strings.Contains(fmt.Sprint(status.Problems), "--replace") {
		t.Fatalf("%+v", status)
	}

	must(t, h.propose(newPlan(t, 100, ""), true))
	h.advanceTo("sales", stored.Phase_LIVE)
	h.awaitResults("sales.windows", 100)
}

func TestANewResultTopicKeepsTheOldResults(t *testing.T) {
	h := newFilledHarness(t)
	checkError(t, h.propose(newPlan(t, 100, ""), false), "troupe reload --replace")
	checkError(t, h.propose(newPlan(t, 100, "orders"), true), "has other records")
	must(t, h.propose(newPlan(t, 100, "second"), true))
	h.advanceTo("sales", stored.Phase_LIVE)
	h.awaitResults("second", 100)
	h.awaitResults("sales.windows", 0)

	checkError(t, h.propose(newPlan(t, 50, ""), false), "troupe reload --replace")
	must(t, h.propose(newPlan(t, 50, ""), true))
	h.advanceTo("sales", stored.Phase_LIVE)
	h.awaitResults("sales.windows", 50)
	h.awaitResults("second", 100)
	h.awaitCleanup()
}

func TestARebuildIsSupersededOrCancelledWithoutATrace(t *testing.T) {
	h := newFilledHarness(t)
	active := h.getEntry("sales").Build.Generation
	build := func(minQuantity int) {
		must(t, h.propose(newPlan(t, minQuantity, ""), true))
		h.advanceTo("sales", stored.Phase_BUILDING)
		h.reconcile()
		next := h.stages["sales"+h.getEntry("sales").Next.Generation]
		h.waitUntil(func() error { return next.Ready(true) })
	}
	build(50)
	build(100)
	must(t, h.cancel("sales"))
	checkError(t, h.cancel("sales"), "is not being rebuilt")
	build(150)
	must(t, h.propose(newPlan(t, 0, ""), false))
	h.awaitCleanup()
	h.send(100)
	h.awaitResults("sales.windows", 0)
	if entry := h.getEntry("sales"); entry.Build.Generation != active || entry.Next != nil {
		t.Errorf("%+v", entry)
	}

	build(100)
	h.advanceTo("sales", stored.Phase_SWITCHING)
	checkError(t, h.cancel("sales"), "is taking over")
	checkError(t, h.propose(newPlan(t, 50, ""), true), "is taking over")
}

func TestAnOfflineResetDeletesARebuildToo(t *testing.T) {
	h := newFilledHarness(t)
	must(t, h.propose(newPlan(t, 100, ""), true))
	h.advanceTo("sales", stored.Phase_BUILDING)
	h.reconcile()
	for _, stage := range h.stages {
		h.waitUntil(func() error { return stage.Ready(true) })
		stage.Stop(t.Context())
	}
	must(t, Reset(t.Context(), h.log, "sales", ""))
	isLeft := func(topic log.Topic) bool { return strings.HasPrefix(topic.Name, "troupe.sales.") }
	if slices.ContainsFunc(h.log.Topics(), isLeft) || len(h.read("sales.windows")) > 0 {
		t.Errorf("topics: %v", h.log.Topics())
	}
	h.start(newPlan(t, 0, ""), "") // the version that the rebuild had made obsolete
	h.awaitResults("sales.windows", 0)
}

func TestARollUpPausesAndIsRebuiltAfterItsUpstream(t *testing.T) {
	t.Parallel()
	h := newHarness(t, newPlan(t, 0, ""), newRollUpPlan(t))
	awaitTotal := func(minQuantity int) (rows []string) {
		expected := fmt.Sprintf(`"n":%d}`, len(h.listEvents(minQuantity)))
		h.waitUntil(func() error {
			rows = h.read("total.windows")
			if len(rows) == 0 || !strings.HasSuffix(rows[len(rows)-1], expected) {
				return fmt.Errorf("the rows are %q, expected %s", rows, expected)
			}
			return nil
		})
		return rows
	}
	h.send(200)
	before := awaitTotal(0)
	must(t, h.propose(newPlan(t, 100, ""), true))
	h.advanceTo("sales", stored.Phase_PUBLISHING)
	h.awaitResults("sales.windows", 100)

	paused := h.getServing("total")
	status := h.rebuilder.Describe(t.Context(), paused, nil)
	problems := fmt.Sprint(paused.Summarize(paused.Local()).Problems)
	if status.WaitingFor != "sales" || !strings.Contains(problems, "the results of sales are replaced") {
		t.Errorf("the status is %+v, with the problems %s", status, problems)
	}
	checkError(t, h.cancel("total"), "cannot go on")
	checkError(t, paused.CheckVerifiable(), "being replaced")
	h.advanceTo("total", stored.Phase_SWITCHING)
	if rows := h.read("total.windows"); !slices.Equal(rows, before) {
		t.Errorf("the old roll-up has counted new results: %q", rows)
	}

	h.advanceTo("total", stored.Phase_LIVE)
	if rows := awaitTotal(100); !strings.Contains(rows[0], `"revision":0`) || rows[0] == before[0] {
		t.Errorf("the rows are %q", rows)
	}
	must(t, h.catalog.Update(t.Context(), func(transaction *catalog.Transaction) error { return checkUpstream(transaction.State, paused.Plan) }))
}

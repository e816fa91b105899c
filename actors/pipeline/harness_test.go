package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"troupe/actors/tree"
	"troupe/cluster/catalog"
	"troupe/codecs/stored"
	"troupe/engine/definition"
	"troupe/engine/plan"
	"troupe/internal/naive"
	"troupe/storage/log"
	"troupe/storage/log/embedded"
	"troupe/storage/statedb"
)

const (
	testTimeout = time.Minute
	stateMemory = 64 << 20
	windowSize  = 5 * time.Second
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checkError(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Fatalf("the error is %v, expected %q", err, expected)
	}
}

// newPlan returns the pipeline sales, which has naive.Aggregates over the events with at least minQuantity.
func newPlan(t *testing.T, minQuantity int, to string) *plan.Plan {
	settings := definition.Pipeline{
		Name: "sales", From: "orders", To: to, Time: "ts", Key: []string{"k"}, Window: definition.DefaultWindow,
		Where: fmt.Sprintf(`status != "test" and qty >= %d`, minQuantity),
	}
	settings.Window.Size, settings.Window.Idle = windowSize, 50*time.Millisecond
	for _, a := range naive.Aggregates {
		settings.Aggregates = append(settings.Aggregates, definition.Aggregate{Name: a[0], Formula: a[1]})
	}
	compiled, err := plan.Compile(settings)
	must(t, err)
	return compiled
}

func newRollUpPlan(t *testing.T) *plan.Plan {
	settings := definition.Pipeline{
		Name: "total", From: "sales.windows", Time: "window_start", Changes: definition.Results, Window: definition.DefaultWindow,
		Upsert: []string{"window_start", "window_end", "k"}, Aggregates: []definition.Aggregate{{Name: "n", Formula: "sum(n)"}},
	}
	settings.Window.Size, settings.Window.Idle = time.Hour, 50*time.Millisecond
	compiled, err := plan.Compile(settings)
	must(t, err)
	return compiled
}

func compileSettings(settings *stored.Definition) (*plan.Plan, error) {
	decoded, err := definition.Decode(settings, definition.Environment{})
	if err != nil {
		return nil, err
	}
	return plan.Compile(decoded)
}

type localTransport struct{ *tree.Tree }

func (localTransport) Deliver(_, _ string, _ proto.Message) {}

// harness is one node on the embedded log, whose rebuilds move only when the test advances them.
type harness struct {
	t         *testing.T
	log       *embedded.Log
	stateDB   *statedb.DB
	tree      *tree.Tree
	catalog   *catalog.Catalog
	rebuilder *Rebuilder
	names     []string
	stages    map[string]*Pipeline // by name and Config.Generation
	random    *rand.Rand
	events    []naive.Event
}

func newHarness(t *testing.T, plans ...*plan.Plan) *harness {
	logger := slog.New(slog.DiscardHandler)
	l, err := embedded.Open(t.TempDir(), logger)
	must(t, err)
	h := &harness{t: t, log: l, tree: tree.New(tree.NewSystem(), "test", logger), random: rand.New(rand.NewPCG(1, 2))}
	h.stateDB = statedb.New(t.TempDir(), stateMemory)
	t.Cleanup(func() {
		h.tree.Stop()
		must(t, errors.Join(l.Close(), h.stateDB.Close()))
	})
	h.restart()
	for _, p := range plans {
		h.names = append(h.names, p.Name)
		stage := h.start(p, "")
		h.stages[p.Name] = stage
		h.waitUntil(func() error { return stage.Ready(true) })
	}
	return h
}

// restart ends the stages with no last commit, and forgets all that is not in the log.
func (h *harness) restart() {
	for _, stage := range h.stages {
		stage.ref.Stop()
		<-stage.ref.Done()
	}
	h.stages, h.catalog = map[string]*Pipeline{}, catalog.New(h.log)
	h.rebuilder = &Rebuilder{
		Log: h.log, Catalog: h.catalog, Logger: slog.New(slog.DiscardHandler),
		Summarize: func(_ context.Context, p *Pipeline) *Summary { return p.Summarize(p.Local()) },
	}
	h.reconcile()
}

func (h *harness) start(p *plan.Plan, generation string) *Pipeline {
	stage, err := Start(h.tree.Root, Config{
		Plan: p, Generation: generation, Catalog: h.catalog, Log: h.log, Transport: localTransport{h.tree}, Compute: true,
		Topics: map[string]log.Topic{"orders": {Partitions: 2}}, Counters: &Counters{},
		Memory: func() int { return stateMemory }, StateDB: h.stateDB, SpillDir: h.t.TempDir(),
	})
	must(h.t, err)
	return stage
}

// reconcile runs the serving and the next build of each pipeline, as a node does.
func (h *harness) reconcile() *catalog.State {
	state, err := h.catalog.Sync(h.t.Context())
	must(h.t, err)
	previous := h.stages
	h.stages = map[string]*Pipeline{}
	for _, name := range h.names {
		builds := []*stored.Pipeline{state.Get(name).GetServing()}
		if state.Get(name).GetPhase() == stored.Phase_BUILDING {
			builds = append(builds, state.Get(name).Next)
		}
		for _, build := range builds {
			key := name + GetRebuildGeneration(build)
			h.stages[key] = previous[key]
			delete(previous, key)
			if h.stages[key] == nil {
				p, err := compileSettings(build.Settings)
				must(h.t, err)
				h.stages[key] = h.start(p, GetRebuildGeneration(build))
			}
		}
	}
	for _, stage := range previous {
		stage.Stop(h.t.Context())
	}
	return state
}

func (h *harness) getEntry(name string) catalog.Entry { return h.catalog.GetState().Get(name) }

func (h *harness) getServing(name string) *Pipeline {
	return h.stages[name+GetRebuildGeneration(h.getEntry(name).GetServing())]
}

func (h *harness) advance() {
	state := h.reconcile()
	scope := Scope{Pipelines: h.names, Stages: slices.Collect(maps.Values(h.stages)), Compile: compileSettings}
	h.rebuilder.Advance(h.t.Context(), state, scope)
}

// advanceTo stops at the step that enters phase, before the stages are reconciled with it.
func (h *harness) advanceTo(name string, phase stored.Phase) {
	h.t.Helper()
	h.waitUntil(func() error {
		if h.getEntry(name).GetPhase() != phase {
			h.advance()
		}
		if actual := h.getEntry(name).GetPhase(); actual != phase {
			return fmt.Errorf("the phase of %s is %v, expected %v", name, actual, phase)
		}
		return nil
	})
}

func (h *harness) waitUntil(check func() error) {
	h.t.Helper()
	err := check()
	for deadline := time.Now().Add(testTimeout); err != nil && time.Now().Before(deadline); err = check() {
		time.Sleep(5 * time.Millisecond)
	}
	must(h.t, err)
}

func (h *harness) propose(p *plan.Plan, replace bool) error {
	return h.catalog.Update(h.t.Context(), func(transaction *catalog.Transaction) error {
		return ProposeDefinition(h.t.Context(), h.log, transaction, p, replace)
	})
}

func (h *harness) cancel(name string) error {
	return h.catalog.Update(h.t.Context(), func(transaction *catalog.Transaction) error {
		_, err := ProposeCancel(transaction, name)
		return err
	})
}

// send appends events, all in one minute of the past, so that every call revises the same windows.
func (h *harness) send(count int) {
	origin := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	writes := []log.Write{{Topic: "orders"}, {Topic: "orders", Partition: 1}}
	for i := range count {
		e := naive.NewEvent(h.random, len(h.events), origin.Add(time.Duration(h.random.IntN(60_000))*time.Millisecond), 5)
		h.events = append(h.events, e)
		writes[i%2].Entries = append(writes[i%2].Entries, stored.Entry{Value: e.JSON()})
	}
	must(h.t, h.log.Append(h.t.Context(), writes...))
}

func (h *harness) read(topic string) (values []string) {
	must(h.t, log.ScanAll(h.t.Context(), h.log, topic, func(_ int32, r *log.Record) error {
		values = append(values, string(r.Value))
		return nil
	}))
	return values
}

func (h *harness) listEvents(minQuantity int) []naive.Event {
	return slices.DeleteFunc(slices.Clone(h.events), func(e naive.Event) bool { return e.Qty < int64(minQuantity) || e.Status == "test" })
}

// awaitResults waits until topic has exactly the rows of newPlan, with revisions that run 0, 1, 2…
func (h *harness) awaitResults(topic string, minQuantity int) {
	h.t.Helper()
	expected := naive.GroupBy(h.listEvents(minQuantity), naive.Shape{Size: windowSize, Every: windowSize})
	h.waitUntil(func() error { return naive.Compare(h.read(topic), expected) })
}

// awaitCleanup waits until the log has no topic or group of a build of sales but the active one.
func (h *harness) awaitCleanup() {
	h.t.Helper()
	h.waitUntil(func() error {
		h.advance()
		groups, err := h.log.Groups(h.t.Context(), func(string) bool { return true })
		names := slices.Collect(maps.Keys(groups))
		for _, topic := range h.log.Topics() {
			names = append(names, topic.Name)
		}
		entry := h.getEntry("sales")
		active := groupName("sales", entry.Build.Generation)
		for _, name := range names {
			if strings.HasPrefix(name, "troupe.sales.") && name != active && name != active+".batches" {
				return fmt.Errorf("%s is left", name)
			}
		}
		if len(entry.RetiredGenerations) > 0 {
			return fmt.Errorf("%q are still listed as retired", entry.RetiredGenerations)
		}
		return err
	})
}

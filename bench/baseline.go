package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"troupe/internal/testutil"
)

// These scenarios compare this build with the program that -baseline names, such as an earlier release.

const (
	// sameKeep is written out, since its default differs between releases.
	sameKeep = ", keep: 5m"
	// maxRegression is how many times worse than the baseline a figure may be.
	maxRegression = 1.1
)

func listBaselineScenarios() (all []scenario) {
	if *baseline == "" {
		return nil
	}
	for _, w := range workloads {
		all = append(all, scenario{"baseline/windows/" + w.name, w.compareWithBaseline})
	}
	return append(all,
		scenario{"baseline/delay/embedded", func(b *bench) error { return compareDelays(b, 3*time.Second) }},
		scenario{"baseline/delay/kafka", func(b *bench) error {
			broker, err := b.kafka()
			if err != nil {
				return err
			}
			return compareDelays(b, 15*time.Second, "--kafka", broker.Address)
		}},
		scenario{"baseline/upsert", compareUpserts},
	)
}

// copyBaseline puts the baseline beside this build. Resident memory counts the program's own pages,
// and more of those are mapped from a file that was just written.
func (b *bench) copyBaseline() error {
	if *baseline == "" {
		return nil
	}
	program, err := os.ReadFile(*baseline)
	if err != nil {
		return err
	}
	b.baseline = filepath.Join(b.scratch, "baseline")
	return os.WriteFile(b.baseline, program, 0o700)
}

// forBothBuilds calls run with b.binary set to the baseline, as build 0, and then to this build.
func (b *bench) forBothBuilds(run func(build int) error) error {
	own := b.binary
	b.binary = b.baseline
	err := run(0)
	b.binary = own
	if err != nil {
		return fmt.Errorf("the baseline: %w", err)
	}
	return run(1)
}

// reportCosts prints two figures of which less is better, the baseline's first.
func (b *bench) reportCosts(what string, costs [2]float64) {
	b.report(fmt.Sprintf("%s: %.4g, times the baseline's %.4g", what, costs[1], costs[0]), costs[1]/costs[0], "≤", maxRegression)
}

// compareWithBaseline alternates the builds round by round, so that a host whose speed varies treats them alike.
func (w workload) compareWithBaseline(b *bench) error {
	var trials [2]*trial
	var nodes [2]*testutil.Node
	var costs [2]cost
	defer func() {
		for build, t := range trials {
			if nodes[build] != nil {
				nodes[build].Kill()
				t.close()
			}
		}
	}()
	err := b.forBothBuilds(func(build int) (err error) {
		if trials[build], err = b.newTrial(w); err == nil {
			nodes[build], err = b.node("pipelines:\n"+w.pipeline(trials[build].name, ", idle: 1h"+sameKeep), "--kafka", b.broker.Address)
		}
		return err
	})
	for turn := 0; turn < 2*troupeRounds && err == nil; turn++ {
		round := turn / 2
		build := (turn + round) % 2
		t, n := trials[build], nodes[build]
		if round == 2 {
			costs[build] = cost{}
		}
		err = t.play(w.round, time.Minute, func() error { return accounted(n, t.name, t.load.next, t.closed) }, &costs[build], &n.Process)
	}
	if err != nil {
		return err
	}
	var cpu, withBroker, wall, memory [2]float64
	for build, c := range costs {
		perEvent := func(d time.Duration) float64 { return float64(d) / float64(c.events) }
		cpu[build], withBroker[build], wall[build] = perEvent(c.cpu), perEvent(c.cpu+c.broker), perEvent(c.wall)
		_, memory[build] = nodes[build].Memory()
	}
	b.reportCosts("CPU ns an event", cpu)
	b.reportCosts("with the broker's CPU", withBroker)
	b.reportCosts("wall ns an event", wall)
	b.reportCosts("peak MB", memory)
	time.Sleep(time.Second) // the last rows are committed, and on their way to the digest
	end := trials[0].closed
	return trials[1].results.upTo(end).equal(trials[0].results.upTo(end))
}

func compareDelays(b *bench, warming time.Duration, flags ...string) error {
	var medians, tails [2]float64
	err := b.forBothBuilds(func(build int) error {
		name := b.name()
		n, err := b.node("pipelines:\n"+orders.pipeline(name, sameKeep), flags...)
		if err != nil {
			return err
		}
		defer n.Kill()
		histogram, _, err := dashboardDelays(n, name, 1000, warming)
		medians[build], tails[build] = percentile(histogram, 0.5), percentile(histogram, 0.99)
		return err
	})
	b.reportCosts("p50 ms", medians)
	b.reportCosts("p99 ms", tails)
	return err
}

func compareUpserts(b *bench) error {
	var cpu, memory [2]float64
	err := b.forBothBuilds(func(build int) error {
		speed, peak, err := b.troupeUpsertSpeed(b.oneNode)
		cpu[build], memory[build] = 1e9/speed, peak
		return err
	})
	b.reportCosts("CPU ns a change", cpu)
	b.reportCosts("peak MB", memory)
	return err
}

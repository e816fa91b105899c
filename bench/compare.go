package main

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"troupe/actors/pipeline"
	"troupe/internal/testutil"
)

const (
	// Troupe runs all rounds and is measured on all but the first two.
	troupeRounds = 7
	// A peer warms up for this much CPU time, or until only its measured rounds are left.
	warmUp         = 10 * time.Second
	measuredRounds = 2
	ampleHeap      = 2048 // MB
	// A smaller heap keeps a peer's speed if it gives this share of it.
	keptSpeed = 0.8
)

type outcome struct {
	engine string
	cost
	memory float64
}

// accounted reports whether a node has committed the results of so many events.
func accounted(n *testutil.Node, name string, events int64, closed time.Time) error {
	var s pipeline.Summary
	if err := n.Get(context.Background(), "/admin/pipelines/"+name, &s); err != nil {
		return err
	}
	if s.Counted != events || !s.Complete || (!closed.IsZero() && (s.WrittenTo == nil || s.WrittenTo.Before(closed))) {
		return fmt.Errorf("%d of %d events are counted: %+v", s.Counted, events, s)
	}
	return nil
}

// troupe runs the workload on nodes that `start` makes from a configuration.
func (w workload) troupe(b *bench, rounds int, start func(config string, flags ...string) ([]*testutil.Node, error)) (outcome, *results, error) {
	o := outcome{engine: "Troupe"}
	t, err := b.newTrial(w)
	if err != nil {
		return o, nil, err
	}
	defer t.close()
	// The pauses between rounds must not count as the end of the stream; the peers never do that either.
	nodes, err := start("pipelines:\n"+w.pipeline(t.name, ", idle: 1h"), "--kafka", t.broker.Address)
	var processes []*testutil.Process
	for _, n := range nodes {
		processes = append(processes, &n.Process)
		defer n.Kill()
	}
	for round := 0; round < rounds && err == nil; round++ {
		if round == 2 {
			o.cost = cost{}
		}
		err = t.play(w.round, time.Minute, func() error { return accounted(nodes[0], t.name, t.load.next, t.closed) }, &o.cost, processes...)
	}
	if err != nil {
		return o, nil, err
	}
	_, o.memory = nodes[0].Memory()
	time.Sleep(time.Second) // the last rows are committed, and on their way to the digest
	return o, t.results, nil
}

func (b *bench) oneNode(config string, flags ...string) ([]*testutil.Node, error) {
	n, err := b.node(config, flags...)
	if err != nil {
		return nil, err
	}
	return []*testutil.Node{n}, nil
}

type peer struct {
	title, directory string
	settings         []string
	round            time.Duration
}

// java compiles a peer, and returns the process that runs it.
func (b *bench) java(directory string, heap int, args ...string) (*testutil.Process, error) {
	source := filepath.Join(testutil.Root(), "bench", "peers", directory)
	jars, err := testutil.Script("jars", filepath.Join(source, "pom.xml"))
	if err != nil {
		return nil, err
	}
	classes := filepath.Join(b.scratch, directory)
	path := classes + ":" + jars + "/*"
	if _, err := os.Stat(classes); err != nil {
		if output, err := exec.Command("javac", "-proc:none", "-cp", path, "-d", classes, filepath.Join(source, "Peer.java")).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%w\n%s", err, output)
		}
	}
	dir, err := b.directory()
	return &testutil.Process{Dir: dir, Command: append([]string{
		"java", fmt.Sprintf("-Xms%dm", heap), fmt.Sprintf("-Xmx%dm", heap), "-XX:+UseSerialGC", "-XX:+ExitOnOutOfMemoryError", // the collector that spends least CPU
		"-Djava.io.tmpdir=" + dir, "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "--add-opens=java.base/java.util=ALL-UNNAMED", "-cp", path, "Peer",
	}, args...)}, err
}

func (w workload) peer(b *bench, p peer, heap int, want *results, timeout time.Duration) (outcome, error) {
	o := outcome{engine: fmt.Sprintf("%s, %d MB heap", p.title, heap)}
	t, err := b.newTrial(w)
	if err != nil {
		return o, err
	}
	defer t.close()
	process, err := b.java(p.directory, heap, append([]string{w.query, t.broker.Address, t.name, t.output()}, p.settings...)...)
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		return o, err
	}
	defer process.Kill()
	done := func() error {
		if got, all := t.results.upTo(t.closed).rows, want.upTo(t.closed).rows; got < all {
			return fmt.Errorf("%d of %d rows are written", got, all)
		}
		return nil
	}
	var warming cost
	lastWarm := history.Add(troupeRounds*w.round - measuredRounds*p.round)
	for measured := 0; measured < measuredRounds; {
		total := &o.cost
		if warming.cpu < warmUp && t.closed.Before(lastWarm) {
			total = &warming
		} else {
			measured++
		}
		if err := t.play(p.round, timeout, done, total, process); err != nil {
			return o, err
		}
	}
	_, o.memory = process.Memory()
	return o, errors.Join(t.results.upTo(t.closed).equal(want.upTo(t.closed)), testutil.Await(time.Minute, t.results.committed))
}

// peers returns those that can do the job and were asked for, once for each set of settings to try.
func (w workload) peers() (peers []peer) {
	for _, p := range []peer{{"Flink", "flink", w.flink, w.round}, {"Kafka Streams", "streams", w.streams, w.streamsRound}} {
		if requested, _ := regexp.MatchString(*engines, p.directory); requested && p.settings != nil {
			for extra := range strings.SplitSeq(*try, ";") {
				peers = append(peers, peer{strings.TrimSpace(p.title + " " + extra), p.directory, slices.Concat(p.settings, strings.Fields(extra)), p.round})
			}
		}
	}
	return peers
}

func (w workload) compare(b *bench) error {
	ours, want, err := w.troupe(b, troupeRounds, b.oneNode)
	if err != nil {
		return err
	}
	fmt.Fprintln(b.table, "  \tevents per CPU-second\twith the broker's CPU\tevents a second\tpeak MB")
	show := func(o outcome) {
		fmt.Fprintf(b.table, "  %s\t%.0f\t%.0f\t%.0f\t%.0f\n", o.engine, o.speed(), float64(o.events)/(o.cpu+o.broker).Seconds(), float64(o.events)/o.wall.Seconds(), o.memory)
	}
	show(ours)
	b.bars = append(b.bars, bar{w.title, "Troupe", ours.speed()})
	var better peer
	var best outcome
	for _, p := range w.peers() {
		o, err := w.peer(b, p, ampleHeap, want, 3*time.Minute)
		if err != nil {
			return fmt.Errorf("%s: %w", p.title, err)
		}
		show(o)
		if b.bars = append(b.bars, bar{w.title, p.title, o.speed()}); best.events == 0 || o.speed() > best.speed() {
			better, best = p, o
		}
	}
	if best.events == 0 {
		return nil
	}
	speed, smallest := best.speed(), best
	for fails, keeps := 64, ampleHeap; *findHeap && keeps > 2*fails; { // bisects the powers of two
		heap := fails << ((bits.Len(uint(keeps/fails)) - 1) / 2)
		o, err := w.peer(b, better, heap, want, 15*time.Second+best.wall)
		if err != nil {
			fmt.Fprintf(b.table, "  %s\tdid not finish\t\t\t\n", o.engine)
		} else {
			show(o)
		}
		if err == nil && o.speed() >= keptSpeed*best.speed() {
			speed, smallest, keeps = max(speed, o.speed()), o, heap
		} else {
			fails = heap
		}
	}
	_ = b.table.Flush()
	b.report("speed, times "+better.title+"'s", ours.speed()/speed, "≥", w.speedTarget)
	if *findHeap {
		b.report("memory, as a share of its", ours.memory/smallest.memory, "≤", w.memoryTarget)
	}
	return nil
}

// flat compares the cost of an event in a short and a long window, with ten events to a row in both.
func flat(b *bench) error {
	var speeds []float64
	for _, size := range []string{"1m", "1h"} {
		w := workload{load: load{rate: 1000, key: uniform(100)}, round: 2000 * time.Second, key: "region", window: "every: 1s, size: " + size, aggregates: sales}
		o, _, err := w.troupe(b, 5, b.oneNode)
		if err != nil {
			return err
		}
		speeds = append(speeds, o.speed())
		b.report("events per CPU-second, "+size+" every 1s", o.speed(), "", 0)
	}
	b.report("cost of an event at 1h, times that at 1m", speeds[0]/speeds[1], "", 0)
	return nil
}

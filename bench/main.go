// Command bench measures Troupe beside its peers. docs/performance.md has the method and the results.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"troupe/internal/testutil"
)

// bench is what all scenarios share.
type bench struct {
	scratch, binary, baseline string
	broker                    *testutil.Kafka
	table                     *tabwriter.Writer
	bars                      []bar
	names                     atomic.Int64
}

type scenario struct {
	name string
	run  func(*bench) error
}

var (
	only        = flag.String("run", "", "run the scenarios that match this `pattern` (default: all but the long ones)")
	engines     = flag.String("engines", "", "of the peers, run those that match this `pattern`")
	try         = flag.String("try", "", "run the peers with further key=value `settings`; semicolons separate several tries")
	baseline    = flag.String("baseline", "", "also compare with the troupe `program` at this path, such as an earlier release")
	findHeap    = flag.Bool("heap", true, "look for the better peer's smallest heap")
	chartPath   = flag.String("chart", "", "write a chart of the window workloads to this SVG `file`, and overload.svg beside it")
	holdFor     = flag.Duration("hold", 10*time.Minute, "the length of the hold")
	togetherFor = flag.Duration("together", 30*time.Minute, "the length of the run of all workloads together")
	soakFor     = flag.Duration("soak", 20*time.Minute, "the length of the soak")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func scenarios() []scenario {
	all := []scenario{{"replay", replay}}
	for _, w := range workloads {
		all = append(all, scenario{"windows/" + w.name, w.compare})
	}
	return append(append(all, listBaselineScenarios()...),
		scenario{"flat", flat}, scenario{"delay/embedded", delayEmbedded}, scenario{"delay/kafka", delayKafka},
		scenario{"input/http", inputHTTP}, scenario{"input/websocket", inputWebSocket}, scenario{"input/singles", inputSingles},
		scenario{"start", start}, scenario{"idle", idle}, scenario{"cluster/cost", clusterCost}, scenario{"cluster/upsert", clusterUpsertCost},
		scenario{"cluster/restore", restore},
		scenario{"cluster/failover", failover}, scenario{"cluster/streams", streamsFailover},
		scenario{"push/plain", push(false)}, scenario{"push/tls", push(true)}, scenario{"video/moving", videoMoving}, scenario{"video/still", videoStill},
		scenario{"video/slow", videoSlow}, scenario{"video/overload", videoOverload},
		scenario{"devices/gateway", devices}, scenario{"devices/fences", fences}, scenario{"ocr/overload", overload}, scenario{"ocr/cost", ocrCost},
		scenario{"database/polling", polling}, scenario{"database/upsert", upserts}, scenario{"sweep", sweep}, scenario{"together", together},
		scenario{"console", console}, scenario{"console/heap", consoleHeap},
		scenario{"hold", hold}, scenario{"soak", soak},
	)
}

func run() (err error) {
	pattern, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	b := &bench{table: tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	if b.scratch, err = os.MkdirTemp("", "troupe-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.scratch)
	if b.binary, err = testutil.Build(b.scratch); err != nil {
		return err
	}
	if err := b.copyBaseline(); err != nil {
		return err
	}
	var failures []error
	for _, s := range scenarios() {
		if pattern.MatchString(s.name) && ((s.name != "soak" && s.name != "together" && s.name != "hold" && s.name != "console/heap") || *only != "") {
			fmt.Printf("\n%s\n", s.name)
			if err := errors.Join(s.run(b), b.table.Flush()); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", s.name, err))
			}
		}
	}
	if b.broker != nil {
		b.broker.Kill()
	}
	if *chartPath != "" && b.bars != nil {
		failures = append(failures, os.WriteFile(*chartPath, chart(b.bars), 0o644))
	}
	return errors.Join(failures...)
}

// report prints a figure beside its target, which is "≥" or "≤" some number, or "" for none.
func (b *bench) report(what string, figure float64, relation string, target float64) {
	number := func(n float64) string {
		if n >= 100 {
			return strconv.FormatFloat(n, 'f', 0, 64)
		}
		return strconv.FormatFloat(n, 'g', 3, 64)
	}
	verdict := ""
	if relation != "" {
		verdict = fmt.Sprintf("target %s %s\tMISSED", relation, number(target))
		if (relation == "≥") == (figure >= target) || figure == target {
			verdict = strings.Replace(verdict, "MISSED", "met", 1)
		}
	}
	fmt.Fprintf(b.table, "  %s\t%s\t%s\n", what, number(figure), verdict)
}

func (b *bench) kafka() (*testutil.Kafka, error) {
	if b.broker != nil {
		return b.broker, nil
	}
	b.broker = testutil.NewKafka(filepath.Join(b.scratch, "kafka"), "KAFKA_PROPERTIES=log.segment.delete.delay.ms=1000")
	return b.broker, b.broker.Run()
}

func (b *bench) name() string { return fmt.Sprint("b", b.names.Add(1)) }

func (b *bench) directory() (string, error) { return os.MkdirTemp(b.scratch, "") }

// node starts a node and waits until it is ready.
func (b *bench) node(config string, flags ...string) (*testutil.Node, error) {
	dir, err := b.directory()
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o600)
	}
	if err != nil {
		return nil, err
	}
	n := testutil.NewNode(dir, append([]string{b.binary, "run", "--config", "config.yaml"}, flags...)...)
	n.Env = testutil.VideoEnv()
	return n, n.Run()
}

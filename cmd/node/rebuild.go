package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/alecthomas/kong"

	"troupe/actors/pipeline"
	"troupe/client"
	"troupe/gateway"
	"troupe/node"
)

const (
	rebuildPollInterval  = 100 * time.Millisecond
	rebuildPrintInterval = 2 * time.Second
)

type waitFlag struct {
	Wait bool `env:"-" help:"Print the progress of the rebuild, and return once the new build has taken over."`
}

type reloadCommand struct {
	Replace bool `env:"-" help:"Let a changed pipeline, and its roll-ups, replace their stored results."`
	Force   bool `env:"-" help:"Apply the file's version of a pipeline even if a later reload has replaced it, or it was cancelled."`
	waitFlag
	remote
}

func (c *reloadCommand) Run() error {
	path := "/admin/reload"
	if c.Replace || c.Force { // the first release takes no parameters
		path += fmt.Sprintf("?replace=%t&force=%t", c.Replace, c.Force)
	}
	var result gateway.ReloadResult
	err := c.client().Call(context.Background(), http.MethodPost, path, nil, &result)
	if err != nil {
		return err
	}
	fmt.Printf("Reloaded. Started or stopped: %s.\n", cmp.Or(strings.Join(result.Changed, ", "), "nothing"))
	for _, name := range result.Stale {
		fmt.Fprintf(os.Stderr, "warning: the file has a version of %s that was replaced or cancelled, so the catalog's stays. "+
			"Update the file, or apply it with --force\n", name)
	}
	return c.reportRebuilds(c.client(), result.Rebuilding)
}

type resetCommand struct {
	Name    string `arg:"" help:"A pipeline. With --data or --kafka, also a Go program's actor, the view devices, alarm.RULE, sink.NAME, webhook.RULE or registry-feed.TOPIC."`
	Results string `placeholder:"TOPIC" help:"Empty this topic, which has a stopped pipeline's earlier results, and keep the present ones."`
	waitFlag
	remote
	logFlags
}

// Run resets a running pipeline through the node at --url, unless a flag names a log.
func (c *resetCommand) Run(command *kong.Context) error {
	isGiven := func(flags ...string) bool { // on the command line, and not by the environment
		return slices.ContainsFunc(command.Path, func(p *kong.Path) bool {
			return p.Flag != nil && !p.Resolved && slices.Contains(flags, p.Flag.Name)
		})
	}
	namesLog := isGiven("data", "kafka", "listen", "namespace", "results")
	if isGiven("url") && namesLog {
		return errors.New("give either --url, for a running node, or the flags of a stopped node's log")
	} else if isGiven("url") {
		return c.resetRunning()
	} else if namesLog || c.Data != "" || len(c.Kafka) > 0 || c.Listen != node.DefaultListen {
		return c.resetStopped()
	}
	err := c.resetRunning()
	if errors.Is(err, syscall.ECONNREFUSED) && c.URL == "http://"+node.DefaultListen && (node.Options{}).HasLog() {
		return c.resetStopped()
	}
	return err
}

func (c *resetCommand) resetRunning() error {
	var answer struct{ Rebuilding []string }
	err := c.client().Call(context.Background(), http.MethodPost, getPipelinePath(c.Name)+"/reset", nil, &answer)
	if err != nil {
		return err
	}
	return c.reportRebuilds(c.client(), answer.Rebuilding)
}

func (c *resetCommand) resetStopped() error {
	options, err := c.options()
	if err == nil {
		err = node.Reset(context.Background(), options, c.Name, c.Results)
	}
	if err == nil {
		fmt.Printf("%s is reset, and will start as if it were new.\n", c.Name)
	}
	return err
}

type cancelCommand struct {
	Pipeline string `arg:""`
	remote
}

func (c *cancelCommand) Run() error {
	var answer struct{ Cancelled []string }
	err := c.client().Call(context.Background(), http.MethodDelete, getPipelinePath(c.Pipeline)+"/rebuild", nil, &answer)
	if err == nil {
		fmt.Printf("Cancelled the rebuild of %s.\n", strings.Join(answer.Cancelled, ", "))
	}
	return err
}

type statusCommand struct{ remote }

func (c *statusCommand) Run() error {
	var answer struct{ Pipelines []pipeline.Summary }
	err := c.client().Get(context.Background(), "/admin/pipelines", &answer)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tBUILD\tREAD\tLAG\tREBUILD")
	var notes []string
	for _, s := range answer.Pipelines {
		rebuild, problems := "-", s.Problems
		if s.Rebuild != nil {
			rebuild, problems = s.Rebuild.String(), append(problems, s.Rebuild.Problems...)
		}
		if s.StaleFile {
			problems = append(problems, "this node's file has another version than the catalog")
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%s\n", s.Name, s.Build, s.Read, s.Lag, rebuild)
		for _, problem := range problems {
			notes = append(notes, s.Name+": "+problem+"\n")
		}
	}
	fmt.Fprint(table, strings.Join(notes, ""))
	return table.Flush()
}

func getPipelinePath(name string) string { return "/admin/pipelines/" + url.PathEscape(name) }

func (f waitFlag) reportRebuilds(api *client.Client, names []string) error {
	if len(names) == 0 {
		return nil
	}
	fmt.Printf("Rebuilding %s. The old version serves until the new one has caught up; `troupe status` shows the progress.\n", strings.Join(names, ", "))
	if !f.Wait {
		return nil
	}
	ctx := untilSignal()
	for _, name := range names {
		err := waitForTakeover(ctx, api, name)
		if err != nil {
			return err
		}
	}
	return nil
}

// waitForTakeover prints a rebuild's progress until it has ended, and fails if it was cancelled.
func waitForTakeover(ctx context.Context, api *client.Client, name string) error {
	var last *pipeline.RebuildStatus
	var printedAt time.Time
	for ; ; time.Sleep(rebuildPollInterval) {
		var summary pipeline.Summary
		err := api.Get(ctx, getPipelinePath(name), &summary)
		if err != nil {
			return fmt.Errorf("the rebuild of %s goes on, but its progress is unknown: %w", name, err)
		}
		if summary.Rebuild == nil && last != nil && last.Build != summary.Build {
			return fmt.Errorf("the rebuild of %s was cancelled", name)
		} else if summary.Rebuild == nil {
			fmt.Printf("%s: build %s is live.\n", name, summary.Build)
			return nil
		}
		if last == nil || last.State != summary.Rebuild.State || time.Since(printedAt) >= rebuildPrintInterval {
			printedAt = time.Now()
			fmt.Fprintf(os.Stderr, "%s: %s\n", name, strings.Join(slices.Insert(summary.Rebuild.Problems, 0, summary.Rebuild.String()), "; "))
		}
		last = summary.Rebuild
	}
}

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"troupe/actors/pipeline"
	"troupe/actors/tree"
	"troupe/client"
	"troupe/engine/replay"
)

type tailCommand struct {
	Name string `arg:"" help:"A pipeline, for its live view, or a topic. Write topic:NAME if both have the name."`
	New  bool   `help:"Leave out what the topic already has."`
	remote
}

func (c *tailCommand) Run() error {
	ctx, node := untilSignal(), c.client()
	var listed struct{ Views []string }
	err := node.Get(ctx, "/v1/views", &listed)
	if err == nil && slices.Contains(listed.Views, strings.TrimSuffix(c.Name, "/buckets")) {
		err = tailView(ctx, node, c.Name)
	} else if err == nil {
		err = c.tailTopic(ctx, node)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (c *tailCommand) tailTopic(ctx context.Context, node *client.Client) error {
	query := "?follow=true"
	if c.New {
		query += "&from=end"
	}
	body, err := node.Do(ctx, http.MethodGet, "/v1/topics/"+url.PathEscape(strings.TrimPrefix(c.Name, "topic:"))+query, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(os.Stdout, body)
	return fmt.Errorf("the node closed the connection: %w", err)
}

// tailView prints each row whenever it changes.
func tailView(ctx context.Context, node *client.Client, name string) error {
	before := client.Rows{}
	return node.Follow(ctx, name, func(view *client.View) {
		for _, id := range slices.Sorted(maps.Keys(view.Change.Payload.Rows)) {
			fmt.Printf("%s\n", view.Rows[id])
		}
		for _, id := range view.Change.Payload.Removed {
			if row := before[id]; row != nil {
				fmt.Printf("{\"removed\":%s}\n", row)
			}
		}
		if before.Apply(view.Change); view.Err != nil {
			fmt.Fprintf(os.Stderr, "%v; reconnecting\n", view.Err)
		}
	})
}

type treeCommand struct {
	Path  string `arg:"" optional:"" help:"Start here, as in /node/pipelines/sales."`
	Depth int    `default:"5" help:"Levels of children."`
	Limit int    `default:"12" help:"Children of each actor."`
	remote
}

func (c *treeCommand) Run() error {
	query := url.Values{"path": {c.Path}, "depth": {strconv.Itoa(c.Depth)}, "limit": {strconv.Itoa(c.Limit)}}
	var root struct {
		tree.Info
		Unanswered []string
	}
	if err := c.client().Get(context.Background(), "/admin/actors?"+query.Encode(), &root); err != nil {
		return err
	}
	if printActor(root.Info, root.Path, ""); len(root.Unanswered) > 0 {
		fmt.Println("No answer from", strings.Join(root.Unanswered, ", "))
	}
	return nil
}

func printActor(a tree.Info, label, indent string) {
	details := []string{a.Kind}
	if a.Kind != "group" {
		details = append(details, fmt.Sprintf("on %s, mailbox %d, processed %d", a.Node, a.Mailbox, a.Processed))
	}
	if a.Restarts > 0 || a.Down {
		details = append(details, fmt.Sprintf("restarts %d, last failure %q", a.Restarts, a.LastFailure))
	}
	if a.Down {
		details = append(details, "DOWN")
	}
	if a.Note != "" {
		details = append(details, a.Note)
	}
	fmt.Printf("%s  (%s)\n", label, strings.Join(details, ", "))
	hidden := a.ChildCount - len(a.Children)
	for i, child := range a.Children {
		branch, below := "├─ ", "│  "
		if i == len(a.Children)-1 && hidden <= 0 {
			branch, below = "└─ ", "   "
		}
		printActor(child, indent+branch+path.Base(child.Path), indent+below)
	}
	if hidden > 0 {
		fmt.Printf("%s└─ … %d more\n", indent, hidden)
	}
}

type verifyCommand struct {
	Pipeline string `arg:""`
	remote
}

func (c *verifyCommand) Run() error {
	var report replay.Report
	ctx, stopProgress := context.WithCancel(context.Background())
	path := "/admin/pipelines/" + url.PathEscape(c.Pipeline)
	go c.printProgress(ctx, path)
	err := c.client().Get(ctx, path+"/verify", &report)
	stopProgress()
	if err != nil {
		return err
	}
	for _, problem := range report.Problems {
		fmt.Println("warning:", problem)
	}
	for _, example := range report.Examples {
		fmt.Println(example)
	}
	if report.Differences > 0 {
		return fmt.Errorf("%s does not match its input: %d differences in %d rows", c.Pipeline, report.Differences, report.Compared)
	}
	if report.Compared == 0 {
		fmt.Printf("%s has no rows to compare yet: %d are still open or only partly retained.\n", c.Pipeline, report.Skipped)
		return nil
	}
	fmt.Printf("%s matches its input: %d rows compared, %d skipped as still open or only partly retained.\n", c.Pipeline, report.Compared, report.Skipped)
	return nil
}

func (c *verifyCommand) printProgress(ctx context.Context, path string) {
	node := c.client()
	for ticks := time.Tick(2 * time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		var summary pipeline.Summary
		if node.Get(ctx, path, &summary) == nil && summary.Verifying != nil {
			fmt.Fprintln(os.Stderr, *summary.Verifying)
		}
	}
}

type explainCommand struct {
	Pipeline string   `arg:""`
	Key      []string `sep:"none" help:"The row's key. Repeat it for each key field."`
	Window   string   `placeholder:"TIME" help:"The window's start (default: the window of the live view)."`
	Limit    int      `default:"1000" help:"The most records to list."`
	JSON     bool     `name:"json" help:"Print the node's answer as it is."`
	remote
}

func (c *explainCommand) Run() error {
	query := url.Values{"key": c.Key, "window": {c.Window}, "limit": {strconv.Itoa(c.Limit)}}
	var e pipeline.Explanation
	if err := c.client().Get(context.Background(), "/admin/pipelines/"+url.PathEscape(c.Pipeline)+"/explain?"+query.Encode(), &e); err != nil {
		return err
	} else if c.JSON {
		return json.NewEncoder(os.Stdout).Encode(e)
	}
	fmt.Printf("Last written:   %s\nFrom the input: %s\n\nBuckets: %d\n", e.Written, e.Row, len(e.Buckets))
	for _, bucket := range e.Buckets {
		fmt.Printf("  %s\n", bucket)
	}
	fmt.Printf("\nRecords: %d\n", e.Count)
	for _, r := range e.Records {
		sender := ""
		if r.Sender != "" {
			sender = fmt.Sprintf(" from %q", r.Sender)
		}
		fmt.Printf("  %s partition %d offset %d%s  %s\n", r.Topic, r.Partition, r.Offset, sender, r.Record)
	}
	if e.Count > len(e.Records) {
		fmt.Printf("  … and %d more; see --limit\n", e.Count-len(e.Records))
	}
	if !e.Whole {
		fmt.Println("Retention may have deleted some of this window's records.")
	}
	return nil
}

package main

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"time"

	"troupe/actors/pipeline"
	"troupe/client"
	"troupe/codecs/settings"
)

const (
	outcomePollInterval = 25 * time.Millisecond
	// send stops waiting for a pipeline that has read nothing for this long.
	outcomeStallTimeout = 5 * time.Second
)

// listReaders returns the accounting of the pipelines, rules and actors that read a topic.
// It returns none if the token may not see that.
func listReaders(node *client.Client, topic string) []pipeline.Summary {
	var answer struct{ Pipelines []pipeline.Summary }
	ctx, cancel := context.WithTimeout(context.Background(), outcomeStallTimeout)
	defer cancel()
	if node.Get(ctx, "/admin/pipelines", &answer) != nil {
		return nil
	}
	isReader := func(s pipeline.Summary) bool { return s.From == topic }
	if len(answer.Pipelines) > 0 && !slices.ContainsFunc(answer.Pipelines, isReader) {
		var topics []string
		for _, s := range answer.Pipelines {
			topics = append(topics, s.From)
		}
		fmt.Fprintf(os.Stderr, "note: no pipeline or rule reads %s; %s\n", topic, settings.Suggest(topic, slices.Compact(slices.Sorted(slices.Values(topics)))))
	}
	return slices.DeleteFunc(answer.Pipelines, func(s pipeline.Summary) bool { return !isReader(s) || !s.Complete })
}

// reportOutcome waits until a pipeline has read sentCount more records than `before`, and prints its new problems.
func reportOutcome(node *client.Client, before pipeline.Summary, sentCount int64) {
	after, finished := waitUntilRead(node, before, before.Read+sentCount)
	if !finished {
		fmt.Fprintf(os.Stderr, "warning: %s has not read them all yet; /admin/pipelines/%[1]s shows how they count\n", before.Name)
	}
	for _, reason := range []string{"late", "malformed", "future"} {
		if count := after.SetAside[reason] - before.SetAside[reason]; count > 0 {
			fmt.Fprintf(os.Stderr, "warning: %s has set aside %d as %s during this send\n", before.Name, count, reason)
		}
	}
	for _, problem := range after.InputProblems {
		if !slices.Contains(before.InputProblems, problem) {
			fmt.Fprintf(os.Stderr, "warning: %s, since its start: %s\n", before.Name, problem)
		}
	}
}

// waitUntilRead waits for a count of records, and then for the lag that the pipeline has at that time,
// since other senders' records count too.
func waitUntilRead(node *client.Client, last pipeline.Summary, readCount int64) (_ pipeline.Summary, finished bool) {
	includesLag := false
	for deadline := time.Now().Add(outcomeStallTimeout); time.Now().Before(deadline); time.Sleep(outcomePollInterval) {
		var current pipeline.Summary
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		err := node.Get(ctx, "/admin/pipelines/"+url.PathEscape(last.Name), &current)
		cancel()
		if err != nil || !current.Complete {
			continue
		}
		if current.Read > last.Read {
			deadline = time.Now().Add(outcomeStallTimeout)
		}
		last = current
		if last.Read >= readCount && (includesLag || last.Lag == 0) {
			return last, true
		}
		if last.Read >= readCount {
			readCount, includesLag = last.Read+last.Lag, true
		}
		if includesLag && last.Lag == 0 { // on Kafka, the lag also counts transaction markers
			return last, true
		}
	}
	return last, false
}

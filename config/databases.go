package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"troupe/codecs/settings"
	"troupe/connectors/database"
	"troupe/connectors/poller"
	"troupe/connectors/tablesink"
	"troupe/engine/definition"
	"troupe/engine/geofence"
	"troupe/engine/plan"
	"troupe/storage/log"
)

func (c *Config) parseSource(node settings.Node) {
	checkName(node)
	node.Allow("database", "table", "cursor", "key", "to")
	topic := c.GetTopic(cmp.Or(topicName(node.Get("to")), node.Name())).Topic
	if slices.ContainsFunc(c.Sources, func(s poller.Source) bool { return s.Topic.Name == topic.Name }) {
		node.Get("to").Failf("another source writes to %s, and their rows could have the same ids", topic.Name)
	}
	c.Sources = append(c.Sources, parseTable(node, node.Name(), topic))
}

func parseTable(node settings.Node, name string, topic log.Topic) poller.Source {
	node.Require("database", "table")
	address, _ := databaseAddress(node.Get("database"))
	return poller.Source{Name: name, Database: address, Table: node.Get("table").Text(), Cursor: node.Get("cursor").Text(), Key: node.Get("key").List(), Topic: topic}
}

func databaseAddress(node settings.Node) (address string, postgres bool) {
	if address = node.Text(); address == "" {
		return "", true
	}
	db, err := database.Open(address)
	if node.Check(err); err != nil {
		return "", true
	}
	defer db.Close()
	return address, db.Postgres
}

func (c *Config) parseSink(node settings.Node) {
	checkName(node)
	node.Allow("database", "table", "pipeline", "archive")
	node.Require("database")
	address, postgres := databaseAddress(node.Get("database"))
	if !postgres {
		node.Get("database").Failf("a sink writes to PostgreSQL only")
	}
	s := tablesink.Sink{Name: node.Name(), Database: address, Table: cmp.Or(node.Get("table").Text(), node.Name())}
	switch name := node.Get("pipeline").Text(); {
	case (name != "") == node.Get("archive").Present():
		node.Failf("give either `pipeline`, for its results, or `archive`, for a topic's records")
	case name == "":
		topic := c.GetTopic(topicName(node.Get("archive")))
		s.Topic, s.Decode = topic.Topic, topic.Decode
	case c.plan(name) != nil:
		s.Plan = c.plan(name)
		s.Topic = c.GetTopic(s.Plan.To).Topic
		for _, column := range []string{"key_hash", "written_at"} {
			if slices.Contains(s.Plan.Key, column) || slices.ContainsFunc(s.Plan.Aggregates, func(a definition.Aggregate) bool { return a.Name == column }) {
				node.Failf("the table has its own column %s, so the pipeline's needs another name", column)
			}
		}
	case !c.root.Get("pipelines", name).Present():
		_, err := c.Pipeline(name)
		node.Get("pipeline").Check(err)
	}
	if slices.ContainsFunc(c.Sinks, func(other tablesink.Sink) bool {
		return other.Database == s.Database && other.Table == s.Table && (s.Plan != nil || other.Plan != nil)
	}) {
		node.Get("table").Failf("another sink writes to %s", s.Table)
	}
	c.Sinks = append(c.Sinks, s)
}

// CheckDatabases connects to each, and returns the faults of the settings: a wrong password, table or column.
// It creates the sinks' missing tables and columns. A database that is away is no fault, and is only logged.
func (c Config) CheckDatabases(ctx context.Context, logger *slog.Logger) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var checks errgroup.Group
	check := func(name string, try func() error) {
		checks.Go(func() error {
			err := try()
			if errors.Is(err, database.ErrSetup) {
				return fmt.Errorf("%s: %w", name, err)
			} else if err != nil {
				logger.Warn("a database is away, and will be tried until it answers", "for", name, "error", err)
			}
			return nil
		})
	}
	for _, s := range c.ListSources() {
		check("source "+s.Name, func() error { return s.Check(ctx, logger) })
	}
	for _, s := range c.Sinks {
		check("sink "+s.Name, func() error { return s.Check(ctx) })
	}
	return checks.Wait()
}

// ListSources returns the sources, each with the plans that read its topic.
func (c Config) ListSources() []poller.Source {
	var rules []*plan.Plan
	for _, a := range c.Alarms {
		program, _ := a.Compile(&geofence.Set{}, false) // it was compiled when the file was read
		rules = append(rules, program.Plan)
	}
	for _, program := range c.Actors {
		rules = append(rules, program.Plan)
	}
	sources := slices.Clone(c.Sources)
	for i, s := range sources {
		readsOtherTopic := func(plan *plan.Plan) bool { return plan.From != s.Topic.Name }
		sources[i].Pipelines = slices.DeleteFunc(slices.Clone(c.Pipelines), readsOtherTopic)
		sources[i].Rules = slices.DeleteFunc(slices.Clone(rules), readsOtherTopic)
	}
	return sources
}

package poller

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"troupe/codecs/settings"
	"troupe/connectors/database"
	"troupe/engine/plan"
)

// DescribeReaders returns a text that changes with the source's Pipelines and Rules. The poller must then restart.
func (s Source) DescribeReaders() (description string) {
	for _, plan := range slices.Concat(s.Pipelines, s.Rules) {
		description += fmt.Sprintf("%q%q", plan.Name, plan.Definition)
	}
	return description
}

// Check connects, and returns a database.ErrSetup if the settings or the pipelines do not fit the table.
func (s Source) Check(ctx context.Context, logger *slog.Logger) error {
	table, err := s.openTable(ctx)
	if err != nil {
		return err
	}
	defer table.Close()
	if s.Cursor != "" && !table.Indexed {
		logger.Warn("no index starts with the cursor, so every poll reads the whole table", "table", s.Table, "cursor", s.Cursor)
	}
	return s.checkPipelines(table)
}

// checkPipelines returns a database.ErrSetup if a pipeline reads a column that the table lacks, or upserts on one
// that is not in its key.
func (s Source) checkPipelines(table *database.Table) error {
	for _, plan := range s.Pipelines {
		err := s.checkReader("pipeline", plan, table)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(plan.Upsert, func(id string) bool { return !table.InKey(id) }) {
			return fmt.Errorf("%w %s: pipeline %s upserts on %q, and of a deleted row only the table's key is known; "+
				"give the source that `key`", database.ErrSetup, table.Name, plan.Name, plan.Upsert)
		}
	}
	return nil
}

func (s Source) checkReader(kind string, plan *plan.Plan, table *database.Table) error {
	missing := plan.Lacks(table.Columns)
	if missing == "" {
		return nil
	}
	return fmt.Errorf("%w %s: %s %s reads the column %q, which the table %s does not have; %s",
		database.ErrSetup, table.Name, kind, plan.Name, missing, s.Table, settings.Suggest(missing, table.Columns))
}

// checkColumns stops the poller before it writes rows in which a reader would find null for a missing column.
// A rule may name fields that the table never had, so it is checked only if the last load had them all.
func (p *poller) checkColumns(table *database.Table) error {
	for _, plan := range p.Rules {
		err := p.checkReader("the stage", plan, table)
		if err != nil && p.load != nil && plan.Lacks(p.load.Columns) == "" {
			return err
		}
	}
	return p.checkPipelines(table)
}

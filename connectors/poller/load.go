package poller

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"troupe/codecs/stored"
	"troupe/connectors/database"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// A load writes every row of the table to the topic. After the first, one is needed when:
//   - the table's columns have changed, so that the rows in the topic lack a value or print it differently;
//   - its key or cursor has changed, so that the stored ids or positions mean nothing;
//   - an upsert pipeline's build began after retention had deleted a part of the last load.
//
// The stored.TableLoad that says so is committed only after the load, so an interrupted one is done again.

// loadKey is the state key of the stored.TableLoad. It has the form of a page's key, and sorts before them all.
var loadKey = []byte{'l', 0, 0, 0, 0}

// splitState separates the stored load, which may be nil, from the journal's pages.
func splitState(state []stored.Entry) (load *stored.TableLoad, pages []stored.Entry, err error) {
	index := slices.IndexFunc(state, func(entry stored.Entry) bool { return bytes.Equal(entry.Key, loadKey) })
	if index < 0 {
		return nil, state, nil
	}
	load = &stored.TableLoad{}
	err = stored.Decode(state[index].Value, load)
	return load, slices.Delete(state, index, index+1), err
}

func newLoad(table *database.Table, startOffsets []int64) *stored.TableLoad {
	return &stored.TableLoad{
		Version: stored.Version, Columns: table.Columns, Types: table.Types, Key: table.Key, StartOffsets: startOffsets,
	}
}

// beginLoad sets p.load to one that starts at the topic's end.
func (p *poller) beginLoad(ctx context.Context) error {
	ends, err := p.out.FetchEndOffsets(ctx)
	p.load = newLoad(p.table.Load(), ends)
	return err
}

func (p *poller) commitLoad(ctx context.Context) error {
	return p.commit(ctx, stored.Entry{Key: loadKey, Value: stored.Append(nil, p.load)})
}

// finishLoad commits the last rows, and then p.load.
func (p *poller) finishLoad(ctx context.Context) error {
	err := p.commit(ctx)
	if err != nil {
		return err
	}
	p.load.EndOffsets, err = p.out.FetchEndOffsets(ctx)
	if err != nil {
		return err
	}
	p.journal.open.Loaded = true
	return p.commitLoad(ctx)
}

// completeLoad returns once the topic has every row, with the table's present key and columns.
// It runs before the sweeps start.
func (p *poller) completeLoad(ctx context.Context) error {
	err := p.prepareLoad(ctx)
	if err != nil {
		return err
	}
	if !p.journal.open.Loaded {
		err = p.follow(ctx)
		if err != nil {
			return err
		}
		p.behind = slices.Clone(p.journal.open.Head)
		err = p.finishLoad(ctx)
		if err != nil {
			return err
		}
	}
	ends, err := p.out.FetchEndOffsets(ctx)
	switch {
	case err != nil:
		return err
	case !p.matchesLoad(p.table.Load()):
		return p.reload(ctx, "its columns have changed")
	case log.ExceedsOffsets(p.load.EndOffsets, ends):
		return p.reload(ctx, "its topic has been created again")
	}
	return nil
}

// prepareLoad leaves p.load set, with the table's present key.
func (p *poller) prepareLoad(ctx context.Context) error {
	table := p.table.Load()
	keyChanged := p.load != nil && !slices.Equal(p.load.Key, table.Key)
	switch {
	case len(p.journal.pages) == 0:
		return p.restartLoad(ctx, false)
	case keyChanged && p.journal.floor != nil:
		return fmt.Errorf("%w %s: the key of %s has changed from %q to %q, and the table is too large for its old ids to be "+
			"known; give the source a new topic with `to`", database.ErrSetup, table.Name, p.Table, p.load.Key, table.Key)
	case keyChanged || p.journal.open.Definition != p.getDefinition():
		return p.replaceIDs(ctx)
	case p.load == nil:
		return p.adoptLegacyState(ctx)
	}
	return nil
}

// restartLoad commits the state from which a first load starts.
func (p *poller) restartLoad(ctx context.Context, repeatsRows bool) error {
	p.journal.reset(p.getDefinition())
	p.behind = nil
	err := p.beginLoad(ctx)
	if err != nil {
		return err
	}
	p.load.RepeatsRows = repeatsRows
	return p.commitLoad(ctx)
}

// replaceIDs deletes the watched rows from upsert pipelines, and starts a first load,
// which adds them under their present ids.
func (p *poller) replaceIDs(ctx context.Context) error {
	p.out.Logger().Info("the table is read again", "table", p.Table, "reason", "its key or its cursor has changed")
	for _, id := range slices.Collect(maps.Keys(p.journal.rows)) { // a commit may change the map
		p.add([]byte(id), []byte(id), repeatedDeletion)
		err := p.commitIfFull(ctx)
		if err != nil {
			return err
		}
	}
	return p.restartLoad(ctx, true)
}

// adoptLegacyState takes over pages that were stored without a load, by a poller that read database.Table.Legacy.
func (p *poller) adoptLegacyState(ctx context.Context) error {
	table := p.table.Load()
	legacy, err := table.Legacy()
	if err != nil {
		return err
	}
	// A pipeline with `upsert: COLUMN` takes the id from the row's JSON, and not from the record's key.
	readsKeyColumn := slices.ContainsFunc(p.Pipelines, func(plan *plan.Plan) bool { return plan.Upsert != nil })
	idsChanged := !slices.Equal(legacy.Key, table.Key) || (readsKeyColumn && table.NormalizesKey())
	if !idsChanged {
		p.load = newLoad(table, nil)
		if table.NormalizesColumns() {
			p.load.Types = nil // which makes completeLoad write the rows again
		}
		return p.commitLoad(ctx)
	}
	p.table.Store(legacy)
	err = p.follow(ctx) // the changes since the last poll are not repeats
	p.table.Store(table)
	if err != nil {
		return err
	}
	err = legacy.Since(ctx, nil, true, func(r database.Row) error {
		p.addRow(r, repeatedDeletion)
		return p.commitIfFull(ctx)
	})
	if err != nil {
		return err
	}
	return p.replaceIDs(ctx)
}

func (p *poller) matchesLoad(table *database.Table) bool {
	return slices.Equal(p.load.Columns, table.Columns) && slices.Equal(p.load.Types, table.Types)
}

// inspect loads the table again if its columns have changed, or if a new build lacks rows.
func (p *poller) inspect(ctx context.Context) error {
	table, err := p.table.Load().Refresh(ctx)
	switch {
	case err != nil:
		return err
	case !slices.Equal(p.load.Key, table.Key): // the restart deals with it, while no sweep runs
		return fmt.Errorf("the key of %s has changed from %q to %q", p.Table, p.load.Key, table.Key)
	case !p.matchesLoad(table):
		err = p.checkColumns(table)
		if err != nil {
			return err
		}
		p.table.Store(table)
		return p.reload(ctx, "its columns have changed")
	}
	needsSnapshot, err := p.out.NeedsSnapshot(ctx, p.load.StartOffsets)
	if err != nil || !needsSnapshot {
		return err
	}
	return p.reload(ctx, "a pipeline has begun after retention deleted rows from its topic")
}

// reload writes every row again. A row that has not changed is marked as repeated.
func (p *poller) reload(ctx context.Context, reason string) error {
	p.out.Logger().Info("the table is read again", "table", p.Table, "reason", reason)
	table := p.table.Load()
	columnsChanged := !p.matchesLoad(table)
	err := p.beginLoad(ctx)
	if err == nil && p.Cursor != "" {
		p.behind = slices.Clone(p.journal.open.Head)
		err = p.follow(ctx) // once the columns have changed, only the cursor tells which rows have
	}
	if err != nil {
		return err
	}
	p.journal.countSweep(1) // so that getHash knows the rows that cease to be watched meanwhile
	defer p.journal.countSweep(-1)
	newVisitor := func(isAboveFloor bool) func(database.Row) error {
		return func(r database.Row) error {
			p.reloadRow(r, isAboveFloor, columnsChanged)
			return p.commitIfFull(ctx)
		}
	}
	floor := database.Position(p.journal.open.Floor)
	if floor != nil {
		err = table.Through(ctx, floor, newVisitor(false))
		if err != nil {
			return err
		}
	}
	err = table.Since(ctx, floor, true, newVisitor(true))
	if err != nil {
		return err
	}
	return p.finishLoad(ctx)
}

// reloadRow adds no row below the floor to the journal, where it would displace the recent changes.
func (p *poller) reloadRow(r database.Row, isAboveFloor, columnsChanged bool) {
	isWatched := p.journal.getHash(r.ID) != 0
	if isWatched && columnsChanged {
		p.journal.note(r.ID, hash(r))
	} else if (isWatched || isAboveFloor) && p.take(r) {
		return
	}
	p.addRow(r, repeatedRead)
}

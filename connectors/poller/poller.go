// Package poller is the connectors.Source that turns the changes of a PostgreSQL or MySQL table into records.
//
// It follows the cursor, which finds nearly every change at once. What that misses, such as a transaction that commits late
// or a deleted row, sweeps find: they read the recent rows again, and compare them with a hash of what was last written.
//
// Invariants:
//   - Only the goroutine of Run emits records, and only for rows that it has read itself. Sweeps just name suspects.
//     So a row's records are in order.
//   - The journal, which is the checkpoint, has the hash of each watched row's last record. So a row that is read
//     again after a failure is not emitted again.
package poller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/connectors"
	"troupe/connectors/database"
	"troupe/engine/exchange"
	"troupe/engine/plan"
	"troupe/storage/log"
)

const (
	pollEvery = 50 * time.Millisecond
	// inspectionInterval is how often the table's columns, and the builds of its pipelines, are checked.
	inspectionInterval = time.Second
	// MaxWatched is how many of the last changes the sweeps cover.
	MaxWatched = 1_000_000
)

// Source is a table, and the topic that it goes to.
type Source struct {
	Name, Database, Table, Cursor string
	Key                           []string
	// KeyChoices, if there is no Key, are the columns of which the first that the table has is its key.
	KeyChoices []string
	Topic      log.Topic
	// Redact, if set, changes a row before it is stored.
	Redact func(key, row []byte) []byte
	// Pipelines and Rules are the plans that read Topic. Rules has the alarms and a Go program's actors.
	Pipelines, Rules []*plan.Plan
}

// Describe implements connectors.Source.
func (s Source) Describe() connectors.SourceInfo {
	info := connectors.SourceInfo{Name: s.Name, Kind: "poller", Topic: s.Topic, Sender: "table " + s.Table}
	for _, plan := range s.Pipelines {
		if plan.Upserts() {
			info.UpsertPipelines = append(info.UpsertPipelines, plan)
		}
	}
	return info
}

// Open implements connectors.Source.
func (s Source) Open(ctx context.Context) (connectors.SourceReader, error) {
	table, err := s.openTable(ctx)
	if err != nil {
		return nil, err
	}
	p := &poller{Source: s, suspects: make(chan *suspects)}
	p.table.Store(table)
	return p, nil
}

// openTable connects, and checks the table. The caller must close it.
func (s Source) openTable(ctx context.Context) (*database.Table, error) {
	db, err := database.Open(s.Database)
	if err != nil {
		return nil, err
	}
	table, err := db.Table(ctx, database.TableSpec{Name: s.Table, Cursor: s.Cursor, Key: s.Key, KeyChoices: s.KeyChoices})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return table, nil
}

type poller struct {
	Source
	out      connectors.Output
	table    atomic.Pointer[database.Table] // sweeps read it too
	suspects chan *suspects

	journal *journal
	// load describes the last load of every row. It is nil if the stored state has none.
	load *stored.TableLoad
	// behind is the head as it was before the last poll. Reading from there catches the many commits that are only a moment late.
	behind database.Position
	record []byte // a buffer for add
}

// suspects are rows that a sweep found changed or gone. The poller sets queryTime, and then closes checked.
type suspects struct {
	ids       []string
	queryTime time.Duration
	checked   chan struct{}
}

// An operation is the last members of a record.
type operation string

const (
	firstRead        operation = `"__op":"r"`
	update           operation = `"__op":"u"`
	deletion         operation = `"__op":"d"`
	repeatedRead     operation = `"__op":"r",` + exchange.RepeatedMarker
	repeatedDeletion operation = `"__op":"d",` + exchange.RepeatedMarker
)

func (p *poller) Run(ctx context.Context, checkpoint []stored.Entry, out connectors.Output) error {
	p.out = out
	table := p.table.Load()
	err := p.restoreState(checkpoint)
	if err != nil {
		return err
	}
	err = p.checkColumns(table)
	if err != nil {
		return err
	}
	out.SetStatus("loading")
	err = p.completeLoad(ctx)
	if err != nil {
		return err
	}
	out.SetStatus(p.Table + " in " + table.Name)
	if p.journal.open.Floor != nil {
		out.Logger().Warn("the table is so large that only the rows of its last changes are watched for deletion; "+
			"mark deleted rows in a column instead", "watched", MaxWatched)
	}
	var sweepers sync.WaitGroup
	defer sweepers.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	for _, schedule := range p.listSweeps() {
		sweepers.Go(func() { cancel(p.runSweeps(ctx, schedule)) })
	}
	cancel(p.runPolls(ctx))
	return context.Cause(ctx) // the first error
}

// runPolls follows the cursor, checks suspects and inspects the table, until one of them fails or ctx is canceled.
func (p *poller) runPolls(ctx context.Context) (err error) {
	pollTimer, inspectionTimer := time.NewTimer(0), time.NewTimer(0)
	if p.Cursor == "" {
		pollTimer.Stop()
	}
	for err == nil {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case request := <-p.suspects:
			err = p.check(ctx, request)
			close(request.checked)
		case <-inspectionTimer.C:
			err = p.inspect(ctx)
			inspectionTimer.Reset(inspectionInterval)
		case <-pollTimer.C:
			start := time.Now()
			err = p.follow(ctx)
			elapsed := time.Since(start)
			pollTimer.Reset(max(pollEvery-elapsed, min(elapsed/2, pollEvery)))
		}
	}
	return err
}

func (p *poller) Close() error { return p.table.Load().Close() }

// getDefinition returns the text by which stored pages are matched with a source.
func (s Source) getDefinition() string {
	return fmt.Sprintf("%q %q %q %q", s.Table, s.Cursor, s.Key, s.Topic.Name)
}

// findStoredDefinition returns the pages' definition if only its cursor or key differs from the source's, since the
// topic then has their rows. Otherwise it returns the source's.
func (s Source) findStoredDefinition(pages []stored.Entry) (string, error) {
	page := &stored.Polled{}
	if len(pages) > 0 { // one commit replaces all pages of a definition
		err := stored.Decode(pages[0].Value, page)
		if err != nil {
			return "", err
		}
	}
	if strings.HasPrefix(page.Definition, fmt.Sprintf("%q ", s.Table)) &&
		strings.HasSuffix(page.Definition, fmt.Sprintf(" %q", s.Topic.Name)) {
		return page.Definition, nil
	}
	return s.getDefinition(), nil
}

func (p *poller) restoreState(checkpoint []stored.Entry) (err error) {
	var pages []stored.Entry
	p.load, pages, err = splitState(checkpoint)
	if err != nil {
		return err
	}
	definition, err := p.findStoredDefinition(pages)
	if err != nil {
		return err
	}
	p.journal, err = restore(definition, pages)
	if err != nil {
		return err
	}
	if len(p.journal.pages) == 0 { // any load was another table's
		p.load = nil
	}
	p.behind = slices.Clone(p.journal.open.Head)
	return nil
}

func (p *poller) follow(ctx context.Context) error {
	open, now := p.journal.open, database.TimeText(time.Now())
	table, from := p.table.Load(), p.behind
	p.behind = slices.Clone(open.Head)
	err := table.After(ctx, from, func(r database.Row) error {
		// A row that is dated ahead is the head only until a change is found below it.
		changed := p.take(r)
		if position := r.Position(); position != nil && (changed || !table.Later(position, now)) {
			open.Head = position
		}
		return p.commitIfFull(ctx)
	})
	if err != nil || len(p.journal.open.Ids) == 0 {
		return err
	}
	return p.commit(ctx)
}

// check reads the rows itself, so that each record is newer than the one before.
func (p *poller) check(ctx context.Context, request *suspects) error {
	table, began := p.table.Load(), time.Now()
	found, now := map[string]bool{}, database.TimeText(time.Now())
	err := table.ByID(ctx, request.ids, func(r database.Row) error {
		found[string(r.ID)] = true
		open, position := p.journal.open, r.Position()
		changed := p.take(r)
		if changed && position != nil && table.Later(open.Head, now) && table.Later(open.Head, position[0]) {
			open.Head, p.behind = position, position
		}
		return nil
	})
	request.queryTime = time.Since(began)
	for _, id := range request.ids {
		if err == nil && !found[id] && p.journal.note([]byte(id), 0) {
			p.add([]byte(id), []byte(id), deletion)
		}
	}
	if err != nil || len(p.journal.open.Ids) == 0 {
		return err
	}
	return p.commit(ctx)
}

// take adds a row if it has changed.
func (p *poller) take(r database.Row) (changed bool) {
	if !p.journal.note(r.ID, hash(r)) {
		return false
	}
	switch {
	case p.journal.open.Loaded:
		p.addRow(r, update)
	case p.load.GetRepeatsRows():
		p.addRow(r, repeatedRead)
	default:
		p.addRow(r, firstRead)
	}
	return true
}

func hash(r database.Row) uint64 { return xxhash.Sum64(r.JSON) | 1 }

func (p *poller) addRow(r database.Row, op operation) {
	row := r.JSON
	if p.Redact != nil {
		row = p.Redact(r.ID, row)
	}
	if len(row)+len(r.ID) > event.MaxSize-100 || len(row) < 3 {
		row = database.NewErrorObject(r.ID, "the row is larger than the limit of an event")
	}
	p.add(r.ID, row, op)
}

func (p *poller) add(id, object []byte, op operation) {
	p.record = append(p.record[:0], object[:len(object)-1]...)
	p.record = append(p.record, ',')
	p.record = append(p.record, op...)
	p.record = append(p.record, '}')
	p.out.Emit(id, p.record)
}

func (p *poller) commitIfFull(ctx context.Context) error {
	if !p.out.IsFull() {
		return nil
	}
	return p.commit(ctx)
}

// commit stores the pending records and the journal's open page, together with any other state.
func (p *poller) commit(ctx context.Context, otherState ...stored.Entry) error {
	state := append(p.journal.seal(time.Now()), otherState...)
	if p.Cursor == "" && p.journal.open.Floor != nil {
		return fmt.Errorf("%s has more than %d rows, so it needs a cursor", p.Table, MaxWatched/2)
	}
	return p.out.Commit(ctx, state...)
}

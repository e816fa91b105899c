package database

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"troupe/codecs/settings"
	"troupe/codecs/value"
)

// Table reads one table's rows as JSON objects. It names each column in its queries, so they fail if one is renamed
// or dropped. Refresh finds one that is added.
type Table struct {
	*DB
	// Columns and Types have the name and the declared type of each column. Key has the names of the key's columns.
	Columns, Types, Key []string
	// Indexed reports whether an index starts with the cursor.
	Indexed bool

	spec       TableSpec
	timed      bool     // the cursor is
	key, order []column // the order is the cursor, if there is one, and then the key
	columns    []column
	selection  string
	names      []any // the parameters of the selection
}

// TableSpec names a table, and the columns by which it is read.
type TableSpec struct {
	// Cursor may be empty.
	Name, Cursor string
	// Key defaults to the first of KeyChoices that the table has, or else to its primary key.
	Key, KeyChoices []string

	legacy bool // see Table.Legacy
}

// Position is a row's values in the order's columns.
type Position []string

// Row is valid until the function that is given it returns.
type Row struct {
	// ID is a JSON object of the key's columns.
	ID, JSON []byte
	order    []sql.RawBytes
}

// Table checks that a table has the columns that spec names, and that it can be read.
func (db *DB) Table(ctx context.Context, spec TableSpec) (*Table, error) {
	columns, err := db.describe(ctx, spec.Name)
	if err != nil {
		return nil, err
	}
	t, err := db.newTable(spec, columns)
	if err != nil {
		return nil, err
	}
	return t, t.read(ctx, "false", nil, "", nil) // which finds a missing right
}

// Refresh returns the table with the columns that it has now.
func (t *Table) Refresh(ctx context.Context) (*Table, error) {
	columns, err := t.describe(ctx, t.spec.Name)
	if err != nil {
		return nil, err
	}
	return t.newTable(t.spec, columns)
}

// Legacy returns the table as a poller that stored no column list read it: with no column normalized, and with the
// INCLUDE columns of the primary key in a row's id.
func (t *Table) Legacy() (*Table, error) {
	spec := t.spec
	spec.legacy = true
	return t.newTable(spec, t.columns)
}

// NormalizesColumns reports whether Legacy prints any column differently.
func (t *Table) NormalizesColumns() bool { return slices.ContainsFunc(t.columns, t.isNormalized) }

// NormalizesKey reports whether Legacy prints a column of the key differently.
func (t *Table) NormalizesKey() bool { return slices.ContainsFunc(t.key, t.isNormalized) }

func (db *DB) newTable(spec TableSpec, columns []column) (*Table, error) {
	t := &Table{DB: db, spec: spec, columns: columns}
	for _, c := range columns {
		t.Columns = append(t.Columns, c.name)
		t.Types = append(t.Types, c.declaredType)
	}
	if spec.Cursor != "" {
		cursor, err := t.findColumn(spec.Cursor)
		if err != nil {
			return nil, err
		}
		t.order, t.Indexed, t.timed = []column{cursor}, cursor.indexed, cursor.is("time", "date")
	}
	err := t.selectKey()
	if err != nil {
		return nil, err
	}
	for _, c := range t.key {
		t.Key = append(t.Key, c.name)
	}
	t.order = append(t.order, t.key...)
	t.prepare()
	return t, nil
}

func (t *Table) findColumn(name string) (column, error) {
	index := slices.IndexFunc(t.columns, func(c column) bool { return strings.EqualFold(c.name, name) })
	if index < 0 {
		return column{}, fmt.Errorf("%w %s: the table %s has no column %q; %s",
			ErrSetup, t.Name, t.spec.Name, name, settings.Suggest(name, t.Columns))
	}
	return t.columns[index], nil
}

func (t *Table) selectKey() error {
	for _, name := range t.spec.Key {
		c, err := t.findColumn(name)
		if err != nil {
			return err
		}
		t.key = append(t.key, c)
	}
	for _, name := range t.spec.KeyChoices {
		c, err := t.findColumn(name)
		if err == nil && t.key == nil {
			t.key = []column{c}
		}
	}
	if t.key == nil {
		t.key = slices.DeleteFunc(slices.Clone(t.columns), func(c column) bool {
			return !c.primary && (!c.included || !t.spec.legacy)
		})
	}
	if len(t.key) == 0 {
		return fmt.Errorf("%w %s: the table %s has no primary key; name the columns that identify a row with `key`",
			ErrSetup, t.Name, t.spec.Name)
	}
	return nil
}

// InKey reports whether a column is part of the key.
func (t *Table) InKey(name string) bool {
	return slices.ContainsFunc(t.key, func(c column) bool { return strings.EqualFold(c.name, name) })
}

func (t *Table) prepare() {
	var outputs, members []string
	for _, c := range t.order {
		outputs = append(outputs, t.text(c))
	}
	for _, c := range t.columns {
		expression := t.selectValue(c)
		if !t.spec.legacy {
			expression = t.normalize(c, expression)
		}
		if t.Postgres {
			members = append(members, expression+" as "+c.quoted)
		} else {
			members = append(members, "?, "+expression)
			t.names = append(t.names, c.name)
		}
	}
	format := "select %s, json_object(%[3]s) from %[2]s t"
	if t.Postgres {
		format = "select %s, row_to_json(r.*)::text from %s t, lateral (select %s) r"
	}
	t.selection = fmt.Sprintf(format, strings.Join(outputs, ", "), t.quoteTable(t.spec.Name), strings.Join(members, ", "))
}

// compare returns a condition on a column, and adds its parameter.
func (t *Table) compare(c column, operator, operand string, args *[]any) string {
	mark := "?"
	if *args = append(*args, operand); t.Postgres {
		mark = "$" + strconv.Itoa(len(*args))
	} else if t.binary(c) {
		mark = "unhex(?)"
	}
	return "t." + c.quoted + " " + operator + " " + mark
}

// after is the condition for the rows beyond a position, which may be only the start of one.
func (t *Table) after(p Position, from int, args *[]any) string {
	c := t.order[from]
	if from == len(p)-1 && len(p) < len(t.order) {
		return t.compare(c, ">=", p[from], args)
	} else if from == len(p)-1 {
		return t.compare(c, ">", p[from], args)
	}
	return t.compare(c, ">=", p[from], args) + " and (" + t.compare(c, ">", p[from], args) + " or " + t.after(p, from+1, args) + ")"
}

// After reads the rows beyond a position in order, or with nil, all rows.
func (t *Table) After(ctx context.Context, p Position, visit func(Row) error) error {
	var names []string
	for _, c := range t.order {
		names = append(names, "t."+c.quoted)
	}
	where, args := "true", []any(nil)
	if p != nil {
		where = t.after(p, 0, &args)
	}
	return t.read(ctx, where, args, " order by "+strings.Join(names, ", "), visit)
}

// Since reads the rows beyond a position in any order, and if asked, those whose cursor is null too.
func (t *Table) Since(ctx context.Context, p Position, nulls bool, visit func(Row) error) error {
	where, args := "true", []any(nil)
	if p != nil {
		if where = t.after(p, 0, &args); nulls {
			where += " or t." + t.order[0].quoted + " is null"
		}
	}
	return t.read(ctx, where, args, "", visit)
}

// Through reads, in any order, the rows that Since leaves out.
func (t *Table) Through(ctx context.Context, p Position, visit func(Row) error) error {
	var args []any
	where := "not (" + t.after(p, 0, &args) + ")"
	return t.read(ctx, where, args, "", visit)
}

// ByID reads those of some rows that still exist.
func (t *Table) ByID(ctx context.Context, ids []string, visit func(Row) error) error {
	var args []any
	choices := []string{"false"}
	for _, id := range ids {
		var values map[string]json.RawMessage
		err := json.Unmarshal([]byte(id), &values)
		if err != nil {
			return err
		}
		if hasInvalidUTF8(id) { // no row matches it, and the database may refuse U+FFFD
			continue
		}
		var parts []string
		for _, c := range t.key {
			text := string(values[c.name])
			if text == "null" {
				parts = append(parts, "t."+c.quoted+" is null")
				continue
			}
			_ = json.Unmarshal(values[c.name], &text) // a number stays as it is
			parts = append(parts, t.compare(c, "=", text, &args))
		}
		choices = append(choices, "("+strings.Join(parts, " and ")+")")
	}
	return t.read(ctx, strings.Join(choices, " or "), args, "", visit)
}

// hasInvalidUTF8 reports whether an id was made from invalid UTF-8, which is the only input that JSON encoding
// turns into the escape of U+FFFD.
func hasInvalidUTF8(id string) bool {
	return strings.Contains(strings.ReplaceAll(id, `\\`, ""), `\ufffd`)
}

func (t *Table) read(ctx context.Context, where string, args []any, order string, visit func(Row) error) error {
	var id []byte
	return t.each(ctx, t.selection+" where "+where+order, slices.Concat(t.names, args), func(row []sql.RawBytes) error {
		order, object := row[:len(row)-1], row[len(row)-1]
		key := order[len(order)-len(t.key):]
		id = t.appendID(id[:0], key)
		if !slices.ContainsFunc(key, func(text sql.RawBytes) bool { return text != nil }) {
			object = NewErrorObject(id, "the table has rows whose key is null, which cannot be told apart")
		}
		return visit(Row{ID: id, JSON: object, order: order})
	})
}

func (t *Table) appendID(id []byte, key []sql.RawBytes) []byte {
	id = append(id, '{')
	for i, c := range t.key {
		id = append(value.AppendQuoted(id, c.name), ':')
		switch text := key[i]; {
		case text == nil:
			id = append(id, "null"...)
		case c.is("int", "numeric", "decimal") && !c.is("point", "interval") && json.Valid(text):
			id = append(id, text...)
		default:
			id = value.AppendQuoted(id, string(text))
		}
		id = append(id, ',')
	}
	id[len(id)-1] = '}'
	return id
}

// NewErrorObject returns a row that has only its id and the field __error. A pipeline rejects it, since it has no time.
func NewErrorObject(id []byte, reason string) []byte {
	object := slices.Concat(id[:len(id)-1], []byte(`,"__error":`))
	return append(value.AppendQuoted(object, reason), '}')
}

// Position returns the values before the first null, and so nil for a row whose cursor is null.
func (r Row) Position() Position {
	var p Position
	for _, text := range r.order {
		if text == nil {
			break
		}
		p = append(p, string(text))
	}
	return p
}

// TimeText writes a time as Later takes it, rounded up.
func TimeText(t time.Time) string { return t.UTC().Add(2 * time.Second).Format(time.DateTime) }

// Later reports whether a position's cursor is a time, and after another.
func (t *Table) Later(p Position, than string) bool {
	return len(p) > 0 && t.timed && p[0] > than
}

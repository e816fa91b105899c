package database

import (
	"context"
	"database/sql"
	"slices"
	"strings"
)

type column struct {
	name, quoted string
	// declaredType is as in "int(5) unsigned", and kind is the part before any parenthesis. Both are in lower case.
	declaredType, kind string
	// included marks an INCLUDE column of the primary key's index, which is no part of the key.
	primary, included, indexed bool
}

func (c column) is(kinds ...string) bool {
	return slices.ContainsFunc(kinds, func(kind string) bool { return strings.Contains(c.kind, kind) })
}

// describePostgres gives a domain's base type. indkey counts from zero, and has the key before the INCLUDE columns.
const describePostgres = `select a.attname::text, format_type(coalesce(nullif(t.typbasetype, 0), a.atttypid), null),
	coalesce(a.attnum = any(p.indkey[0 : p.indnkeyatts - 1]), false)::int::text,
	coalesce(a.attnum = any(p.indkey), false)::int::text,
	exists(select from pg_index where indrelid = a.attrelid and a.attnum = indkey[0])::int::text
	from pg_attribute a join pg_type t on t.oid = a.atttypid
	left join pg_index p on p.indrelid = a.attrelid and p.indisprimary
	where a.attrelid = $1::text::regclass and a.attnum > 0 and not a.attisdropped order by a.attnum`

func (db *DB) describe(ctx context.Context, table string) (columns []column, err error) {
	query, args := "show columns from "+db.quoteTable(table), []any(nil)
	if db.Postgres {
		query, args = describePostgres, []any{db.quoteTable(table)}
	}
	err = db.each(ctx, query, args, func(row []sql.RawBytes) error {
		c := column{name: string(row[0]), quoted: db.quote(string(row[0])), declaredType: strings.ToLower(string(row[1]))}
		c.kind, _, _ = strings.Cut(c.declaredType, "(")
		if db.Postgres {
			c.primary = string(row[2]) == "1"
			c.included = string(row[3]) == "1" && !c.primary
			c.indexed = string(row[4]) == "1"
		} else {
			c.primary = string(row[3]) == "PRI"
			c.indexed = len(row[3]) > 0
		}
		columns = append(columns, c)
		return nil
	})
	return columns, err
}

func (db *DB) binary(c column) bool {
	return !db.Postgres && c.is("binary", "blob", "geometry", "point", "polygon", "linestring")
}

// text returns the expression for a column in an id or a position. Both are stored, so its output must not change.
func (db *DB) text(c column) string {
	switch {
	case db.Postgres:
		return "t." + c.quoted + "::text"
	case db.binary(c):
		return "hex(t." + c.quoted + ")"
	case c.kind == "bit":
		return "(t." + c.quoted + " + 0)"
	}
	return "t." + c.quoted
}

// selectValue returns the expression for a column in a row's JSON.
func (db *DB) selectValue(c column) string {
	switch {
	case db.Postgres:
		return "t." + c.quoted
	case c.kind == "timestamp":
		return "concat(t." + c.quoted + ", 'Z')"
	}
	return db.text(c)
}

// postgresCasts has the types whose JSON differs from the value that PostgreSQL compares:
// char(n) is padded, and money is formatted for a locale.
var postgresCasts = map[string]string{
	"character": "::text", "character[]": "::text[]",
	"money": "::numeric", "money[]": "::numeric[]",
}

// normalize wraps a column's expression so that its JSON has the value as the database compares and prints it.
func (db *DB) normalize(c column, expression string) string {
	switch {
	case db.Postgres:
		return expression + postgresCasts[c.kind]
	case strings.HasPrefix(c.kind, "float"): // MySQL's JSON widens it to a double
		return "(concat(" + expression + ") + 0)"
	case strings.HasSuffix(c.declaredType, "zerofill"): // MariaDB's JSON keeps the leading zeros, which is invalid
		return "(" + expression + " + 0)"
	}
	return expression
}

func (db *DB) isNormalized(c column) bool { return db.normalize(c, c.quoted) != c.quoted }

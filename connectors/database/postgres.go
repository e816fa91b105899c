package database

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

func openPostgres(address string) (*DB, error) {
	config, err := pgx.ParseConfig(address)
	if err != nil || strings.Contains(config.Host+config.Database, "@") {
		return nil, errInvalidAddress
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.RuntimeParams["timezone"] = "UTC"
	config.RuntimeParams["datestyle"] = "ISO"
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "troupe")
	config.DefaultQueryExecMode = pgx.QueryExecModeExec // a plan for each value, and nothing that a pooler must keep
	return &DB{
		DB:       stdlib.OpenDB(*config, stdlib.OptionAfterConnect(requestUTF8)),
		Postgres: true,
		Name:     fmt.Sprintf("%s at %s:%d", config.Database, config.Host, config.Port),
	}, nil
}

// requestUTF8 makes the server convert between its encoding and UTF-8. A SQL_ASCII server converts nothing:
// it would only validate, and one invalid byte would then fail every query that reads its row.
func requestUTF8(ctx context.Context, conn *pgx.Conn) error {
	getParameter := conn.PgConn().ParameterStatus
	if getParameter("client_encoding") == "UTF8" || getParameter("server_encoding") == "SQL_ASCII" {
		return nil
	}
	_, err := conn.Exec(ctx, "set client_encoding = 'UTF8'")
	return err
}

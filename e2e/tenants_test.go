package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"troupe/internal/testutil"
)

const tenantPipelines = `
topics: {$P.cdc: {format: debezium}, $P.shared: {key: region}}
pipelines:
  $P: {from: $P.in, time: ts, upsert: id, key: region, window: {size: 1h, every: 1m}, aggregate: {total: sum(price)}}
  $Pcdc: {from: $P.cdc, time: ts, key: region, window: {size: 1h, every: 1m}, aggregate: {total: sum(price)}}
  $Ptotal: {from: $P.shared, time: ts, upsert: id, window: {size: 1h, every: 1m}, aggregate: {total: sum(price)}}
`

func TestATenantCannotChangeAnothersRows(t *testing.T) {
	bothLogs(t, func(t *testing.T, flags ...string) {
		n := runWithSecret(t, tenantPipelines, flags...)
		all := n.token("--publish * --subscribe * --admin")
		east, west := n.token("--publish * --keys east --sub till"), n.token("--publish * --keys west")
		publish := func(token, topic, body string) string {
			return n.peek(http.MethodPost, "/v1/topics/"+topic, body, token)
		}
		row := func(id int, region string, price int) string {
			return event(time.Now(), fmt.Sprintf(`"id":%d,"region":%q,"price":%d`, id, region, price))
		}
		awaitView := func(t *testing.T, name string, rows ...string) {
			t.Helper()
			waitUntil(t, func() error { return contains(n.peek(http.MethodGet, "/v1/views/"+name, "", all), rows...) })
		}
		t.Run("by id", func(t *testing.T) {
			for _, step := range [][2]string{
				{west, row(1, "west", 1)}, {all, row(2, "west", 2)}, {all, row(3, "east", 100)},
				{east, `{"id":1,"region":"east","__op":"d"}`}, {east, row(2, "east", 20)}, {east, row(3, "east", 30)},
				{east, row(4, "east", 40)}, {west, row(4, "west", 4)},
			} {
				must(t, contains(publish(step[0], "$P.in", step[1]), "200"))
			}
			awaitView(t, "$P", `{"region":"west","total":7}`, `{"region":"east","total":90}`)
			must(t, contains(n.peek(http.MethodGet, "/admin/pipelines/$P/explain?key=east", "", all), `"total":90}`, `"count":3`, `"sender":"till"`))
		})
		t.Run("inside a change event", func(t *testing.T) {
			must(t, contains(publish(east, "$P.cdc", `{"region":"east","op":"c","after":`+row(1, "west", 5)+`}`), "403"))
			must(t, contains(publish(west, "$P.cdc", `{"op":"c","after":`+row(1, "west", 5)+`}`), "200"))
			must(t, contains(publish(east, "$P.cdc", `{"op":"d","before":{"id":1,"region":"east"}}`), "200"))
			must(t, contains(publish(east, "$P.cdc", `{"op":"c","after":`+row(1, "east", 6)+`}`), "200"))
			awaitView(t, "$Pcdc", `{"region":"west","total":5}`, `{"region":"east","total":6}`)
			must(t, contains(publish(all, "$P.cdc", `{"region":"east","op":"c","after":`+row(2, "west", 7)+`}`), "200"))
			visible := n.peek(http.MethodGet, "/v1/topics/$P.cdc", "", n.token("--subscribe * --keys east"))
			must(t, errors.Join(count(visible, `"region":"east"`, 2), count(visible, "west", 0)))
		})
		t.Run("in a pipeline with no key", func(t *testing.T) {
			must(t, contains(publish(east, "$P.shared", `{"id":1,"region":"east","__op":"d"}`), "403", "add that to its `upsert`"))
		})
	})
}

func TestAPolledTablesTopicTakesNoEventsFromClients(t *testing.T) {
	t.Parallel()
	n := runNode(t, `sources: {orders: {database: "postgres://shop:secret@`+testutil.FreeAddress()+`/shop", table: orders}}`)
	must(t, contains(n.request(http.MethodPost, "/v1/topics/orders", `{"id":1}`), "400", "written by the source orders"))
}

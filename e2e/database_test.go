package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"troupe/internal/testutil"
)

func startDatabase(t *testing.T, kind string, serverOptions ...string) *testutil.Database {
	db, err := testutil.StartDatabase(kind, serverOptions...)
	must(t, err)
	t.Cleanup(db.Remove)
	return db
}

// rowsOf returns a query's rows in order, each as its values with spaces between.
func rowsOf(db *testutil.Database, query string) (lines []string, err error) {
	rows, err := db.Query(query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var line string
		err, lines = errors.Join(err, rows.Scan(&line)), append(lines, line)
	}
	slices.Sort(lines)
	return lines, errors.Join(err, rows.Err())
}

// lastRows returns the rows that a result topic ends with, as rowsOf would.
func (n *node) lastRows(topic string) []string {
	last := map[string]string{}
	for _, line := range n.topic(topic) {
		var r struct {
			Start          time.Time `json:"window_start"`
			Region         string
			N              int
			Revenue, Large float64
			Retracted      bool
		}
		must(n.t, json.Unmarshal([]byte(line), &r))
		name := r.Start.Format("15 ") + r.Region
		if last[name] = fmt.Sprintf("%s %d %.2f %.2f", name, r.N, r.Revenue, r.Large); r.Retracted {
			delete(last, name)
		}
	}
	return slices.Sorted(maps.Values(last))
}

const shopConfig = `
sources:
  orders: {database: "${SHOP}", table: orders, cursor: updated_at, to: $P.in}
pipelines:
  $P:
    from: $P.in
    time: created_at
    where: status != "void"
    key: region
    window: {size: 10m}
    aggregate: {n: count(), revenue: sum(price), large: max(price)}
  $Phourly:
    from: $P.windows
    key: region
    window: {size: 1h}
    aggregate: {n: sum(n), revenue: sum(revenue), large: max(large)}
sinks:
  $Presults: {database: "${WAREHOUSE}", pipeline: $Phourly, table: $Phourly}
  $Praw: {database: "${WAREHOUSE}", archive: $P.in, table: $Praw}
`

// shop changes orders from several connections, in transactions of which some are slow, until ctx ends.
func shop(ctx context.Context, db *testutil.Database, now, day string, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	for id := 10_000 * (seed + 1); ctx.Err() == nil; id++ {
		other, price, at := random.IntN(600), fmt.Sprintf("%d.%02d", random.IntN(500), random.IntN(100)), fmt.Sprintf("'%s %02d:%02d:00'", day, random.IntN(4), random.IntN(60))
		statement := []string{
			fmt.Sprintf("insert into orders values (%d, 'r%d', %s, 'paid', %s, %s)", id, random.IntN(4), price, at, now),
			fmt.Sprintf("update orders set price = %s, updated_at = %s where id = %d", price, now, other),
			fmt.Sprintf("update orders set region = 'it''s \"%d\"', created_at = %s, updated_at = %s where id = %d", random.IntN(2), at, now, other),
			fmt.Sprintf("update orders set status = '%s', updated_at = %s where id = %d", []string{"void", "paid"}[random.IntN(2)], now, other),
			fmt.Sprintf("delete from orders where id = %d", other),
		}[random.IntN(9)/2]
		if tx, err := db.Begin(); err == nil { // the server may be down
			_, _ = tx.Exec(statement)
			if seed == 0 {
				time.Sleep(time.Duration(random.IntN(2500)) * time.Millisecond)
			}
			_ = tx.Commit()
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func TestResultsEqualTheDatabasesOwnGroupBy(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"postgres", "mariadb"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			db, flags := startDatabase(t, kind), []string(nil)
			warehouse, stamp, now, hour := db, "timestamptz", "now()", "to_char(created_at, 'HH24')"
			if kind == "mariadb" { // whose cursor has whole seconds, so that many rows share one
				warehouse, stamp, hour, flags = startDatabase(t, "postgres"), "datetime", "date_format(created_at, '%H')", []string{"--kafka", kafka(t)}
			}
			day, load := time.Now().UTC().AddDate(0, 0, -1).Format(time.DateOnly), "insert into orders values (-1, 'r0', 1, 'void', '2020-01-01', '2099-01-01')"
			for id := range 600 {
				load += fmt.Sprintf(", (%d, 'r%d', %[1]d.25, 'paid', '%[3]s 0%d:%02d:00', '2020-01-01')", id, id%3, day, 3-id%4, id%60)
			}
			for _, statement := range []string{
				"create table orders (id int primary key, region varchar(20), price decimal(10, 2), status varchar(9), created_at " + stamp + ", updated_at " + stamp + ")",
				"create index recent on orders (updated_at)", load,
				"create table fleet (id int primary key, phone varchar(20), auth_code varchar(9), site varchar(9), password text)", "insert into fleet values (1, '0139', '007', 'north', 'fleet-secret')",
			} {
				_, err := db.Exec(statement)
				must(t, err)
			}
			n := newNode(t, shopConfig, flags...)
			n.Env = []string{"SHOP=" + db.URL, "WAREHOUSE=" + warehouse.URL}
			refusesWrongSettings(n, db)
			n.run()
			registry := runFleet(newNode(t, "devices: {jt808: {listen: '${JT808}'}, registry: {database: '"+db.URL+"', table: fleet}}"))
			registry.login("139", "007")

			must(t, contains(n.request("POST", "/v1/topics/$Phourly.windows", "{}"), "400", "is written by the pipeline"))
			if flags != nil { // a stray record must not stop the sink
				kcat(t, `{"retracted":true}`, "-t", n.name+"hourly.windows")
			}

			ctx, stop := context.WithCancel(t.Context())
			var shopping sync.WaitGroup
			for seed := range uint64(3) {
				shopping.Go(func() { shop(ctx, db, now, day, seed) })
			}
			for _, fault := range []func(){
				func() { n.Kill(); must(t, n.Run()) },
				func() { db.Crash(); registry.login("139", "007"); must(t, db.Run()) },
				func() { warehouse.Crash(); n.Kill(); must(t, errors.Join(n.Run(), warehouse.Run())) },
				stop,
			} {
				time.Sleep(1500 * time.Millisecond)
				fault()
			}
			shopping.Wait()
			waitUntil(t, func() error {
				want, err := rowsOf(db, "select concat_ws(' ', "+hour+", region, count(*), sum(price), max(price)) from orders where status <> 'void' group by "+hour+", region")
				sunk, failure := rowsOf(warehouse, n.expand("select concat_ws(' ', to_char(window_start, 'HH24'), region, n, round(revenue, 2), round(large, 2)) from $Phourly where not retracted"))
				archived, _ := rowsOf(warehouse, n.expand("select count(*) from $Praw where sender = 'table orders'"))
				if got := n.lastRows("$Phourly.windows"); !slices.Equal(got, want) || !slices.Equal(sunk, want) || fmt.Sprint(archived) != fmt.Sprint([]int{len(n.topic("$P.in"))}) {
					return fmt.Errorf("the database has\n%q\nthe topic\n%q\nthe sink\n%q\nand the archive %v: %w", want, got, sunk, archived, errors.Join(err, failure))
				}
				return nil
			})
			must(t, contains(fmt.Sprint(n.summary().SetAside), "future:0 late:0 malformed:0"))
			for _, command := range []string{"verify $P", "verify $Phourly", "explain $P --key r0 --window " + day + "T03:00:00Z"} {
				output, err := n.cli(command)
				if command == "verify $Phourly" && flags != nil {
					must(t, contains(output, "is not a result", "1 differences"))
				} else if err != nil || (command[0] == 'e' && contains(output, `"region":"r0"`, ` from "table orders"`) != nil) {
					t.Errorf("%s: %v: %s", command, err, output)
				}
			}

			d := registry.login("139", "007")
			_, err := db.Exec("delete from fleet")
			must(t, err)
			awaitClosed(t, d)
			must(t, count(n.Output()+registry.Output(), "shop-secret", 0))
			kept, _ := exec.Command("grep", "-rahoE", `"north"|"007"|fleet-secret`, "--exclude=config.yaml", registry.Dir).Output()
			must(t, errors.Join(contains(string(kept), "north"), count(string(kept), "007", 0), count(string(kept), "fleet-secret", 0)))
		})
	}
}

func refusesWrongSettings(n *node, db *testutil.Database) {
	for _, c := range [][3]string{
		{"${SHOP}", strings.Replace(db.URL, "secret", "secret2", 1), "shop"}, {"table: orders", "table: 'ord; drop table orders'", "ord; drop table orders"},
		{"updated_at", "update_at", `did you mean "updated_at"?`}, {"sum(price)", "sum(prize)", `did you mean "price"?`},
	} {
		n.configure(strings.Replace(shopConfig, c[0], c[1], 1))
		output, _ := n.cli("run --config config.yaml --data refused --listen " + n.Address)
		must(n.t, errors.Join(contains(output, "source orders: the settings do not fit", c[2]), count(output, "secret", 0)))
	}
	n.configure(shopConfig)
}

func TestDebeziumAndProtobufFromKafkaWithLineage(t *testing.T) {
	t.Parallel()
	field := func(name string, number int32) *descriptorpb.FieldDescriptorProto {
		return &descriptorpb.FieldDescriptorProto{Name: &name, Number: &number, Type: descriptorpb.FieldDescriptorProto_TYPE_INT64.Enum()}
	}
	set, _ := proto.Marshal(&descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{{
		Name: new("o.proto"), Package: new("shop"), Syntax: new("proto3"),
		MessageType: []*descriptorpb.DescriptorProto{{Name: new("Order"), Field: []*descriptorpb.FieldDescriptorProto{field("ts", 1), field("unit_price", 2)}}},
	}}})
	n := newNode(t, `
topics:
  $P.in: {format: debezium}
  $P.proto: {descriptor: shop.pb, message: shop.Order}
pipelines:
  $P: {from: $P.in, time: ts, window: {size: 1h, every: 1m}, aggregate: {n: count(), total: sum(price)}}
  $Pproto: {from: $P.proto, time: ts, window: {size: 1h, every: 1m}, aggregate: {total: sum(unit_price)}}
`, "--kafka", kafka(t))
	must(t, os.WriteFile(n.Dir+"/shop.pb", set, 0o600))
	n.Env = []string{testSecret}
	n.run()
	token := n.token("--publish * --subscribe * --admin --sub till-4")
	n.Token = func(context.Context) (string, error) { return token, nil }
	row := func(price int) string { return event(time.Now(), fmt.Sprint(`"price":`, price)) }
	kcat(t, `{"id":1}|{"op":"c","after":`+row(5)+"}\n"+`{"id":2}|{"op":"c","after":`+row(7)+"}\n"+`{"id":1}|{"op":"u","after":`+row(6)+"}\n"+
		`{"id":2}|{"op":"d","before":{},"after":null}`+"\n"+`{"id":2}|`+"\n", "-t", n.name+".in", "-K", "|", "-Z")
	order := append(protowire.AppendVarint([]byte{8}, uint64(time.Now().UnixMilli())), 16, 21)
	kcat(t, "\x00\x00\x00\x00\x07\x00"+string(order), "-t", n.name+".proto", "-D", "|||")
	must(t, contains(n.request("POST", "/v1/topics/$P.proto", string(order), "Content-Type", "application/x-protobuf", "Authorization", "Bearer "+token), "200"))
	waitUntil(t, func() error {
		return errors.Join(contains(n.peek("GET", "/v1/views/$P", "", token), `{"n":1,"total":6}`), contains(n.peek("GET", "/v1/views/$Pproto", "", token), `{"total":42}`))
	})
	output, err := n.cli("explain $Pproto")
	must(t, errors.Join(err, contains(output, "Records: 2", `from "till-4"`, `"unit_price":"21"`)))
	output, err = n.cli("explain $P")
	must(t, errors.Join(err, contains(output, "Records: 1", `"price":6`)))
}

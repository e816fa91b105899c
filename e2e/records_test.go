package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/anypb"
)

const recordPipelines = `
topics:
  $P.sku: {format: debezium}
  $P.keys: {format: debezium}
pipelines:
  $P: {from: $P.in, time: ts, dedupe: id, window: {size: 1m, idle: 300ms}, aggregate: {n: count()}}
  $Pframed: {from: $P.framed, time: ts, window: {size: 1h, every: 1m}, aggregate: {n: count()}}
  $Ptombstones: {from: $P.tombstones, time: ts, upsert: id, window: {size: 1h, every: 1m}, aggregate: {total: sum(x)}}
  $Psku: {from: $P.sku, time: ts, upsert: sku, window: {size: 1h, every: 1m}, aggregate: {total: sum(x)}}
  $Pkeys: {from: $P.keys, time: ts, window: {size: 1h, every: 1m}, aggregate: {total: sum(x)}}
`

// Each case ends with a record that makes the total differ from every earlier and every wrong one.
func TestRecordsAsOtherKafkaProducersWriteThem(t *testing.T) {
	t.Parallel()
	n := runNode(t, recordPipelines, "--kafka", kafka(t))
	produce := func(t *testing.T, topic string, records ...string) {
		kcat(t, strings.Join(records, "\n")+"\n", "-t", n.expand(topic), "-K", "|", "-Z", "-p", "0")
	}
	awaitView := func(t *testing.T, name, row string) {
		waitUntil(t, func() error { return contains(n.get("/v1/views/"+name), row) })
	}
	row := func(fields string) string { return event(time.Now(), fields) }
	t.Run("an array of events", func(t *testing.T) {
		old := time.Now().Add(-time.Hour)
		produce(t, "$P.in", fmt.Sprintf(`|[%s,%s,%[1]s,7]`, event(old, `"id":1`), event(old, `"id":2`)))
		waitUntil(t, func() error { return contains(n.get("/v1/topics/$P.windows"), `"n":2}`) })
		must(t, contains(n.get("/v1/topics/$P.rejects"), `"offset":0,"element":3`, `"offset":0,"element":4`))
		n.succeeds("verify $P", "1 rows compared")
	})
	t.Run("JSON behind a registry header", func(t *testing.T) {
		produce(t, "$P.framed", "|\x00\x00\x00\x00\x01"+row(`"x":1`))
		awaitView(t, "$Pframed", `{"n":1}`)
	})
	t.Run("a tombstone", func(t *testing.T) {
		produce(t, "$P.tombstones", "1|"+row(`"id":1,"x":1`), "1|", "2|"+row(`"id":2,"x":2`))
		awaitView(t, "$Ptombstones", `{"total":2}`)
	})
	t.Run("a deletion with only the primary key", func(t *testing.T) {
		produce(t, "$P.sku", `{"id":1}|{"op":"c","after":`+row(`"id":1,"sku":"a","x":1`)+`}`,
			`{"id":1}|{"op":"d","before":{"id":1,"sku":null},"after":null}`, `{"id":2}|{"op":"c","after":`+row(`"id":2,"sku":"b","x":2`)+`}`)
		awaitView(t, "$Psku", `{"total":2}`)
	})
	t.Run("a key whose schema changes", func(t *testing.T) {
		const key = `{"schema":{"type":"struct","fields":[{"field":"id","type":%q}]},"payload":{"id":1}}|`
		produce(t, "$P.keys", fmt.Sprintf(key, "int32")+`{"op":"c","after":`+row(`"id":1,"x":1`)+`}`,
			fmt.Sprintf(key, "int64")+`{"op":"u","after":`+row(`"id":1,"x":2`)+`}`)
		awaitView(t, "$Pkeys", `{"total":2}`)
	})
}

func TestProtobufMessageIndexesAndAny(t *testing.T) {
	t.Parallel()
	amount := &descriptorpb.FieldDescriptorProto{Name: new("x"), Number: new(int32(1)), Type: descriptorpb.FieldDescriptorProto_TYPE_INT32.Enum()}
	extra := &descriptorpb.FieldDescriptorProto{
		Name: new("extra"), Number: new(int32(2)), Type: descriptorpb.FieldDescriptorProto_TYPE_MESSAGE.Enum(), TypeName: new(".google.protobuf.Any"),
	}
	set, err := proto.Marshal(&descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{
		protodesc.ToFileDescriptorProto(anypb.File_google_protobuf_any_proto),
		{Name: new("o.proto"), Package: new("shop"), Syntax: new("proto3"), Dependency: []string{"google/protobuf/any.proto"},
			MessageType: []*descriptorpb.DescriptorProto{
				{Name: new("Refund"), Field: []*descriptorpb.FieldDescriptorProto{amount}},
				{Name: new("Order"), Field: []*descriptorpb.FieldDescriptorProto{amount, extra}},
			}},
	}})
	must(t, err)
	n := newNode(t, "topics: {$P.in: {descriptor: shop.pb, message: shop.Order}}")
	must(t, os.WriteFile(filepath.Join(n.Dir, "shop.pb"), set, 0o600))
	n.run()
	post := func(record string) string {
		return n.request(http.MethodPost, "/v1/topics/$P.in", record, "Content-Type", "application/x-protobuf")
	}
	withAny := func(typeName string) string {
		packed, err := proto.Marshal(&anypb.Any{TypeUrl: "type.googleapis.com/" + typeName, Value: []byte{8, 7}})
		must(t, err)
		return "\x08\x05\x12" + string(rune(len(packed))) + string(packed)
	}
	const header = "\x00\x00\x00\x00\x01"
	t.Run("another type", func(t *testing.T) {
		must(t, contains(post(header+"\x02\x02\x08\x05"), "200"))
		must(t, contains(post(header+"\x00\x08\x05"), "400", "message index is [0]"))
	})
	t.Run("Any", func(t *testing.T) {
		must(t, contains(post(withAny("shop.Refund")), "200"))
		must(t, contains(post(withAny("other.Unknown")), "200"))
		must(t, contains(strings.ReplaceAll(n.get("/v1/topics/$P.in"), " ", ""), `shop.Refund","x":7}`))
	})
}

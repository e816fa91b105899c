package debezium_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"troupe/codecs/debezium"
	"troupe/codecs/event"
)

func newNamedSchema(baseType, name string) string {
	return fmt.Sprintf(`"type":%q,"name":%q`, baseType, name)
}

func newTimeSchema(name string) string { return newNamedSchema("int64", "io.debezium.time."+name) }

func newDecimalSchema(scale int) string {
	return newNamedSchema("bytes", "org.apache.kafka.connect.data.Decimal") +
		fmt.Sprintf(`,"parameters":{"scale":"%d"}`, scale)
}

func newArraySchema(items string) string { return `"type":"array","items":{` + items + `}` }

// wrapRow returns a flattened row or a key whose only column is c.
func wrapRow(columnSchema, column string) string {
	return `{"schema":{"type":"struct","fields":[{"field":"c",` + columnSchema + `}]},"payload":{"c":` + column + `}}`
}

func newEnvelope(column string) string {
	return `{"before":{"c":` + column + `},"after":{"c":` + column + `},"op":"u","ts_ms":1798876805000}`
}

func wrapEnvelope(columnSchema, column string) string {
	row := `"type":"struct","fields":[{"field":"c",` + columnSchema + `}]`
	return `{"schema":{"type":"struct","fields":[{"field":"before",` + row + `},{"field":"after",` + row + `},` +
		`{"field":"op","type":"string"},{"field":"ts_ms","type":"int64"}]},"payload":` + newEnvelope(column) + `}`
}

const placeholder = `"` + debezium.Placeholder + `"`

var (
	variableScaleSchema = newNamedSchema("struct", "io.debezium.data.VariableScaleDecimal")
	bitsSchema          = newNamedSchema("bytes", "io.debezium.data.Bits")
)

type columnCase struct{ schema, encoded, expected string }

var typedCases = []columnCase{
	{`"type":"int32"`, `7`, `7`},
	{`"type":"string"`, `"paid  "`, `"paid  "`},
	{`"type":"string","parameters":{"__debezium.source.column.type":"BPCHAR"}`, `" paid  "`, `" paid"`},
	{`"type":"bytes"`, `"Af8="`, `"Af8="`},
	{`"type":"float"`, `19.989999771118164`, `19.99`},
	{`"type":"float"`, `"NaN"`, `"NaN"`},
	{`"type":"double"`, `19.989999771118164`, `19.989999771118164`},
	{newTimeSchema("Timestamp"), `null`, `null`},
	{newTimeSchema("Timestamp"), `1798920000123`, `"2027-01-02T20:00:00.123"`},
	{newTimeSchema("Timestamp"), `-1`, `"1969-12-31T23:59:59.999"`},
	{newTimeSchema("Timestamp"), `9223372036825200000`, `"infinity"`},
	{newTimeSchema("Timestamp"), `-9223372036832400000`, `"-infinity"`},
	{newTimeSchema("MicroTimestamp"), `1798920000000000`, `"2027-01-02T20:00:00"`},
	{newTimeSchema("MicroTimestamp"), `9223372036854775807`, `"infinity"`},
	{newTimeSchema("NanoTimestamp"), `1798920000000000001`, `"2027-01-02T20:00:00.000000001"`},
	{newTimeSchema("Date"), `20820`, `"2027-01-02"`},
	{newTimeSchema("Date"), `2146033979`, `"infinity"`},
	{newTimeSchema("Date"), `-2147472691`, `"-infinity"`},
	{newTimeSchema("Time"), `86400000`, `"24:00:00"`},
	{newTimeSchema("MicroTime"), `-3020398500000`, `"-838:59:58.5"`},
	{newTimeSchema("NanoTime"), `72000000000000`, `"20:00:00"`},
	{newTimeSchema("MicroDuration"), `2813400500000`, `2813400.5`},
	{newTimeSchema("NanoDuration"), `-60000000000`, `-60`},
	{newTimeSchema("Year"), `2027`, `2027`},
	{newTimeSchema("ZonedTimestamp"), `"2027-01-02T12:00:00.120000Z"`, `"2027-01-02T12:00:00.120000Z"`},
	{newTimeSchema("IsoTimestamp"), `"2027-01-02T20:00:00Z"`, `"2027-01-02T20:00:00"`},
	{newTimeSchema("IsoDate"), `"2027-01-02Z"`, `"2027-01-02"`},
	{newTimeSchema("StructuredDate"), `{"year":2027,"month":1,"day":2,"specialValue":null}`, `"2027-01-02"`},
	{newTimeSchema("StructuredDate"), `{"year":null,"specialValue":"NEGATIVE_INFINITY"}`, `"-infinity"`},
	{newTimeSchema("StructuredZonedTime"), `{"hour":20,"nanos":500000000,"offsetSeconds":0}`, `"20:00:00.5Z"`},
	{
		newTimeSchema("StructuredZonedTimestamp"),
		`{"year":2027,"month":1,"day":2,"hour":20,"minute":1,"second":2,"offsetSeconds":28800}`,
		`"2027-01-02T20:01:02+08:00"`,
	},
	{newTimeSchema("StructuredDuration"), `{"months":1,"days":2,"hours":3,"nanos":500000000}`, `2813400.5`},
	{newNamedSchema("int64", "org.apache.kafka.connect.data.Timestamp"), `1798920000000`, `"2027-01-02T20:00:00"`},
	{newNamedSchema("int32", "org.apache.kafka.connect.data.Date"), `-1`, `"1969-12-31"`},
	{newNamedSchema("int32", "org.apache.kafka.connect.data.Time"), `1500`, `"00:00:01.5"`},
	{newDecimalSchema(2), `"B88="`, `19.99`},
	{newDecimalSchema(2), `"/w=="`, `-0.01`},
	{newDecimalSchema(2), `19.99`, `19.99`},
	{newDecimalSchema(0), `"AP//////////"`, `18446744073709551615`},
	{newDecimalSchema(1), `"/wAAAAAAAAAA"`, `-1844674407370955161.6`},
	{newDecimalSchema(-2), `"BQ=="`, `5e2`},
	{variableScaleSchema, `{"scale":4,"value":"/0Oesg=="}`, `-1234.5678`},
	{bitsSchema, `"AQI="`, `513`},
	{bitsSchema, `""`, `0`},
	{newArraySchema(newDecimalSchema(2)), `[ "AJY=" , null ]`, `[1.50,null]`},
	{newArraySchema(newTimeSchema("Date")), `[ ]`, `[]`},
	{newArraySchema(`"type":"string"`), `["a,\"]",""]`, `["a,\"]",""]`},
	{`"type":"map","values":{` + newTimeSchema("Date") + `}`, `{"a":20820}`, `{"a":"2027-01-02"}`},
}

var placeholderCases = []columnCase{
	{`"type":"string"`, placeholder, placeholder},
	{`"type":"string"`, `"{\"` + debezium.Placeholder + `\":\"` + debezium.Placeholder + `\"}"`, placeholder},
	{`"type":"map","values":{"type":"string"}`, `{` + placeholder + `:` + placeholder + `}`, placeholder},
	{`"type":"bytes"`, mustMarshal([]byte(debezium.Placeholder)), placeholder},
	{newArraySchema(`"type":"bytes"`), mustMarshal([][]byte{[]byte(debezium.Placeholder)}), placeholder},
	{newArraySchema(`"type":"string"`), `[` + placeholder + `]`, placeholder},
	{newArraySchema(`"type":"string"`), `["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]`, placeholder},
	{newArraySchema(newTimeSchema("Date")), mustMarshal([]rune(debezium.Placeholder)), placeholder},
}

func mustMarshal(v any) string {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(text)
}

func assertDecodes(t *testing.T, decoder *debezium.Decoder, record, expected string, expectedSchema bool) {
	t.Helper()
	for range 2 { // the second time, the schema is cached
		envelope, hasSchema, err := decoder.Decode([]byte(record))
		if err != nil || string(envelope) != expected || hasSchema != expectedSchema {
			t.Errorf("Decode(%s)\n= %s, %v, %v\nexpected %s, %v", record, envelope, hasSchema, err, expected, expectedSchema)
		}
	}
}

func TestColumnsAreDecodedBySchema(t *testing.T) {
	var decoder debezium.Decoder
	for _, c := range append(typedCases, placeholderCases...) {
		assertDecodes(t, &decoder, wrapEnvelope(c.schema, c.encoded), newEnvelope(c.expected), true)
		assertDecodes(t, &decoder, wrapRow(c.schema, c.encoded), `{"c":`+c.expected+`}`, true)
	}
}

func TestPlaceholdersAreDecodedWithoutSchema(t *testing.T) {
	var decoder debezium.Decoder
	for _, c := range placeholderCases {
		assertDecodes(t, &decoder, newEnvelope(c.encoded), newEnvelope(c.expected), false)
		assertDecodes(t, &decoder, `{"c":`+c.encoded+`}`, `{"c":`+c.expected+`}`, false)
	}
}

func TestWrapperDetection(t *testing.T) {
	var decoder debezium.Decoder
	schema := `{"type":"struct","fields":[{"field":"é",` + newTimeSchema("Date") + `}]}`
	assertDecodes(t, &decoder, ` { "schema" : `+schema+` , "payload" : { "\u00e9" : 0 } } `,
		`{"\u00e9":"1970-01-01"}`, true)
	assertDecodes(t, &decoder, `{"payload":{"é":0},"schema":`+schema+`}`, `{"é":"1970-01-01"}`, true)
	assertDecodes(t, &decoder, `{"schema":`+schema+`,"payload":null}`, ``, true)
	assertDecodes(t, &decoder, `{"schema":null,"payload":{"é":0}}`, `{"é":0}`, false)
	for _, record := range []string{
		``,
		`not JSON {\"`,
		`{"after": {"id": 1}, "op": "c"}`,
		`{"schema":"public","payload":{"id":1}}`,
		`{"schema":` + schema + `,"payload":{"é":0},"id":{}}`,
		`{"schema":` + schema + `,"payload":{"é":0}`,
	} {
		assertDecodes(t, &decoder, record, record, false)
	}
}

var mongoEnvelope = `{"before":null,"after":` + mustMarshal(`{"_id": {"$oid": "a1"},"n": {"$numberLong": "5"},`+
	`"items": [{"price": {"$numberDecimal": "19.99"}}, {"$numberDouble": "NaN"}],"legacy": {"$date": 1798876805000},`+
	`"canonical": {"$date": {"$numberLong": "-1"}},"relaxed": {"$date": "2027-01-02T08:00:05Z"},`+
	`"ref": {"$ref": "users", "$id": {"$oid": "b2"}}}`) + `,"op":"c"}`

func TestMongoDocumentsAreDecoded(t *testing.T) {
	const expected = `{"before":null,"after":{"_id":"a1","n":5,"items":[{"price":19.99},"NaN"],` +
		`"legacy":"2027-01-02T08:00:05Z","canonical":"1969-12-31T23:59:59.999Z","relaxed":"2027-01-02T08:00:05Z",` +
		`"ref":{"$ref":"users","$id":"b2"}},"op":"c"}`
	schema := `{"type":"struct","fields":[{"field":"after",` + newNamedSchema("string", "io.debezium.data.Json") + `}]}`
	var decoder debezium.Decoder
	assertDecodes(t, &decoder, mongoEnvelope, expected, false)
	assertDecodes(t, &decoder, `{"schema":`+schema+`,"payload":`+mongoEnvelope+`}`, expected, true)
}

func TestEqualKeysHaveEqualBytes(t *testing.T) {
	var decoder debezium.Decoder
	for expected, keys := range map[string][]string{
		`{"c":5}`: {
			`{ "c": 5 }`,
			wrapRow(`"type":"int32"`, `5`),
			wrapRow(`"type":"int64"`, `5`),
			wrapRow(newDecimalSchema(2), `"AfQ="`),
		},
		`{"c":"é"}`: {`{"c":"é"}`, wrapRow(`"type":"string"`, `"\u00e9"`)},
		`{"c":"1970-01-01T00:00:01"}`: {
			wrapRow(newTimeSchema("Timestamp"), `1000`),
			wrapRow(newTimeSchema("MicroTimestamp"), `1000000`),
		},
		`5`:       {`5`, `{"schema":{"type":"int32"},"payload":5}`},
		`order-1`: {`order-1`},
		``:        {``, `{"schema":null,"payload":null}`},
	} {
		for _, key := range keys {
			decoded, err := decoder.DecodeKey([]byte(key))
			if err != nil || string(decoded) != expected {
				t.Errorf("DecodeKey(%s) = %s, %v; expected %s", key, decoded, err, expected)
			}
		}
	}
}

func TestErrorsNameTheField(t *testing.T) {
	var decoder debezium.Decoder
	for record, expected := range map[string]string{
		wrapEnvelope(newDecimalSchema(2), `"19.99"`):                                        `field "before": field "c": the schema requires a base64 string`,
		wrapRow(newTimeSchema("Date"), `"today"`):                                           `field "c": the schema requires an integer, but the value is "today"`,
		wrapRow(variableScaleSchema, `{"value":"AA"}`):                                      `field "c": the schema requires an object with a scale`,
		`{"after":"{\"a\": "}`:                                                              `field "after": the document is not valid JSON`,
		wrapRow(newNamedSchema("bytes", "org.apache.kafka.connect.data.Decimal"), `"AA=="`): `field "c": the decimal's scale`,
	} {
		_, _, err := decoder.Decode([]byte(record))
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Decode(%s) returned %v; expected %s", record, err, expected)
		}
	}
}

// FuzzDecode checks that a valid record decodes to valid JSON, and that the cache does not change the result.
func FuzzDecode(f *testing.F) {
	for _, c := range append(typedCases, placeholderCases...) {
		f.Add([]byte(wrapRow(c.schema, c.encoded)))
	}
	f.Add([]byte(mongoEnvelope))
	f.Add([]byte(wrapEnvelope(newDecimalSchema(2), `"B88="`)))
	var warmDecoder debezium.Decoder
	f.Fuzz(func(t *testing.T, record []byte) {
		var coldDecoder debezium.Decoder
		envelope, hasSchema, err := coldDecoder.Decode(record)
		key, keyErr := coldDecoder.DecodeKey(record)
		if !json.Valid(record) || event.NewScanner(&event.Fields{}).Scan(record) != nil {
			_, _, _ = warmDecoder.Decode(record) // must not panic
			return
		}
		if keyErr == nil && len(key) > 0 && !json.Valid(key) {
			t.Errorf("the key %s is not valid JSON", key)
		}
		if err == nil && len(envelope) > 0 && !json.Valid(envelope) {
			t.Errorf("the envelope %s is not valid JSON", envelope)
		}
		if err == nil {
			assertDecodes(t, &warmDecoder, string(record), string(envelope), hasSchema)
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	var columns, row []string
	for i, c := range []columnCase{
		{schema: `"type":"int64"`, encoded: `123456`},
		{schema: `"type":"string"`, encoded: `"east"`},
		{schema: `"type":"string"`, encoded: `"a note of some length"`},
		{schema: newDecimalSchema(2), encoded: `"B88="`},
		{schema: newTimeSchema("MicroTimestamp"), encoded: `1798920000123456`},
		{schema: newTimeSchema("Date"), encoded: `20820`},
	} {
		columns = append(columns, fmt.Sprintf(`{%s,"optional":true,"field":"column%d"}`, c.schema, i))
		row = append(row, fmt.Sprintf(`"column%d":%s`, i, c.encoded))
	}
	rowSchema := `"type":"struct","fields":[` + strings.Join(columns, ",") + `]`
	payload := `{"before":null,"after":{` + strings.Join(row, ",") + `},"source":{"connector":"postgresql",` +
		`"name":"shop","ts_ms":1798876805000,"schema":"public","table":"orders","lsn":24023128},"op":"c"}`
	wrapped := `{"schema":{"type":"struct","fields":[{"field":"before",` + rowSchema + `},{"field":"after",` +
		rowSchema + `}]},"payload":` + payload + `}`
	for name, record := range map[string][]byte{"schema": []byte(wrapped), "schemaless": []byte(payload)} {
		b.Run(name, func(b *testing.B) {
			var decoder debezium.Decoder
			b.ReportAllocs()
			b.SetBytes(int64(len(record)))
			for b.Loop() {
				_, _, err := decoder.Decode(record)
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

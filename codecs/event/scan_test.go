package event

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"troupe/codecs/value"
)

func scanner(paths ...string) *Scanner {
	var fields Fields
	for _, path := range paths {
		fields.Slot(strings.Split(path, "."))
	}
	return NewScanner(&fields)
}

func TestScanPicksFields(t *testing.T) {
	s := scanner("order_id", "after.region", "items.1.qty")
	for _, c := range [][2]string{
		{`{"order_id":1.50,"after":{"x":[1,{}],"region":"east"},"items":[{"qty":1},{"qty":2}]}`, `1.5 "east" 2`},
		{`{}`, `null null null`},
		{` { "order\u005fid" : "a\"\u00e9" , "after" : 5 } `, `"a\"é" null null`},
		{`{"Order ID":true,"AFTER":{"Region":"w"}}`, `true "w" null`},
		{`{"order_id":1,"ORDER_ID":2}`, `1 null null`},
		{`{"ORDER_ID":2,"order_id":1}`, `1 null null`},
		{`{"order_id":NaN,"x":[Infinity,-Infinity],"after":"{\"region\": \"in text\"}"}`, `null "in text" null`},
		{`{"after":"{\"region\": \"cut off\"","items":"[0,{\"qty\":3}]"}`, `null null 3`},
		{`{"items":{"1.qty":4}}`, `null null 4`},
		{`{"after.region":"flat","region":"no"}`, `null "flat" null`},
	} {
		if err := s.Scan([]byte(c[0])); err != nil {
			t.Fatalf("%s: %v", c[0], err)
		}
		var got []string
		for _, v := range s.Values {
			got = append(got, string(v.AppendJSON(nil)))
		}
		if strings.Join(got, " ") != c[1] {
			t.Errorf("%s gives %v, want %s", c[0], got, c[1])
		}
	}
}

func TestScanNamesTheFault(t *testing.T) {
	for input, want := range map[string]string{
		``: "empty", `{`: "ends where a name", `[1]`: "must be a JSON object", `{"a":01}`: "a value is expected", `{"a":1}x`: "more follows",
		`{"a":Nan}`: "a value is expected", `{"a":1,}`: "a name in double quotes", "{\"a\":\"\n\"}": "closing",
		strings.Repeat(`{"a":`, 1e5): "limit of 64 levels",
	} {
		if err := scanner().Scan([]byte(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", input, err, want)
		}
	}
}

func FuzzScanAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{`{"1":"x"}`, `{"1":-1.5e+3,"b":[true,false,null,{}]}`, `{"1":"a long text \ud83d\ude00 é \\"}`, `{"1":1.}`, `{"1":NaN,"b":[-Infinity]}`, `{"1":"\x"}`} {
		f.Add([]byte(seed))
	}
	s := scanner("1")
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = s.Scan([]byte(`{"1":0,"b":0,"a name that is longer than most":0}`)) // so that it has names to expect
		err := s.Scan(data)
		if err != nil && strings.Contains(err.Error(), "nesting") {
			return
		}
		if err == nil {
			data = s.ReplaceNonFinite(data)
		}
		if valid := json.Valid(data) && bytes.TrimSpace(data)[0] == '{'; valid != (err == nil) {
			t.Fatalf("valid is %v, but Scan says %v", valid, err)
		}
		var object map[string]any
		if json.Unmarshal(data, &object) == nil && err == nil && utf8.Valid(data) {
			if text, ok := object["1"].(string); ok != (s.Values[0].Kind() == value.Text) || (ok && text != s.Values[0].Text()) {
				t.Fatalf("got %s, want %q", s.Values[0].Describe(), object["1"])
			}
		}
	})
}

func FuzzElementsAgreeWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{`[]`, ` [ {"a":[1,2]} , "]" ] `, `[1,]`, `[1] 2`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if !IsArray(data) {
			return
		}
		elements, err := Elements(data)
		var expected []json.RawMessage
		if json.Unmarshal(data, &expected) != nil || (err != nil && strings.Contains(err.Error(), "nesting")) {
			return
		}
		if err != nil || !slices.EqualFunc(elements, expected, func(a []byte, b json.RawMessage) bool { return bytes.Equal(a, b) }) {
			t.Fatalf("got %q, %v; expected %q", elements, err, expected)
		}
	})
}

package event

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

func TestEveryFormGivesTheSameEvents(t *testing.T) {
	const want = `{"k":"a b","price":1234.5,"ok":true}` + "\n" + `{"k":"007","price":2}`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("k\tprice\tok\r\na b\t1234.5\ttrue\r\n007\t2\t\r\n")
	for name, input := range map[string]string{
		"lines":             want,
		"windows lines":     "\ufeff\r\n" + strings.ReplaceAll(want, "\n", "\r\n\r\n") + "\r\n",
		"array":             "[" + strings.ReplaceAll(want, "\n", " , ") + "]",
		"array of lines":    "[\n" + strings.ReplaceAll(want, "\n", ",\n") + "\n]\n",
		"joined":            strings.ReplaceAll(want, "\n", ""),
		"indented":          "{\n  \"k\": \"a b\",\n  \"price\": 1234.5,\n  \"ok\": true\n}\n{\n  \"k\": \"007\", \"price\": 2\n}\n",
		"csv":               "k,price,ok\na b,1234.5,true\n007,2,\n",
		"grouped thousands": "k, price, ok\na b, \"1,234.50\", TRUE\n007, 2,\n",
		"semicolons":        "sep=;\nk;price;ok\na b;1.234,5;True\n;;\n007;2;\n",
		"title":             "Orders, January\nExported 2027-01-02,,\n\nk,price,ok,\na b,1234.5,true,\n\nk,price,ok,\n007,2,,\n",
		"padded title":      "Report,Sales,\nGenerated,2027-01-02,\nk,price,ok\na b,1234.5,true\n007,2,\n",
		"carriage returns":  "k,price,ok\ra b,1234.5,true\r007,2,\r",
		"index column":      ",k,price,ok\n0,a b,1234.5,true\n1,007,2,\n",
		"utf-16":            utf16,
	} {
		whole, err := Split([]byte(input))
		trickled, trickleErr := NewReader(iotest.OneByteReader(strings.NewReader(input))).all(nil)
		for _, events := range [][][]byte{whole, trickled} {
			if got := string(bytes.Join(events, []byte("\n"))); err != nil || trickleErr != nil || got != want {
				t.Errorf("%s: got %s (%v, %v)", name, got, err, trickleErr)
			}
		}
	}
}

func TestCellsThatLookLikeSomethingElse(t *testing.T) {
	for input, want := range map[string]string{
		"ip,kg\n192.168.100.200,1.250\n":          `{"ip":"192.168.100.200","kg":1.25}`,
		"ip;n;x\n192.168.100.200;1.234.567;0,5\n": `{"ip":"192.168.100.200","n":1234567,"x":0.5}`,
		"user,tags\nann,a|b|c\nbo,d|e|f\n":        `{"user":"ann","tags":"a|b|c"}`,
		"T1,Z2\n1,2\n":                            `{"T1":1,"Z2":2}`,
		"Orders, May\nk;x\na;1,5\nb;2,5\n":        `{"k":"a","x":1.5}`,
	} {
		if events, err := Split([]byte(input)); err != nil || string(events[0]) != want {
			t.Errorf("%q: got %s, %v", input, events, err)
		}
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	for input, want := range map[string]string{
		"{\"a\":1}\n\n{\"a\":\n{\"a\":2}":              "line 3: the JSON ends",
		"{\n{\"a\":2}\n":                               "line 1: the JSON ends",
		"[{\"a\":1},\n 5]":                             "line 2: an event must be a JSON object",
		"[{\"a\":1}\n{\"a\":1}]":                       "line 2: ',' or ']'",
		"[{\"a\":1},]":                                 "line 1: an event must be",
		"[{\"a\":1}":                                   "before the array's ']'",
		"{\n\"a\":1,\n\"b\":x\n}":                      "line 3: a value is expected",
		"this is not JSON":                             "neither JSON nor CSV",
		"not json\nnor is this\n":                      "neither JSON nor CSV",
		strings.Repeat("{}", MaxEvents+1):              "at most 1000000 events",
		"1,2\n3,4\n":                                   "neither JSON nor CSV",
		"a,b\n1,2\n1,2,3\n":                            "line 3: the row has 3 cells",
		"a,b\n1,2,3\n1,2\n":                            "line 2: the row has 3 cells",
		"an id,b\nx,2,5\ny,3,5\n":                      "line 2: the row has 3 cells",
		"a,b\n1,2\n1\n":                                "line 3: the row has 1 cells",
		"a,a\n1,2\n":                                   `names "a" twice`,
		"a,b\n1,2\n1,\"x\n":                            "line 3: in the CSV",
		"a;b\nx;1,234\n":                               "could be 1234 or 1.234",
		"a,b\n1,caf\xe9\n":                             "line 2: the text is not UTF-8",
		"{\"a\":\"caf\xe9\"}":                          "line 1: the text is not UTF-8",
		`{"a":"` + strings.Repeat("x", MaxSize) + `"}`: "larger than the limit",
	} {
		if _, err := Split([]byte(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %q", input, err, want)
		}
	}
}

func TestLongArraysStream(t *testing.T) {
	input := "[" + strings.Repeat(`{"a":"`+strings.Repeat("x", 993)+`"},`, 9999) + "{}]"
	if events, err := NewReader(strings.NewReader(input)).all(nil); err != nil || len(events) != 10_000 {
		t.Fatalf("got %d events, %v", len(events), err)
	}
}

func FuzzSplitGivesValidLines(f *testing.F) {
	for _, seed := range []string{"{\"a\":1}\n{}", "[{},\n{\"a\":\n[1]}]", "t\n\na;b\n1,5;\"x\ny\"\n", "a,b\n-,.\n-.5,1e+5\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		events, _ := Split(data)
		for _, e := range events {
			if !json.Valid(e) || e[0] != '{' || bytes.ContainsRune(e, '\n') {
				t.Fatalf("%q is not an object on one line", e)
			}
		}
	})
}

func TestWhatComesLateInAFileIsNotMisread(t *testing.T) {
	filler := strings.Repeat("x,2\n", 20_000)
	for file, want := range map[string]string{
		"k,n\nx,\"1,799\"\n" + filler + "x,\"1,85\"\n": "1,85 has a decimal comma",
		"k,n\n" + filler + "x,\"1,85\"\nx,\"1,799\"\n": `{"k":"x","n":1.85} {"k":"x","n":1.799}]`,
		"\ufeffk,n\nx,1\n\ufeffk,n\ny,2\n":             `[{"k":"x","n":1} {"k":"y","n":2}]`,
	} {
		events, err := Split([]byte(file))
		if got := fmt.Sprintf("%s %v", events[max(len(events)-2, 0):], err); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

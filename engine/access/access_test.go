package access

import (
	"encoding/json"
	"strings"
	"testing"

	"troupe/engine/definition"
)

func TestWhatGrantsLetThrough(t *testing.T) {
	rows := []string{`{"t":"a","r":"east","n":1,"sum":2}`, `{"t":"a","r":"west","n":3,"sum":4}`, `{"t":"ab","r":"east","n":5,"sum":6}`, `{"t":7,"r":null,"n":7,"sum":8}`}
	short := strings.NewReplacer(`"`, "", "{", "", "}", ";")
	for _, c := range []struct{ grants, requested, want string }{
		{`{"name":"sales"}`, `null`, "everything"},
		{`{"name":"sa*","keys":["a"]},{"name":"*"}`, `null`, "everything"},
		{`{"name":"sales","keys":["a"]}`, `null`, "t:a,r:east,n:1,sum:2;t:a,r:west,n:3,sum:4;"},
		{`{"name":"sales","keys":[["a","west"],"7"],"fields":["n"]}`, `null`, "t:a,r:west,n:3;t:7,r:null,n:7;"},
		{`{"name":"sales","keys":["ab"]},{"name":"sales","keys":["ab",7],"fields":[]}`, `null`, "t:ab,r:east,n:5,sum:6;t:7,r:null;"},
		{`{"name":"sales","keys":["a"]}`, `[["a","east"],"ab"]`, "t:a,r:east,n:1,sum:2;"},
		{`{"name":"sales"}`, `[7.0]`, "t:7,r:null,n:7,sum:8;"},
		{`{"name":"sales","keys":[]}`, `null`, ""},
		{`{"name":"sales","keys":[{}]}`, `null`, "refused"},
		{`{"name":"sales","keys":[[]]}`, `null`, "refused"},
		{`{"name":"sale"},{"name":"["},{"name":""}`, `null`, "refused"},
	} {
		var id Identity
		var requested []json.RawMessage
		if json.Unmarshal([]byte("["+strings.ReplaceAll(c.grants, `{"name"`, `{"action":"subscribe","name"`)+"]"), &id.Grants) != nil || json.Unmarshal([]byte(c.requested), &requested) != nil {
			t.Fatal(c)
		}
		f, err := id.Filter(Subscribe, "sales", []string{"t", "r"}, requested)
		got := map[bool]string{true: "everything", false: "refused"}[err == nil]
		if f != nil {
			got = ""
			for _, row := range rows {
				if key, _ := KeyReader([]string{"t", "r"}, definition.Pipeline{})([]byte(row)); f.Shows(key) {
					got += short.Replace(string(f.Project(key, []byte(row))))
				}
			}
		}
		if got != c.want || id.Check(Publish, "sales") == nil {
			t.Errorf("%s, wanting %s: got %q (%v), want %q", c.grants, c.requested, got, err, c.want)
		}
	}
}

func TestLimitsThatCannotApplyGrantNothing(t *testing.T) {
	keys := []json.RawMessage{json.RawMessage(`"a"`)}
	id := Identity{Grants: []Grant{{Subscribe, "*", keys, nil}, {Publish, "*", nil, []string{"n"}}, {Admin, "*", keys, nil}, {Admin, "?", nil, nil}}}
	if (&Identity{Grants: []Grant{{Action: Subscribe, Name: "t*"}}}).Check(Subscribe, "topic:orders") == nil {
		t.Fatal("a pattern for pipelines grants a topic")
	}
	if _, err := id.Filter(Subscribe, "keyless", nil, nil); err == nil || id.Check(Publish, "t") == nil || id.Check(Admin, "*") == nil {
		t.Fatal("something is open")
	}
}

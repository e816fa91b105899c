package registry

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"troupe/internal/saved"
)

var bothProtocols = &Registry{protocols: []string{"jt808", "teltonika"}}

func listed(file []byte) (text string) {
	entries, err := bothProtocols.ReadList(file, "")
	if err != nil {
		return err.Error()
	}
	for _, e := range entries {
		text += fmt.Sprintf("%s %s %q %s %v; ", e.Device, e.Protocol, e.AuthCode, e.Attributes, e.Removed)
	}
	return text
}

const twoDevices = `13912345678 jt808 "1234" {"site":"São","tons":1221.5} false; 056307042441013 teltonika "" {"tons":3} false; `

var lists = [][2]string{
	{"device,protocol,auth_code,site,tons\n013912345678,jt808,1234,São,1221.5\n056307042441013,teltonika,,,3\n", twoDevices},
	{"Fleet, January;;;;\n;;;;\nDevice ID;Protocol;Authentication Code;site;tons\n13912345678;JT/T 808;1234;São;1.221,5\n56307042441013;Teltonika;;;3\n", twoDevices},
	{"ID\tPROTOCOL\tAUTHCODE\tsite\ttons\n\"13912345678\"\tJT808\t\"1234\"\tSão\t\"1,221.5\"\n 56307042441013 \tTELTONIKA\tNULL\t\t3\n", twoDevices},
	{`[{"device":13912345678,"protocol":"jt808","auth_code":1234,"site":"São","tons":1221.5},` + "\n" + `{"imei":"56307042441013","protocol":"teltonika","attributes":{"tons":3}}]`, twoDevices},
	{"device,protocol,auth_code\n1,jt808,00120\n2,jt808,true\n", `1 jt808 "00120" {} false; 2 jt808 "true" {} false; `},
	{"device,protocol,deleted_at\n1,jt808,0000-00-00 00:00:00\n2,jt808,0\n3,jt808,2027-01-02\n", `1 jt808 "" {} false; 2 jt808 "" {} false; 3 jt808 "" {} true; `},
	{"device,protocol,deleted\n1,jt808,No\n2,jt808,\n3,jt808,YES\n", `1 jt808 "" {} false; 2 jt808 "" {} false; 3 jt808 "" {} true; `},
	{"imei,phone,protocol\n356307042441013,+37060000000,teltonika\n", `356307042441013 teltonika "" {"phone":"+37060000000"} false; `},
	{"imei,phone,protocol\n356307042441013,13912345678,jt808\n", "could go by its imei or its phone"},
	{"device,protocol,deleted\n1,jt808,x\n", `deleted is "x", which is neither true nor false`},
	{"device;protocol\n3,56307E+14;teltonika\n", "a spreadsheet has rounded the id"},
	{"device,protocol\n1,jt808\nTotal,\n", `the protocol of "Total" is missing`},
	{"device,protocol\n1,jt808\n01,jt808\n", "device 1 is on line"},
	{"serial,protocol\n1,jt808\n", "the device's id is missing"},
	{"device,protocol,timezone\n1,jt808,CST+8\n", "unknown time zone"},
}

func TestListsAsPeopleSaveThem(t *testing.T) {
	for _, c := range lists {
		for way, file := range saved.Ways(c[0]) {
			if got := listed(file); !strings.Contains(got, c[1]) {
				t.Errorf("%q, %s: %s", c[0], way, got)
			}
		}
	}
	if got := listed([]byte("device,protocol,site\n1,jt808,S\xe3o\n")); !strings.Contains(got, "line 2: the text is not UTF-8") {
		t.Errorf("Latin-1: %s", got)
	}
}

func FuzzReadList(f *testing.F) {
	for _, c := range lists {
		f.Add([]byte(c[0]))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		entries, _ := bothProtocols.ReadList(file, "jt808")
		seen := map[string]bool{}
		for _, e := range entries {
			// Reports have the id and the attributes pasted in as they are.
			if seen[e.Device] || !anyID.MatchString(e.Device) || !json.Valid(e.Attributes) || e.Attributes[0] != '{' {
				t.Fatalf("%+v", e)
			}
			seen[e.Device] = true
		}
	})
}

func TestAPolledRowIsStoredWithoutItsSecrets(t *testing.T) {
	row := Redact([]byte(`{"token_id":7}`), []byte(`{"token_id":7,"Auth Code":"hunter1","password":"hunter2","attributes":"{\"api_key\":\"hunter3\",\"site\":1}"}`))
	e, err := ParseEntry(row, "token_id")
	if err != nil || strings.Contains(string(row), "hunter") || e.Device != "7" || string(e.Attributes) != `{"site":1}` || !bytes.Equal(e.codeHash, Hash([]byte("hunter1"))) {
		t.Errorf("%s: %+v, %v", row, e, err)
	}
}

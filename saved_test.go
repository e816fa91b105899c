package troupe_test

import (
	"fmt"
	"strings"
	"testing"

	"troupe"
	"troupe/internal/saved"
	"troupe/troupetest"
)

const (
	cleanConfig = `pipelines:
  sales:
    from: orders
    time: ts
    timezone: UTC
    where: region == "São"
    window:
      size: 1.5h
    aggregate:
      revenue: sum(price)
      refunds: count_if(refund)
`
	cleanEvents = "ts,region,price,refund\n2027-01-22 09:00:00,São,1219.5,true\n2027-01-22 09:30:00,São,0.25,false\n"
	cleanResult = `[{"window_start":"2027-01-22T09:00:00Z","window_end":"2027-01-22T10:30:00Z","revision":0,"revenue":1219.75,"refunds":1}] <nil>`
)

func replayed(configFile, events []byte) string {
	config, err := troupe.ParseConfig("sales.yaml", configFile)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(troupetest.Replay(config, "", string(events)))
}

func TestEventsAsPeopleSaveThem(t *testing.T) {
	for _, c := range [][2]string{
		{cleanEvents, cleanResult},
		{"Orders, January;;;\n;;;\nTS;Region;Price;Refund\n22.01.2027 09:00;São;1.219,5;TRUE\n22.01.2027 09:30;São;0,25;FALSE\n", cleanResult},
		{"ts\tregion\tprice\trefund\n22 Jan 2027 9:00 AM\tSão\t\"1,219.5\"\tyes\n1/22/2027 9:30\t São \t\"0.25\"\tno\n", cleanResult},
		{`{"TS":"2027/01/22 09:00","Region":"São","price":"1219.5","refund":"true"}` + "\n" + `{"ts":"1800610200","region":"São","price":0.25}` + "\n", cleanResult},
		{"ts;region;price\n2027-01-22;São;1,219\n", "1,219 could be 1219 or 1.219"},
		{"ts,region,price\n01/02/2027,São,1\n", "dates"},
		{"ts,region,price\n46409.375,São,1\n", "spreadsheet"},
		{"ts,region,price\n2027-01-22,São,5 EUR\n", `"5 EUR" is not a number`},
	} {
		for way, file := range saved.Ways(c[0]) {
			if got := replayed([]byte(cleanConfig), file); !strings.Contains(got, c[1]) {
				t.Errorf("%q, %s: %s", c[0], way, got)
			}
		}
	}
}

func TestAConfigurationAsPeopleSaveIt(t *testing.T) {
	for _, c := range [][3]string{
		{"", "", cleanResult},
		{"1.5h", "1,5h", cleanResult},
		{"1.5h", `"90 Minutes"`, cleanResult},
		{"UTC", "utc", cleanResult},
		{"sum(price)", "SUM(Price)", cleanResult},
		{"from: orders", "From: orders", `did you mean "from"?`},
		{"from: orders", "from:\u00a0orders", "has a no-break space"},
		{`"São"`, "“São”", "pipelines.sales.where"},
	} {
		for way, file := range saved.Ways(strings.Replace(cleanConfig, c[0], c[1], 1)) {
			if got := replayed(file, []byte(cleanEvents)); !strings.Contains(got, c[2]) {
				t.Errorf("%q, %s: %s", c[1], way, got)
			}
		}
	}
	if got := replayed([]byte(strings.Replace(cleanConfig, "ã", "\xe3", 1)), []byte(cleanEvents)); !strings.Contains(got, "line 6: the text is not UTF-8") {
		t.Errorf("Latin-1: %s", got)
	}
}

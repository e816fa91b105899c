package geofence

import (
	"strings"
	"testing"

	"troupe/internal/saved"
)

const sites = `{"type":"FeatureCollection","features":[
{"type":"Feature","id":"quarry","geometry":{"type":"Polygon","coordinates":[[[25.1,54.1],[25.3,54.1],[25.3,54.3],[25.1,54.1]]]}},
{"type":"Feature","properties":{"name":"São","radius_m":1250.5},"geometry":{"type":"Point","coordinates":[25.5,54.125]}}]}
`

func features(text []byte) string {
	fences, err := Parse(text)
	if err != nil {
		return err.Error()
	}
	var all []byte
	for _, f := range fences {
		all = append(all, f.Feature...)
	}
	return string(all)
}

func TestFencesAsPeopleSaveThem(t *testing.T) {
	const want = `{"geometry":{"coordinates":[[[25.1,54.1],[25.3,54.1],[25.3,54.3],[25.1,54.1]]],"type":"Polygon"},"id":"quarry","properties":{},"type":"Feature"}` +
		`{"geometry":{"coordinates":[25.5,54.125],"type":"Point"},"id":"São","properties":{"name":"São","radius_m":1250.5},"type":"Feature"}`
	for _, c := range [][3]string{
		{"", "", want},
		{"[25.5,54.125]", `["25.5", "54,125"]`, want},
		{"[25.5,54.125]", `[25.5,54.125,180]`, want},
		{`"name":"São","radius_m":1250.5`, `"Name":"São","Radius":"1250,5"`, want},
		{`"type":"Polygon"`, `"Type":"POLYGON"`, want},
		{",[25.1,54.1]]]", "]]", want},
		{"[25.5,54.125]", "[25,5, 54,125]", "fence 2: the position [25,5, 54,125] is not a longitude and a latitude, written with decimal points"},
		{"[25.5,54.125]", "[25.5]", "fence 2: the position [25.5] is not"},
		{"[25.5,54.125]", "null", "fence 2: the position null is not"},
		{"[25.3,54.3]", "[null,54.3]", "fence 1: the position [null,54.3] is not"},
		{"[25.5,54.125]", "[31.2,121.5]", "with the longitude first"},
		{"1250.5", `"1,250"`, "no thousands separator"},
		{"1250.5", `"1.2 km"`, "in metres"},
		{"125]}}", "125]}},", "is not JSON"},
	} {
		for way, file := range saved.Ways(strings.Replace(sites, c[0], c[1], 1)) {
			if got := features(file); !strings.Contains(got, c[2]) {
				t.Errorf("%s, %s: %s", c[1], way, got)
			}
		}
	}
	if got := features([]byte(strings.Replace(sites, "ã", "\xe3", 1))); !strings.Contains(got, "not UTF-8") {
		t.Errorf("Latin-1: %s", got)
	}
}

func FuzzParse(f *testing.F) {
	const circle = `{"properties":{"name":"a","radius":5},"geometry":{"type":"Point","coordinates":[1,2]}}`
	f.Add([]byte(sites))
	f.Add([]byte(`{"features":[` + circle + "," + strings.Replace(circle, `"a"`, `"a-3"`, 1) + "," + circle + "]}"))
	f.Add([]byte(`{"type":"MultiPolygon","coordinates":[[[[0,0],[9,0],[9,9]],[[5,1],[8,1],[8,4]]]]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		fences, _ := Parse(text)
		var set Set
		for _, fence := range fences {
			// A node stores the feature, and reads that at each start.
			if again, err := ParseOne(fence.Feature, fence.ID); err != nil || again.bound != fence.bound || again.radius != fence.radius {
				t.Fatalf("%s is not read back as it was: %v", fence.Feature, err)
			}
			set.Put(fence.ID, fence)
			set.Locate(fence.bound.Min[0], fence.bound.Min[1], 20)
		}
		if kept := len(set.All()); kept != len(fences) {
			t.Fatalf("%d fences have %d ids", len(fences), kept)
		}
	})
}

package docs_test

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"troupe"
	"troupe/docs"
	"troupe/gateway"
)

func same(t *testing.T, what string, documented, actual []string) {
	t.Helper()
	for _, name := range documented {
		if !slices.Contains(actual, name) {
			t.Errorf("%s: %s is documented, but does not exist", what, name)
		}
	}
	for _, name := range actual {
		if !slices.Contains(documented, name) {
			t.Errorf("%s: %s is not documented", what, name)
		}
	}
}

func TestOpenAPIHasEveryRoute(t *testing.T) {
	text, err := os.ReadFile("openapi.yaml")
	var api struct {
		Paths map[string]map[string]struct {
			Parameters []struct{ Name, In string }
		}
	}
	if err != nil {
		t.Fatal(err)
	} else if err := yaml.Unmarshal(text, &api); err != nil {
		t.Fatal(err)
	}
	var documented, actual []string
	for path, operations := range api.Paths {
		for method, operation := range operations {
			var names []string
			for _, p := range operation.Parameters {
				if p.In == "path" {
					names = append(names, "{"+p.Name+"}")
				}
			}
			same(t, method+" "+path, names, regexp.MustCompile(`\{\w+\}`).FindAllString(path, -1))
			documented = append(documented, strings.ToUpper(method)+" "+path)
		}
	}
	for _, route := range gateway.Routes() {
		actual = append(actual, strings.ReplaceAll(route, "...", ""))
	}
	same(t, "openapi.yaml", documented, actual)
}

type schema struct {
	Ref                  string             `json:"$ref"`
	Defs                 map[string]*schema `json:"$defs"`
	Description          string
	Properties           map[string]*schema
	AdditionalProperties json.RawMessage
	AnyOf                []*schema
	Enum                 []any
	Const                any
	Examples             []map[string]any
}

// stranger is like no known name, so the parser answers it with all of them.
const stranger = "zzzzzzzzzzzz"

var choices = regexp.MustCompile(`unknown (key|value) "` + stranger + `"; choose from (.*)`)

// place makes a configuration that has a value in one place.
type place func(value any) any

// allowed returns the keys or values that the parser offers for the stranger.
func (p place) allowed(kind string, value any) []string {
	text, _ := json.Marshal(p(value)) // which is YAML too
	if _, err := troupe.ParseConfig("test", text); err != nil {
		if found := choices.FindStringSubmatch(err.Error()); found != nil && found[1] == kind {
			return strings.Split(found[2], ", ")
		}
	}
	return nil
}

// inside is the place of a key, beside the settings without which the parser would not look at it.
func (p place) inside(key string, beside map[string]any) place {
	return func(value any) any {
		settings := map[string]any{}
		maps.Copy(settings, beside)
		settings[key] = value
		return p(settings)
	}
}

func TestSchemaHasTheParsersKeysAndChoices(t *testing.T) {
	var root schema
	if err := json.Unmarshal(docs.ConfigSchema, &root); err != nil {
		t.Fatal(err)
	}
	// A value's forms are its alternatives, with references followed.
	var forms func(s *schema) []*schema
	forms = func(s *schema) (all []*schema) {
		if s.Ref != "" {
			return forms(root.Defs[strings.TrimPrefix(s.Ref, "#/$defs/")])
		} else if s.AnyOf == nil {
			return []*schema{s}
		}
		for _, alternative := range s.AnyOf {
			all = append(all, forms(alternative)...)
		}
		return all
	}
	var check func(path string, s *schema, at place)
	check = func(path string, s *schema, at place) {
		var values, kinds []string
		closed := false
		for _, form := range forms(s) {
			for _, value := range form.Enum {
				if text, ok := value.(string); ok {
					values = append(values, text)
				}
			}
			if entry := (&schema{}); json.Unmarshal(form.AdditionalProperties, entry) == nil {
				check(path+".NAME", entry, at.inside("name", nil))
			}
			if form.Properties == nil {
				continue
			}
			beside := append(form.Examples, map[string]any{})[0]
			if kind := form.Properties["kind"]; kind != nil {
				beside["kind"], kinds = kind.Const, append(kinds, kind.Const.(string))
			}
			closed = string(form.AdditionalProperties) == "false"
			same(t, path, slices.Collect(maps.Keys(form.Properties)), at.inside(stranger, beside).allowed("key", 1))
			for key, property := range form.Properties {
				if property.Description == "" {
					t.Errorf("%s.%s has no description", path, key)
				} else if key != "kind" {
					check(path+"."+key, property, at.inside(key, beside))
				}
			}
		}
		if same(t, path, values, at.allowed("value", stranger)); kinds != nil {
			same(t, path+".kind", kinds, at.inside("kind", nil).allowed("value", stranger))
		} else if !closed {
			same(t, path, nil, at.inside(stranger, nil).allowed("key", 1))
		}
	}
	check("config", &root, func(value any) any { return value })
}

package docs_test

import (
	"os"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"troupe/gateway"
)

func TestOpenAPIHasEveryQueryParameter(t *testing.T) {
	text, err := os.ReadFile("openapi.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var api struct {
		Paths map[string]map[string]struct {
			Parameters []struct{ Name, In string }
		}
	}
	err = yaml.Unmarshal(text, &api)
	if err != nil {
		t.Fatal(err)
	}
	for _, pattern := range gateway.Routes() {
		method, path, _ := strings.Cut(strings.ReplaceAll(pattern, "...", ""), " ")
		var documented []string
		for _, parameter := range api.Paths[path][strings.ToLower(method)].Parameters {
			if parameter.In == "query" {
				documented = append(documented, parameter.Name)
			}
		}
		same(t, pattern, documented, gateway.QueryParameters(pattern))
	}
}

package troupe

import (
	"flag"
	"os"
	"strings"
	"testing"

	"troupe/engine/geofence"
)

var updateDefinitions = flag.Bool("add-definitions", false, "write testdata/definitions.golden; existing lines must not change")

// Stored state is found by the definition hash, so a release that changes a hash loses the state.
func TestDefinitionHashesAreStable(t *testing.T) {
	actor := Actor[int, struct{}]{
		Name: "carts", From: "clicks", Key: []string{"user"}, Time: "ts",
		OnEvent: func(*Turn[int], struct{}) error { return nil },
	}
	loaded, err := LoadConfig("testdata/definitions.yaml", actor)
	if err != nil {
		t.Fatal(err)
	}
	config := loaded.parsed
	var actual strings.Builder
	for _, plan := range config.Pipelines {
		actual.WriteString(plan.Name + " " + plan.Definition + "\n")
	}
	programs := config.ListProcessFunctions()
	for _, rule := range config.Alarms {
		program, err := rule.Compile(&geofence.Set{}, false)
		if err != nil {
			t.Fatal(err)
		}
		programs = append(programs, program)
	}
	for _, program := range programs {
		actual.WriteString(program.Plan.Name + " " + program.Plan.Definition + "\n")
	}
	const path = "testdata/definitions.golden"
	if *updateDefinitions {
		if err := os.WriteFile(path, []byte(actual.String()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	expected, err := os.ReadFile(path)
	if err != nil || actual.String() != string(expected) {
		t.Fatalf("got\n%s\nexpected\n%s\n%v", actual.String(), expected, err)
	}
}

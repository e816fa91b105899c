package stored

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestMetadataHasTheJSONNamesOfTheFirstRelease(t *testing.T) {
	var metadata CheckpointMetadata
	err := json.Unmarshal([]byte(`{"sequence":3,"sources":[{"mark":7,"clock":8}],"horizon":-9}`), &metadata)
	if err != nil || metadata.Sequence != 3 || metadata.Sources[0].NextOffset != 7 || metadata.Sources[0].Clock != 8 || metadata.CleanupTime != -9 {
		t.Fatal(&metadata, err)
	}
	encoded, err := json.Marshal(&metadata)
	if err != nil || !strings.Contains(string(encoded), `"mark":7`) || !strings.Contains(string(encoded), `"horizon":-9`) {
		t.Fatalf("%s, %v", encoded, err)
	}
}

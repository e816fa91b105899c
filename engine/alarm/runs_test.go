package alarm

import (
	"slices"
	"testing"
	"time"

	"troupe/engine/definition"
	"troupe/engine/eventtime"
)

func TestADayOfVerdictsIsStoredInAFewBytes(t *testing.T) {
	function, _ := Compile(Rule{Input: definition.Pipeline{Name: "a", From: "in"}, When: "n > 1", Revisable: eventtime.Day}, false)
	before := &keyState{}
	for i := range 1440 {
		before.Newest = epoch.Add(time.Duration(i+i/1000) * time.Minute).UnixNano()
		before.Times, before.Verdicts = append(before.Times, before.Newest), append(before.Verdicts, []byte{clears, raise}[i/700%2])
	}
	saved := before.Save()
	loaded, err := function.Load(saved)
	if after := loaded.(*keyState); err != nil || len(saved) > 100 || !slices.Equal(after.Times, before.Times) || !slices.Equal(after.Verdicts, before.Verdicts) {
		t.Fatalf("%d bytes, %d times, %v", len(saved), len(after.Times), err)
	}
}

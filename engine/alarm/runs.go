package alarm

import (
	"slices"

	"troupe/codecs/stored"
)

// A rule on results remembers a verdict for each window that can be revised, up to 1,440 by default, and saves them with
// each result. Windows are evenly spaced and mostly share their verdict, so a longer list than this is stored as runs.
const maxPlainVerdicts = 400

// encodeRuns returns the form of stored.Alarm.VerdictRuns.
func encodeRuns(times []int64, verdicts []byte) (runs []int64) {
	var previous int64
	for i, t := range times {
		delta, verdict := t-previous, int64(verdicts[i])
		if n := len(runs); n > 0 && runs[n-3] == delta && runs[n-2] == verdict {
			runs[n-1]++
		} else {
			runs = append(runs, delta, verdict, 1)
		}
		previous = t
	}
	return runs
}

// expandRuns turns a.VerdictRuns into a.Times and a.Verdicts.
func expandRuns(a *stored.Alarm) {
	var t int64
	for run := range slices.Chunk(a.VerdictRuns, 3) {
		for range run[2] {
			t += run[0]
			a.Times, a.Verdicts = append(a.Times, t), append(a.Verdicts, byte(run[1]))
		}
	}
	a.VerdictRuns = nil
}

package executor

import (
	"errors"
	"testing"

	"troupe/codecs/stored"
)

func TestANewerLeaderEpochBelowTheNextOffsetIsATruncation(t *testing.T) {
	source := &stored.Source{}
	recordLeaderEpoch(source, &stored.Batch{To: 100, EpochStart: &stored.EpochOffset{LeaderEpoch: 3, Offset: 50}})
	for name, test := range map[string]struct {
		epochStart *stored.EpochOffset
		truncated  bool
	}{
		"a batch with no epoch":         {nil, false},
		"an older epoch, read again":    {&stored.EpochOffset{LeaderEpoch: 2, Offset: 10}, false},
		"the same epoch, read again":    {&stored.EpochOffset{LeaderEpoch: 3, Offset: 60}, false},
		"a new leader, with no loss":    {&stored.EpochOffset{LeaderEpoch: 4, Offset: 100}, false},
		"a new leader, one record lost": {&stored.EpochOffset{LeaderEpoch: 4, Offset: 99}, true},
	} {
		err := checkLeaderEpoch(source, &stored.Batch{EpochStart: test.epochStart})
		if errors.Is(err, ErrInputLost) != test.truncated {
			t.Errorf("%s: the error is %v, expected truncated = %v", name, err, test.truncated)
		}
	}
}

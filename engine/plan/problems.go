package plan

import (
	"fmt"
	"slices"
	"strings"

	"troupe/codecs/settings"
	"troupe/codecs/stored"
	"troupe/engine/eventtime"
)

const (
	// ProblemLifetime is for how long a record that was rejected is listed as a problem.
	ProblemLifetime = eventtime.Day
)

// MergeFieldUsage adds to `usage`, which may be nil, and returns it.
func (p *Plan) MergeFieldUsage(usage, added *stored.FieldUsage, read int64) *stored.FieldUsage {
	if usage == nil {
		usage = &stored.FieldUsage{FirstRead: read}
	}
	usage.Seen = slices.Compact(slices.Sorted(slices.Values(slices.Concat(usage.Seen, added.Seen))))
	if len(p.listMissing(usage.Seen)) == 0 {
		usage.Sample = nil
	} else if len(added.Sample) > 0 {
		usage.Sample = added.Sample
	}
	return usage
}

func (p *Plan) listMissing(seen []string) []NamedSlot {
	return slices.DeleteFunc(slices.Clone(p.Named), func(field NamedSlot) bool { return slices.Contains(seen, field.Name) })
}

// DescribeMissingFields has a sentence for each field that the stage names and that no event has had.
// heads are those of its shards.
func (p *Plan) DescribeMissingFields(checkpoints ...*stored.CheckpointMetadata) (problems []string) {
	var usage *stored.FieldUsage
	var checked int64
	for _, metadata := range checkpoints {
		if metadata.Fields != nil {
			usage = p.MergeFieldUsage(usage, metadata.Fields, 0)
			checked += metadata.Counts.Read - metadata.Fields.FirstRead
		}
	}
	if checked == 0 {
		return nil
	}
	for _, field := range p.listMissing(usage.Seen) {
		problem := fmt.Sprintf("the field %q is in none of the %d events read, so it is null", field.Name, checked)
		if len(usage.Sample) > 0 {
			problem += "; " + settings.Suggest(field.Name, usage.Sample)
		}
		if field.compared {
			problem += fmt.Sprintf(`. If it is meant as text, write it in quotes: "%s"`, field.Name)
		}
		problems = append(problems, problem)
	}
	return problems
}

// DescribeRejects has a sentence for each reason for which a record was rejected at `since`, in epoch ns, or later.
// It gives the count of all such records, and the likely fix.
func (p *Plan) DescribeRejects(since int64, checkpoints ...*stored.CheckpointMetadata) (problems []string) {
	for _, reason := range []stored.Reason{stored.Reason_late, stored.Reason_malformed, stored.Reason_future} {
		var count int64
		var last *stored.LastReject
		for _, metadata := range checkpoints {
			count += metadata.Counts.SetAside[reason]
			for _, r := range metadata.Counts.LastRejects {
				if r.Reason == reason && r.Time >= since && (last == nil || r.Time > last.Time) {
					last = r
				}
			}
		}
		if last != nil {
			records := fmt.Sprintf("%d %s records are", count, reason)
			if count == 1 {
				records = fmt.Sprintf("1 %s record is", reason)
			}
			problems = append(problems, fmt.Sprintf("%s in no result, and listed in %s (the last: %s). %s", records, p.Rejects(), last.Detail, p.suggestFix(last)))
		}
	}
	return problems
}

func (p *Plan) suggestFix(last *stored.LastReject) string {
	recompute := fmt.Sprintf("`troupe reset %s` computes it again from the retained input", p.Name)
	switch {
	case last.Reason == stored.Reason_malformed:
		return "Correct the producer, or the setting that reads this field"
	case last.Reason == stored.Reason_future:
		return fmt.Sprintf("Check the producer's clock and `timezone`; an event may be %v ahead", p.Window.Future)
	case p.Outputs == nil:
		return "A rule takes each key's records in the order of their times; `troupe replay --alarm` tries it on past ones"
	case strings.Contains(last.Detail, wholeFromDetail):
		return fmt.Sprintf("Retention had deleted part of %s before the pipeline started; send the whole history to a new topic", p.From)
	case p.Window.DefaultKeep:
		return fmt.Sprintf("%s, with these records. Windows wait %v for late events, unless `keep` is set", recompute, p.Keep())
	}
	return "Raise `keep`, or leave it out; then " + recompute
}

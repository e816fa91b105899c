package exchange

import (
	"slices"

	"troupe/codecs/event"
	"troupe/engine/plan"
)

// NewTimeFilter returns a function that reports whether a record has an event with a time in [from, to), in epoch ns.
// It reads the field p.Time as the pipeline does, and is not safe for concurrent use.
func NewTimeFilter(p *plan.Plan, from, to int64) func(record []byte) bool {
	router := NewRouter(p, 1, 0, 0, false)
	isInRange := func(raw []byte) bool {
		_, err := router.parse(raw)
		if err != nil {
			return false
		}
		at, err := router.readTime(router.scanner.Values)
		return err == nil && from <= at && at < to
	}
	return func(record []byte) bool {
		record, err := p.JSON(record)
		if err != nil || !event.IsArray(record) {
			return err == nil && isInRange(record)
		}
		elements, err := event.Elements(record)
		return err == nil && slices.ContainsFunc(elements, isInRange)
	}
}

package normalize

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"troupe/codecs/value"
	"troupe/engine/expr"
	"troupe/engine/plan"
	"troupe/engine/rowkey"
)

// fillToastColumns evaluates a partial version of a row. It then is a newVersion, or filteredOut.
func (o *Operator) fillToastColumns(c *change, existing *entry) error {
	p := *o.Plan
	fields := p.MergeFieldValues(c.fieldValues, o.getFieldValues(existing, c.lsn))
	c.fieldValues = p.EncodeFieldValues(fields)
	if slices.ContainsFunc(fields, plan.IsPlaceholder) {
		c.fieldValues = nil
		if err := reuseResults(&p, fields, existing); err != nil {
			return err
		}
	}
	evaluator := p.NewEvaluator()
	keep, fault := evaluator.ApplyFilter(fields)
	c.kind = plan.FilteredOut
	if keep {
		keyFault := evaluator.ReadKey(fields)
		c.Texts, fault = evaluator.ReadInputs(nil, fields, nil)
		fault = cmp.Or(keyFault, fault)
		if fault == "" && c.scope != nil && !bytes.Equal(evaluator.Key, c.key) {
			fault = "its key leaves out an unchanged column, which a token that is limited to some keys may not do"
		}
		c.kind, c.key, c.Inputs = plan.NewVersion, evaluator.Key, evaluator.Inputs
	}
	if fault != "" {
		return errors.New(fault)
	}
	return nil
}

// reuseResults replaces, in a copy of the plan, each formula that reads only placeholders by its result for the stored row.
func reuseResults(p *plan.Plan, fields []value.Value, existing *entry) (err error) {
	if !existing.hasRow {
		return plan.ErrNoEarlierValue
	}
	reuse := func(eval *expr.Func, reads []int, result value.Value) {
		readsPlaceholder := slices.ContainsFunc(reads, func(slot int) bool { return plan.IsPlaceholder(fields[slot]) })
		if readsPlaceholder && slices.ContainsFunc(reads, func(slot int) bool { return !plan.IsPlaceholder(fields[slot]) }) {
			err = plan.ErrNoEarlierValue
		} else if readsPlaceholder {
			*eval = func([]value.Value) value.Value { return result }
		}
	}
	row := &existing.row
	p.KeyParts, p.Inputs = slices.Clone(p.KeyParts), slices.Clone(p.Inputs)
	reuse(&p.Filter, p.FilterReads, value.OfBool(true))
	for i, part := range bytes.Split(existing.key, []byte{rowkey.Separator})[:len(p.KeyParts)] {
		reuse(&p.KeyParts[i], p.KeyReads[i], value.ParseStored(string(part)))
	}
	for i := range row.Inputs {
		reuse(&p.Inputs[i].Eval, p.Inputs[i].Reads, value.ParseStored(string(row.AppendInput(nil, i))))
	}
	return err
}

// lastDeletedID has the entry of the row that was last deleted. No id has this hash.
var lastDeletedID rowID

// keepDeletedValues keeps a deleted row's values until the next deletion, for the insertion that follows if its key has changed.
func (o *Operator) keepDeletedValues(deleted *entry, lsn int64) {
	if deleted.info != nil && deleted.info.fieldValues != nil && lsn != 0 {
		last := o.entries.load(lastDeletedID)
		last.info, last.isChanged = &rowInfo{lsn: lsn, fieldValues: deleted.info.fieldValues}, true
	}
}

// getFieldValues returns the earlier values of the row that a change at `lsn` names, or nil.
func (o *Operator) getFieldValues(existing *entry, lsn int64) []byte {
	if deleted := o.entries.load(lastDeletedID).info; deleted != nil && deleted.lsn == lsn {
		return deleted.fieldValues
	} else if existing.info != nil {
		return existing.info.fieldValues
	}
	return nil
}

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/config"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/plan"
	"troupe/engine/replay"
	"troupe/engine/state"
	"troupe/storage/statedb"
)

type replayCommand struct {
	Config      string   `required:"" placeholder:"FILE" predictor:"file" help:"The YAML file that has the pipeline."`
	Pipeline    string   `placeholder:"NAME" xor:"what" help:"The pipeline, if the file has more than one."`
	Alarm       string   `placeholder:"NAME" xor:"what" help:"Try this alarm instead, on the records in the order of their times."`
	StateMemory byteSize `default:"${state_memory}" help:"The state in memory past which the rest goes to disk."`
	Events      string   `arg:"" predictor:"file" optional:"" help:"JSON Lines, a JSON array or CSV (default: standard input)."`
}

func (c *replayCommand) Run() error {
	parsed, err := config.Load(c.Config, config.Extensions{})
	if err != nil {
		return err
	}
	directory, err := os.MkdirTemp("", "troupe-replay-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	db := statedb.New(directory, int(c.StateMemory))
	defer db.Close()
	resources := state.Options{Memory: func() int { return statedb.OperatorMemory(int(c.StateMemory)) }, Disk: db.NewDisk(), Ephemeral: true}
	if c.Alarm != "" {
		return c.replayAlarm(parsed, resources)
	}
	plan, err := parsed.Pipeline(c.Pipeline)
	if err != nil {
		return err
	}
	input, err := openInput(c.Events)
	if err != nil {
		return err
	}
	defer input.Close()
	pipeline := replay.New(plan, replay.Options{State: resources, WholeFrom: eventtime.Never, Reject: rejectPrinter()})
	if err := feed(event.NewReader(input), func(offset int64, record []byte) {
		pipeline.Add(0, offset, eventtime.Forever, stored.Entry{Value: record}, nil)
	}); err != nil {
		return fmt.Errorf("%s: %w", input.Name(), err)
	}
	out := bufio.NewWriterSize(os.Stdout, 64<<10)
	metadata, err := pipeline.Finish(func(row stored.Entry) error {
		_, _ = out.Write(row.Value) // the next call returns the same error
		return out.WriteByte('\n')
	})
	if err = errors.Join(err, out.Flush()); err != nil {
		return err
	}
	counts := metadata.Counts
	printMissingFields(plan, metadata)
	malformed, duplicate := counts.SetAside[stored.Reason_malformed], counts.SetAside[stored.Reason_duplicate]
	fmt.Fprintf(os.Stderr, "read %d, counted %d, filtered %d, set aside %d (malformed %d, duplicate %d), rows %d\n",
		counts.Read, counts.Counted, counts.Filtered, malformed+duplicate, malformed, duplicate, counts.Written)
	if malformed > 0 && counts.Counted == 0 {
		return errors.New("no event could be counted")
	}
	return nil
}

func (c *replayCommand) replayAlarm(parsed config.Config, resources state.Options) error {
	program, err := parsed.AlarmReplay(c.Alarm)
	if err != nil {
		return err
	}
	input, err := openInput(c.Events)
	if err != nil {
		return err
	}
	defer input.Close()
	rule, out, reject := replay.NewKeyed(program, resources), bufio.NewWriter(os.Stdout), rejectPrinter()
	raised, cleared, keys := 0, 0, map[string]bool{}
	show := func() {
		for _, entry := range rule.Output {
			if _, _ = fmt.Fprintf(out, "%s\n", entry.Value); bytes.Contains(entry.Value, []byte(`"state":"raised"`)) {
				raised, keys[string(entry.Key)] = raised+1, true
			} else {
				cleared++
			}
		}
		for _, entry := range rule.Rejects {
			reject(entry)
		}
		rule.Output, rule.Rejects = nil, nil
	}
	// No timer fires before the end, since an export has one partition after another. A key's own next record shows a gap.
	now := time.Now().UnixNano()
	if err := feed(event.NewReader(input), func(offset int64, record []byte) { rule.Add(offset, now, record); show() }); err != nil {
		return fmt.Errorf("%s: %w", input.Name(), err)
	}
	if err := rule.Finish(); err != nil {
		return err
	}
	show()
	if err := out.Flush(); err != nil {
		return err
	}
	counts := rule.Metadata().Counts
	printMissingFields(program.Plan, rule.Metadata())
	fmt.Fprintf(os.Stderr, "read %d, set aside %d; %s would have been raised %d times, for %d keys, and cleared %d times\n",
		counts.Read, counts.Read-counts.Counted-counts.Filtered, c.Alarm, raised, len(keys), cleared)
	if counts.Read > 0 && counts.Counted+counts.Filtered == 0 {
		return errors.New("no record could be read")
	}
	return nil
}

func printMissingFields(plan *plan.Plan, metadata *stored.CheckpointMetadata) {
	for _, problem := range plan.DescribeMissingFields(metadata) {
		fmt.Fprintln(os.Stderr, "warning:", problem)
	}
}

// feed numbers each event by its line, which is then what a reject names.
func feed(events *event.Reader, add func(offset int64, record []byte)) error {
	events.Unchecked = true
	for nth, previous := int64(0), 0; ; nth++ {
		record, err := events.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if events.Line() != previous {
			nth, previous = 0, events.Line()
		}
		add(int64(previous)<<eventsPerLineBits+nth, record)
	}
}

const eventsPerLineBits = 30

func rejectPrinter() func(stored.Entry) {
	const most = 10
	printed := 0
	return func(entry stored.Entry) {
		var reject exchange.Reject
		if printed < most && json.Unmarshal(entry.Value, &reject) == nil && reject.Reason != stored.Reason_duplicate.String() {
			printed++
			fmt.Fprintf(os.Stderr, "line %d is %s: %s\n", reject.Offset>>eventsPerLineBits, reject.Reason, reject.Detail)
		}
	}
}

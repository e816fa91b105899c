package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/codecs/tracker"
	"troupe/internal/testutil"
	"troupe/storage/log"
	"troupe/storage/log/kafka"
)

var fleetSizes = []int{1000, 10_000, 15_000}

// gatewayRun is one gateway's figures for each size of fleet, and a digest of all that it stored.
type gatewayRun struct {
	speed, memory, p99 []float64
	stored             digest
}

func (b *bench) driveGateway(title string, gateway *testutil.Process, f *fleet) (run gatewayRun, err error) {
	defer gateway.Kill()
	defer f.close()
	stored, err := kafka.Open(kafka.Config{Brokers: []string{b.broker.Address}}, slog.Default())
	if err != nil {
		return run, err
	}
	defer stored.Close()
	before, err := stored.Ends(context.Background(), tracker.Topic)
	if err = cmp.Or(err, f.grow(fleetSizes[0])); err == nil {
		_, err = f.report(15_000, 15*time.Second) // enough for a JVM to compile its paths
	}
	for i := 0; i < len(fleetSizes) && err == nil; i++ {
		size := fleetSizes[i]
		if err = f.grow(size); err == nil {
			_, err = f.report(size, 3*time.Second)
		}
		cpu := gateway.CPU()
		delays, failure := f.report(size, 10*time.Second)
		memory, _ := gateway.Memory()
		run.speed, run.memory, run.p99 = append(run.speed, float64(len(delays))/(gateway.CPU()-cpu).Seconds()), append(run.memory, memory), append(run.p99, rank(delays, 0.99))
		fmt.Fprintf(b.table, "  %s\t%d\t%.0f\t%.0f\t%.1f\n", title, size, run.speed[i], memory, run.p99[i])
		err = cmp.Or(err, failure)
	}
	after, failure := stored.Ends(context.Background(), tracker.Topic)
	for p := 0; p < len(after) && err == nil; p++ {
		err = log.Scan(context.Background(), stored, tracker.Topic, int32(p), before[p], after[p], func(r *log.Record) error {
			run.stored.rows, run.stored.hash = run.stored.rows+1, run.stored.hash+xxhash.Sum64(r.Value)*uint64(p+1)
			return nil
		})
	}
	if err = cmp.Or(err, failure); err != nil {
		err = fmt.Errorf("%s: %w\n%.2000s", title, err, gateway.Output())
	}
	return run, err
}

// devices has every tracker report once a second. A node with only the role gateway does what the peer does.
func devices(b *bench) error {
	broker, err := b.kafka()
	if err != nil {
		return err
	}
	fmt.Fprintln(b.table, "  \tdevices\treports per CPU-second\tMB\tp99 ms")
	origin, most := time.Now().Add(-time.Hour), fleetSizes[len(fleetSizes)-1]
	troupe := func(title string, flags ...string) (gatewayRun, error) {
		f := &fleet{address: testutil.FreeAddress(), origin: origin}
		n, err := b.node("devices: {jt808: {listen: '"+f.address+"'}}", append(flags, "--kafka", broker.Address)...)
		if err != nil {
			return gatewayRun{}, err
		} else if err := enrol(n, most); err != nil {
			return gatewayRun{}, err
		}
		return b.driveGateway(title, &n.Process, f)
	}
	if _, err := troupe("Troupe, with the view of devices"); err != nil {
		return err
	}
	ours, err := troupe("Troupe, gateway", "--roles", "gateway", "--cluster-listen", testutil.FreeAddress())
	var registry []byte
	for i := range most {
		registry = fmt.Appendf(registry, "%s code%d %s\n", trackerID(i), i, attributesOf(i))
	}
	if err = cmp.Or(err, os.WriteFile(b.scratch+"/registry", registry, 0o600)); err != nil {
		return err
	}
	var peers []gatewayRun
	for _, heap := range []int{256, 48} { // one for its speed, and one for its memory
		f := &fleet{address: testutil.FreeAddress(), origin: origin}
		process, err := b.java("netty", heap, strings.Split(f.address, ":")[1], broker.Address, b.scratch+"/registry")
		if err = cmp.Or(err, process.Start()); err != nil {
			return err
		}
		run, err := b.driveGateway(fmt.Sprintf("Netty, %d MB heap", heap), process, f)
		if err = cmp.Or(err, run.stored.equal(ours.stored)); err != nil {
			return err
		}
		peers = append(peers, run)
	}
	_ = b.table.Flush()
	for i, size := range fleetSizes {
		b.report(fmt.Sprint(size, " devices: speed, times Netty's"), ours.speed[i]/max(peers[0].speed[i], peers[1].speed[i]), "≥", 2)
		b.report(fmt.Sprint(size, " devices: memory, as a share of its"), ours.memory[i]/min(peers[0].memory[i], peers[1].memory[i]), "≤", 0.25)
	}
	b.report("p99 of an acknowledgement at 10,000 devices, ms", ours.p99[1], "≤", 50)
	return nil
}

// fences measures a rule's own CPU: the reports are in Kafka before the node sees them. Each machine stands in a fence, chosen at random.
func fences(b *bench) error {
	const machines, reports = 10_000, 1_000_000
	var costs []float64
	for _, count := range []int{10, 10_000} {
		t, err := b.newTrial(workload{key: "device"})
		if err != nil {
			return err
		}
		defer t.close()
		n, err := b.node(fmt.Sprintf("alarms: {%s: {from: %[1]s, key: device, time: ts, outside: %[1]s, for: 30s}}", t.name), "--kafka", t.broker.Address)
		if err != nil {
			return err
		}
		defer n.Kill()
		centre := func(i int) (lon, lat float64) { return 117 + float64(i%100)/50, 34 + float64(i/100)/50 }
		var features []string
		for i := range count {
			var ring []string
			for corner := range 12 {
				lon, lat := centre(i)
				ring = append(ring, fmt.Sprintf("[%f,%f]", lon+0.009*math.Cos(float64(corner)*math.Pi/6), lat+0.009*math.Sin(float64(corner)*math.Pi/6)))
			}
			features = append(features, fmt.Sprintf(`{"id":%d,"geometry":{"type":"Polygon","coordinates":[[%s]]}}`, i, strings.Join(ring, ",")))
		}
		if err := n.Call(context.Background(), http.MethodPost, "/admin/fences/"+t.name, []byte(`{"features":[`+strings.Join(features, ",")+"]}"), &struct{}{}); err != nil {
			return err
		}
		err = t.producer.BeginTransaction()
		for i := range reports {
			lon, lat := centre(i % machines * 7919 % count)
			t.producer.Produce(context.Background(), &kgo.Record{Partition: int32(i % machines % partitions), Value: fmt.Appendf(nil,
				`{"device":"%d","ts":%d,"lat":%f,"lon":%f,"valid":true}`, i%machines, history.Unix()+int64(i/machines), lat+float64(i%97)/2e4, lon+float64(i%89)/2e4)}, nil)
		}
		err = cmp.Or(err, t.producer.Flush(context.Background()))
		cpu := n.CPU()
		if err = cmp.Or(err, t.producer.EndTransaction(context.Background(), kgo.TryCommit)); err == nil {
			err = testutil.Await(time.Minute, func() error {
				time.Sleep(100 * time.Millisecond)
				return accounted(n, "alarm."+t.name, reports, time.Time{})
			})
		}
		if err != nil {
			return err
		}
		costs = append(costs, (n.CPU() - cpu).Seconds())
		b.report(fmt.Sprint("reports per CPU-second, ", count, " fences"), reports/costs[len(costs)-1], "", 0)
	}
	b.report("cost of 10,000 fences, times that of 10", costs[1]/costs[0], "≤", 2)
	return nil
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"troupe/actors/ocr"
	"troupe/client"
	"troupe/codecs/wire"
	"troupe/engine/access"
	"troupe/gateway"
	"troupe/internal/sim"
	"troupe/internal/testutil"
)

const (
	overloadSecret = "the secret of this benchmark"
	// A caller hangs up after this long, and what comes later is of no use.
	callerPatience = 5 * time.Second
	noLimiter      = `{"wait_ms":3600000,"priority_queue":10000,"degrade_after_ms":3600000,"ocr":{"node":{"per_second":%f}}}`
)

var ocrProfiles = []string{1: "id_card", 3: "table", 5: "handwriting"}

// scanner sends pages to a node: a third of each profile, with five lines for each unit of cost.
type scanner struct {
	node    *testutil.Node
	tenants []*client.Client
	pages   map[int][]byte // by cost
}

// scan is how one request went.
type scan struct {
	cost, tenant int
	due, ended   time.Time
	refused      bool
	err          error
	result       ocr.Result
}

func (s scan) ms() float64 { return s.ended.Sub(s.due).Seconds() * 1000 }

func (b *bench) newScanner(config string) (*scanner, error) {
	if err := os.WriteFile(b.scratch+"/secret", []byte(overloadSecret), 0o600); err != nil {
		return nil, err
	}
	n, err := b.node(config, "--secret-file", b.scratch+"/secret")
	s := &scanner{node: n, pages: map[int][]byte{1: sim.Page(sim.Card(1, 1)...), 3: sim.Page(sim.Card(2, 3)...), 5: sim.Page(sim.Card(3, 5)...)}}
	for tenant := 0; tenant < 20 && err == nil; tenant++ {
		claims := gateway.Claims{Tenant: fmt.Sprint("t", tenant), Grants: access.Anyone.Grants}
		claims.ExpiresAt = jwt.NewNumericDate(time.Now().Add(time.Hour))
		token, fault := claims.Sign(overloadSecret)
		c := client.New(n.Address)
		c.Token = func(context.Context) (string, error) { return token, fault }
		s.tenants, n.Token = append(s.tenants, c), c.Token
	}
	return s, err
}

func (s *scanner) ask(cost, tenant int) scan {
	one := scan{cost: cost, tenant: tenant, due: time.Now()}
	ctx, cancel := context.WithTimeout(context.Background(), callerPatience)
	defer cancel()
	one.err = s.tenants[tenant].Call(ctx, http.MethodPost, "/v1/ocr?profile="+ocrProfiles[cost], s.pages[cost], &one.result)
	one.ended, one.refused = time.Now(), one.err != nil && wire.AsAPIError(one.err).RetryAfter > 0
	return one
}

// offer sends so much cost a second, at random moments, whatever the answers.
func (s *scanner) offer(rate float64, d time.Duration, tenant func(*rand.Rand) int) []scan {
	random := rand.New(rand.NewPCG(uint64(d), 8))
	scans, moments := make([]scan, int(rate*d.Seconds()/3)), []time.Duration(nil)
	for range scans {
		moments = append(moments, time.Duration(random.Int64N(int64(d))))
	}
	slices.Sort(moments)
	var asking sync.WaitGroup
	began := time.Now()
	for i, cost := range random.Perm(len(scans)) {
		time.Sleep(time.Until(began.Add(moments[i])))
		who := tenant(random)
		asking.Go(func() { scans[i] = s.ask(1+2*(cost%3), who) })
	}
	asking.Wait()
	return scans
}

func oneTenant(*rand.Rand) int { return 0 }

// capacity keeps each worker busy with no queue, and returns the cost that they finish in a second.
func (s *scanner) capacity(d time.Duration) float64 {
	var done atomic.Int64
	var callers sync.WaitGroup
	began := time.Now()
	for range runtime.GOMAXPROCS(0) {
		callers.Go(func() {
			for i := 0; time.Since(began) < d; i++ {
				if one := s.ask(1+2*(i%3), 0); one.err == nil {
					done.Add(int64(one.cost))
				}
			}
		})
	}
	callers.Wait()
	return float64(done.Load()) / time.Since(began).Seconds()
}

// tally returns the useful cost a second, and the delays of what was accepted and of what was refused.
func tally(scans []scan, d time.Duration) (output float64, accepted, refused []float64, degraded float64) {
	for _, one := range scans {
		if one.refused {
			refused = append(refused, one.ms())
			continue
		}
		if accepted = append(accepted, one.ms()); one.err == nil {
			output, d = output+float64(one.cost), max(d, one.ended.Sub(scans[0].due))
		}
		if one.result.Degraded {
			degraded++
		}
	}
	return output / d.Seconds(), accepted, refused, degraded / float64(len(accepted))
}

var overloads = []float64{1, 2, 5, 10}

func overload(b *bench) error {
	const burst = 15 * time.Second
	s, err := b.newScanner("ocr: {}")
	if err != nil {
		return err
	}
	defer s.node.Kill()
	s.capacity(time.Second)
	capacity := s.capacity(8 * time.Second)
	var unloaded []float64
	for i := range 30 {
		unloaded = append(unloaded, s.ask(1+2*(i%3), 0).ms())
	}
	b.report("capacity, cost a second", capacity, "", 0)
	b.report("unloaded p99, ms", rank(unloaded, 0.99), "", 0)
	lines := []series{{name: "Troupe"}, {name: "Fixed token bucket"}, {name: "No limiter"}}
	for _, load := range overloads {
		began := time.Now()
		output, accepted, refused, degraded := tally(s.offer(load*capacity, burst, oneTenant), burst)
		title := fmt.Sprintf("%v×: ", load)
		b.report(title+"useful output, share of capacity", output/capacity, "≥", 0.9)
		b.report(title+"share of answers in the cheap mode", degraded, "", 0)
		b.report(title+"p99 of the accepted, times unloaded", rank(accepted, 0.99)/rank(unloaded, 0.99), "≤", 3)
		if refused != nil {
			b.report(title+"p99 of a refusal, ms", rank(refused, 0.99), "≤", 5)
		}
		lines[0].add(output/capacity, rank(accepted, 0.99))
		var state struct{ Nodes []gateway.Load }
		if err := testutil.Await(time.Minute, func() error {
			err := s.node.Get(context.Background(), "/admin/limits", &state)
			if err == nil && (state.Nodes[0].OCR["table"].Mode != "normal" || state.Nodes[0].OCR["table"].Running > 0) {
				err = errors.New("it is still degraded")
			}
			return err
		}); err != nil {
			return err
		}
		b.report(title+"seconds until idle and normal", max(time.Since(began)-burst, 0).Seconds(), "≤", 2)
	}
	var light, served float64
	for _, one := range s.offer(5*capacity, 3*burst, func(random *rand.Rand) int {
		if random.IntN(10) > 0 {
			return random.IntN(2)
		}
		return 2 + random.IntN(18)
	}) {
		if one.tenant >= 2 {
			light, served = light+1, served+map[bool]float64{true: 1}[one.err == nil]
		}
	}
	b.report(fmt.Sprintf("5×, with 2 of 20 tenants sending 90%%: success of the others' %v requests", light), served/light, "≥", 0.99)
	if err := b.baselines(capacity, lines[1:]); err != nil || *chartPath == "" {
		return err
	}
	return os.WriteFile(filepath.Join(filepath.Dir(*chartPath), "overload.svg"), overloadChart(lines), 0o644)
}

// baselines runs the same node with its admission turned off, and then with only a bucket at the true capacity.
func (b *bench) baselines(capacity float64, lines []series) error {
	const burst = 12 * time.Second
	s, err := b.newScanner("ocr: {profiles: {id_card: {timeout: 1h}, table: {timeout: 1h}, handwriting: {timeout: 1h}}}")
	if err != nil {
		return err
	}
	defer s.node.Kill()
	for i, rate := range []float64{capacity, 0} {
		if err := s.node.Call(context.Background(), http.MethodPut, "/admin/limits", fmt.Appendf(nil, noLimiter, rate), &struct{}{}); err != nil {
			return err
		}
		for _, load := range overloads {
			output, accepted, _, _ := tally(s.offer(load*capacity, burst, oneTenant), burst)
			lines[i].add(output/capacity, rank(accepted, 0.99))
			fmt.Fprintf(b.table, "  %s, %v×: useful output, and p99 in ms\t%.2f\t%.0f\n", lines[i].name, load, output/capacity, rank(accepted, 0.99))
		}
	}
	return nil
}

// ocrCost compares the CPU of a request with that of the same reading through pytesseract, with no server around it.
func ocrCost(b *bench) error {
	const repeats = 10
	if _, err := testutil.Script("need", "tesseract-ocr"); err != nil {
		return err
	}
	s, err := b.newScanner("ocr: {}")
	if err != nil {
		return err
	}
	defer s.node.Kill()
	var ours, theirs float64
	for _, cost := range []int{1, 3, 5} {
		var one scan
		cpu := s.node.CPU()
		for range repeats {
			one = s.ask(cost, 0)
		}
		own := (s.node.CPU() - cpu).Seconds() / repeats
		page := filepath.Join(b.scratch, "page.png")
		if err := cmp.Or(one.err, os.WriteFile(page, s.pages[cost], 0o600)); err != nil {
			return err
		}
		output, err := testutil.Script("python", "bench/peers/python/ocr.py", page, map[bool]string{true: "3", false: "6"}[cost == 5], strconv.Itoa(repeats))
		seconds, words, _ := strings.Cut(output, " ")
		peer, _ := strconv.ParseFloat(seconds, 64)
		if err != nil || words != strings.Join(strings.Fields(one.result.Text), " ") {
			return fmt.Errorf("pytesseract read %q, and Troupe %q: %w", words, one.result.Text, err)
		}
		fmt.Fprintf(b.table, "  %s: ms of CPU, Troupe and pytesseract\t%.0f\t%.0f\n", ocrProfiles[cost], 1000*own, 1000*peer)
		ours, theirs = ours+own, theirs+peer
	}
	b.report("cost of the mix, as a share of pytesseract's", ours/theirs, "≤", 0.5)
	return nil
}

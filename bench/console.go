package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"time"

	"github.com/chromedp/chromedp"

	"troupe/internal/testutil"
)

const (
	consoleRows     = 1000
	consoleMachines = 10_000
	consoleActors   = 100_000
	consoleTick     = 50 * time.Millisecond
)

// scene is a page of the console, on a node of its own that is under some load.
type scene struct {
	name, config, fragment string
	prepare                func(context.Context, *testutil.Node) error
	// events, if any, are published to topic at each tick.
	topic  string
	events func(tick int) []byte
	// loaded is a script that is true once the page has it all, and use is one that then works the page.
	loaded, use string
}

var rowsScene = scene{
	name:     "1,000 rows changing 20 times a second",
	config:   "pipelines: {rows: {from: rows, time: ts, key: k, window: {size: 60s, every: 1s}, aggregate: {n: count(), total: sum(v)}}}",
	fragment: "page=pipelines&sort=total", topic: "rows",
	events: func(int) (body []byte) {
		for k := range consoleRows {
			body = fmt.Appendf(body, `{"ts":%d,"k":"key %d","v":%.2f}`+"\n", time.Now().UnixMilli(), k, 100*rand.Float64())
		}
		return body
	},
	loaded: `document.body.innerText.includes("1,000 rows") && !!document.querySelector(".chart:not(.waiting)")`,
	use:    `setInterval(() => document.querySelector(".table[aria-label='Live view']").scrollTop = Math.random() * 3e4, 1000)`,
}

var machinesScene = scene{
	name:     "10,000 machines, each reporting every 5 s",
	config:   "devices: {jt808: {listen: '127.0.0.1:0'}}",
	fragment: "page=fleet", topic: "telemetry",
	prepare: func(ctx context.Context, n *testutil.Node) error {
		list := []byte("device,name\n")
		for i := range consoleMachines {
			list = fmt.Appendf(list, "%d,Machine %d\n", 1e10+i, i)
		}
		return n.Call(ctx, http.MethodPost, "/admin/devices?protocol=jt808", list, &struct{}{})
	},
	events: func(tick int) (body []byte) {
		const batch = consoleMachines / int(5*time.Second/consoleTick)
		for i := range batch {
			i = (tick*batch + i) % consoleMachines
			body = fmt.Appendf(body, `{"device":"%d","time":%q,"lat":%.6f,"lon":%.6f,"speed_kmh":%d,"heading":%d,"valid":true}`+"\n",
				1e10+i, time.Now().UTC().Format(time.RFC3339Nano), 34+(float64(i%100)+rand.Float64())/100, 117+(float64(i/100)+rand.Float64())/100, rand.N(40), rand.N(360))
		}
		return body
	},
	loaded: `document.body.innerText.includes("of 10,000 machines")`,
	use:    `{let turn = 0; setInterval(() => document.querySelector(turn++ % 2 ? ".leaflet-control-zoom-in" : ".map > button").click(), 2000)}`,
}

var actorsScene = scene{
	name:     "100,000 actors",
	config:   "pipelines: {many: {from: many, time: ts, key: k, window: {size: 1s, keep: 48h}, aggregate: {n: count()}}}",
	fragment: "page=actors",
	prepare: func(ctx context.Context, n *testutil.Node) error {
		var body []byte
		for i := range consoleActors { // each second's bucket is an actor
			if body = fmt.Appendf(body, `{"ts":%d,"k":1}`+"\n", time.Now().Truncate(time.Hour).Unix()-consoleActors+int64(i)); (i+1)%5000 == 0 {
				if _, err := n.Publish(ctx, "many", body); err != nil {
					return err
				}
				body = nil
			}
		}
		return testutil.Await(2*time.Minute, func() error {
			var found struct{ Count int }
			if err := n.Get(ctx, "/admin/actors/search?text=bucket&limit=1", &found); err != nil || found.Count >= consoleActors {
				return err
			}
			return fmt.Errorf("there are only %d buckets", found.Count)
		})
	},
	loaded: `(document.querySelectorAll("[aria-expanded=false]").forEach(b => b.click()), document.querySelector(".table")?.scrollBy(0, 300), document.querySelector(".table")?.ariaRowCount > 500)`,
	use:    `setInterval(() => document.querySelector(".table").scrollBy(0, 1500), 50)`,
}

// screen is a scene that is open in Chromium.
type screen struct{ context.Context }

// play opens a scene, and calls watch once it has loaded.
func (s scene) play(b *bench, watch func(screen) error) error {
	n, err := b.node(s.config)
	if err != nil {
		return err
	}
	defer n.Kill()
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	if s.prepare != nil {
		if err := s.prepare(ctx, n); err != nil {
			return err
		}
	}
	began, ticks := time.Now(), make(chan int, 1)
	if s.events != nil {
		go func() { ticks <- s.publish(ctx, n, cancel) }()
	}
	page, quit := chromium(ctx)
	defer quit()
	if err = page.open("http://"+n.Address+"/#"+s.fragment, s.loaded, s.use); err == nil {
		err = watch(page)
	}
	if err = errors.Join(err, context.Cause(ctx)); err == nil && s.events != nil {
		cancel(nil)
		b.report("  batches stored a second, of 20", float64(<-ticks)/time.Since(began).Seconds(), "", 0)
	}
	return err
}

func (s scene) publish(ctx context.Context, n *testutil.Node, fail func(error)) (ticks int) {
	for pace := time.Tick(consoleTick); ctx.Err() == nil; ticks++ {
		<-pace
		if _, err := n.Publish(ctx, s.topic, s.events(ticks)); err != nil {
			fail(err)
		}
	}
	return ticks
}

func chromium(ctx context.Context) (screen, func()) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.WindowSize(1440, 1000), chromedp.WSURLReadTimeout(time.Minute), chromedp.Flag("lang", "en-US"),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("enable-precise-memory-info", true), chromedp.Flag("js-flags", "--expose-gc"))
	if path := os.Getenv("CHROME"); path != "" {
		options = append(options, chromedp.ExecPath(path))
	}
	ctx, quit := chromedp.NewExecAllocator(ctx, options...)
	ctx, closePage := chromedp.NewContext(ctx)
	return screen{ctx}, func() { closePage(); quit() }
}

func (s screen) number(script string) (float64, error) {
	return chromedp.Run(s, chromedp.Evaluate[float64]("Number(eval("+fmt.Sprintf("%q", script)+"))"))
}

func (s screen) open(url, loaded, use string) error {
	if err := chromedp.Do(s, chromedp.Navigate(url)); err != nil {
		return err
	}
	if err := testutil.Await(time.Minute, func() error {
		if done, err := s.number(loaded); err != nil || done == 1 {
			return err
		}
		return errors.New("the page has not loaded")
	}); err != nil {
		return err
	}
	_, err := s.number(use)
	return err
}

// console counts the tasks that block the page. The browser reports only those over 50 ms.
func console(b *bench) (err error) {
	for _, s := range []scene{rowsScene, machinesScene, actorsScene} {
		err = errors.Join(err, s.play(b, func(page screen) error {
			_, err := page.number(`window.long = []; new PerformanceObserver(list => long.push(...list.getEntries().map(e => e.duration))).observe({type: "longtask"}); 0`)
			time.Sleep(20 * time.Second)
			tasks, countErr := page.number(`long.length`)
			longest, longestErr := page.number(`Math.max(0, ...long)`)
			b.report(s.name+": tasks over 50 ms in 20 s", tasks, "≤", 0)
			if tasks > 0 {
				b.report("  the longest, ms", longest, "", 0)
			}
			return errors.Join(err, countErr, longestErr)
		}))
	}
	return err
}

// consoleHeap keeps two pages open for ten minutes, and weighs each heap once a minute, after a collection.
func consoleHeap(b *bench) error {
	return rowsScene.play(b, func(rows screen) error {
		return machinesScene.play(b, func(machines screen) error {
			var heaps [2][]float64
			for range 10 {
				time.Sleep(time.Minute)
				for i, page := range []screen{rows, machines} {
					heap, err := page.number(`gc(); performance.memory.usedJSHeapSize / 1e6`)
					if heaps[i] = append(heaps[i], heap); err != nil {
						return err
					}
				}
			}
			for i, s := range []scene{rowsScene, machinesScene} {
				fmt.Printf("  %s: MB by minute %.2f\n", s.name, heaps[i])
				b.report(s.name+": heap after ten minutes, MB", heaps[i][9], "≤", 1.2*heaps[i][0])
			}
			return nil
		})
	})
}

package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"troupe/actors/worker"
	"troupe/client"
	"troupe/config"
	"troupe/examples"
	"troupe/internal/models"
	"troupe/internal/sim"
)

type demoCommand struct {
	Rate     int `default:"200" help:"Made-up orders a second. With 0, send your own to the topic orders."`
	Machines int `default:"40" help:"Made-up machines, each on a TCP connection of its own."`
	nodeFlags
}

func (c *demoCommand) Run() error {
	ctx := untilSignal()
	text, notes := c.config()
	parsed, err := config.Parse("the demo's configuration", text, config.Extensions{})
	if err != nil {
		return err
	}
	if c.Data == "" { // made-up orders must not end up in a real node's directory
		if c.Data, err = os.MkdirTemp("", "troupe-demo-"); err != nil {
			return err
		}
		defer os.RemoveAll(c.Data)
	}
	n, err := c.newNode(parsed)
	if err != nil {
		return err
	}
	key, err := secret("TROUPE_SECRET", c.SecretFile)
	if err != nil {
		return err
	}
	sender := client.New(n.URL())
	if sender.Token = ownToken(key, c.TokenIssuer, c.TokenAudience); key != "" {
		notes = append(notes, "Sign in with a token from `troupe token --admin --subscribe '*' --video '*' --ocr '*'`.")
	}
	fmt.Printf("\n  Open %s to watch orders, machines, video and OCR. Stop with Ctrl-C.\n  %s\n\n", n.URL(), strings.Join(notes, "\n  "))
	go func() {
		if n.AwaitReady(ctx) != nil {
			return
		}
		go sendOrders(ctx, sender, c.Rate)
		go driveMachines(ctx, sender, n.DeviceAddress("jt808"), c.Machines)
		if _, err := worker.Find("vision"); err == nil {
			go filmYard(ctx, sender)
		}
		if _, err := worker.Find("ocr"); err == nil {
			go scanCards(ctx, sender)
		}
	}()
	return n.Run(ctx)
}

// config has what this build can run, with the best face detector that there is.
func (c *demoCommand) config() (text []byte, notes []string) {
	text = slices.Concat(examples.Sales, bytes.Replace(examples.Fleet, []byte(":8808"), []byte(":0"), 1))
	if _, err := worker.Find("ocr"); err != nil {
		notes = append(notes, err.Error()+".")
	} else {
		text = append(text, "ocr: {workers: 1}\n"...)
	}
	if _, err := worker.Find("vision"); err != nil {
		return text, append(notes, err.Error()+".")
	}
	faces := "{kind: yunet}"
	if _, err := models.YuNet.In(c.dir()); err != nil {
		faces, notes = "{kind: cascade, size: 320}", append(notes, "Faces are found by a Haar cascade. For a faster and better model, run `troupe models pull` and start again.")
	}
	return fmt.Appendf(text, "video: {detectors: {faces: %s, motion: {kind: motion}}}\n", faces), notes
}

// every calls work at a steady pace until ctx ends.
func every(ctx context.Context, interval time.Duration, work func(now time.Time)) {
	for ticks := time.Tick(interval); ; {
		select {
		case now := <-ticks:
			work(now)
		case <-ctx.Done():
			return
		}
	}
}

func sendOrders(ctx context.Context, node *client.Client, rate int) {
	const ticksPerSecond = 20
	random := rand.New(rand.NewPCG(rand.Uint64(), 0))
	var sent, ticks int64
	every(ctx, time.Second/ticksPerSecond, func(now time.Time) {
		var body []byte
		for ticks++; sent < ticks*int64(rate)/ticksPerSecond; sent++ {
			region := min(random.IntN(len(examples.Regions)), random.IntN(len(examples.Regions))) // some sell more
			body = append(examples.AppendOrder(body, random, sent, now, examples.Regions[region]), '\n')
		}
		if rate > 0 && ticks%(15*ticksPerSecond) == 1 { // so that there is a reject to look at
			body = append(body, `{"ts":"yesterday","region":"east"}`...)
		}
		if body != nil {
			_, _ = node.Publish(ctx, "orders", body) // the node logs why its log is away
		}
	})
}

func filmYard(ctx context.Context, node *client.Client) {
	every(ctx, time.Second, func(time.Time) {
		socket, err := node.DialStream(ctx, "yard", nil)
		if err != nil {
			return
		}
		defer socket.Close()
		go func() {
			for err := error(nil); err == nil; {
				_, err = socket.ReceiveRaw()
			}
		}()
		for ctx.Err() == nil && socket.SendJPEG(sim.Yard(time.Now())) == nil {
			time.Sleep(150 * time.Millisecond)
		}
	})
}

// scanCards sends a card now and then, and every half minute more at once than the node will take.
func scanCards(ctx context.Context, node *client.Client) {
	card, ticks := sim.Page(sim.Card(1, 1)...), 0
	every(ctx, 2*time.Second, func(time.Time) {
		burst := 1
		if ticks++; ticks%15 == 3 {
			burst = 40
		}
		for range burst {
			go func() { _ = node.Call(ctx, http.MethodPost, "/v1/ocr?profile=id_card", card, &struct{}{}) }() // refusals are the point
		}
	})
}

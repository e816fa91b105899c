// Command embedded runs a node within a program, with an actor of its own. Run `go mod tidy && go run .` in this directory.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net/http"
	"os"

	"troupe"
	"troupe/client"
)

type order struct{ Amount int }

// loyalty tells of each customer whose orders reach 100.
var loyalty = troupe.Actor[int, order]{
	Name: "loyalty", From: "orders", To: "rewards", Key: []string{"customer"},
	OnEvent: func(turn *troupe.Turn[int], o order) error {
		if *turn.State += o.Amount; *turn.State >= 100 {
			turn.Emit(map[string]any{"customer": turn.Key, "spent": *turn.State})
			turn.Forget()
		}
		return nil
	},
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	data, err := os.MkdirTemp("", "loyalty-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(data)
	config, err := troupe.ParseConfig("built in", []byte("topics: {orders: {partitions: 2}}"), loyalty)
	if err != nil {
		return err
	}
	node, err := troupe.New(config, troupe.Options{Listen: "127.0.0.1:0", Data: data})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- node.Run(ctx) }()
	defer func() { stop(); <-stopped }()

	if err := node.AwaitReady(ctx); err != nil {
		return err
	} else if _, err := node.Publish(ctx, "orders", []byte("customer,amount\nc1,60\nc2,30\nc1,45\n")); err != nil {
		return err
	}
	rewards, err := client.New(node.URL()).Do(ctx, http.MethodGet, "/v1/topics/rewards?follow=true", nil)
	if err != nil {
		return err
	}
	defer rewards.Close()
	reward, err := bufio.NewReader(rewards).ReadString('\n')
	fmt.Print(reward)
	return err
}

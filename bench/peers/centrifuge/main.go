// Command centrifuge is a push server on the Centrifuge library, set up for least memory and CPU.
package main

import (
	"context"
	"flag"
	"io"
	"log"
	"net/http"

	"github.com/centrifugal/centrifuge"
)

func main() {
	listen := flag.String("listen", "", "the address")
	certificate, key := flag.String("tls-cert", "", "a PEM certificate"), flag.String("tls-key", "", "its key")
	delay := flag.Duration("delay", 0, "how long writes gather")
	flag.Parse()
	node, err := centrifuge.New(centrifuge.Config{})
	if err != nil {
		log.Fatal(err)
	}
	node.OnConnecting(func(context.Context, centrifuge.ConnectEvent) (centrifuge.ConnectReply, error) {
		return centrifuge.ConnectReply{Credentials: &centrifuge.Credentials{}, WriteDelay: *delay, WriteWithTimer: *delay > 0, MaxMessagesInFrame: -1}, nil
	})
	node.OnConnect(func(client *centrifuge.Client) {
		client.OnSubscribe(func(_ centrifuge.SubscribeEvent, reply centrifuge.SubscribeCallback) {
			reply(centrifuge.SubscribeReply{}, nil)
		})
	})
	http.Handle("/ws", centrifuge.NewWebsocketHandler(node, centrifuge.WebsocketConfig{ProcessCommandsOffReadLoop: true, UseWriteBufferPool: true, ReadBufferSize: 256}))
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err == nil && len(body) > 0 {
			_, err = node.Publish("feed", body)
		}
		if err != nil {
			w.WriteHeader(http.StatusInternalServerError)
		}
		_, _ = io.WriteString(w, "{}")
	})
	if err := node.Run(); err != nil {
		log.Fatal(err)
	}
	if *certificate != "" {
		log.Fatal(http.ListenAndServeTLS(*listen, *certificate, *key, nil))
	}
	log.Fatal(http.ListenAndServe(*listen, nil))
}

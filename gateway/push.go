package gateway

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/gobwas/ws"

	"troupe/actors/channel"
	"troupe/actors/connection"
	"troupe/codecs/value"
	"troupe/codecs/wire"
	"troupe/engine/access"
)

func (g *Gateway) listViews(w http.ResponseWriter, _ *http.Request, id *access.Identity) error {
	return reply(w, map[string][]string{"views": g.Channels.Names(id)})
}

func (g *Gateway) getView(w http.ResponseWriter, r *http.Request, id *access.Identity) error {
	name := r.PathValue("name")
	if strings.HasPrefix(name, channel.FeedPrefix) {
		return wire.Errorf(wire.BadRequest, "a topic is not a view; see /v1/topics")
	}
	filter, err := g.Channels.Allow(r.Context(), id, name, keysOf(r))
	if err != nil {
		return err
	}
	payload, err := g.Channels.Snapshot(r.Context(), name, filter)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_ = write(w, append(payload, '\n')) // if this fails, the client has gone
	return nil
}

// keysOf reads ?key=east&key=west.
func keysOf(r *http.Request) (keys []json.RawMessage) {
	for _, key := range r.URL.Query()["key"] {
		keys = append(keys, value.AppendQuoted(nil, key))
	}
	return keys
}

func (g *Gateway) admitSocket(r *http.Request, id *access.Identity) error {
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return wire.Errorf(wire.BadRequest, "%.300s is for WebSocket clients", r.URL.Path)
	}
	return g.admit(r, id)
}

// upgrade needs no token yet, since the first message can bring it.
func (g *Gateway) upgrade(w http.ResponseWriter, r *http.Request) (err error) {
	client := connection.Client{Address: g.clientOf(r), Requests: claimOf(r)}
	if token := tokenOf(r); token != "" || !g.Required() {
		if client.Identity, err = g.Authenticate(token); err != nil {
			return err
		}
	} else if client.Requests != nil {
		return wire.Errorf(wire.BadRequest, "give client_id with the token")
	}
	if err := g.admitSocket(r, client.Identity); err != nil {
		return err
	}
	g.handshake(w, r, client)
	return nil
}

func (g *Gateway) handshake(w http.ResponseWriter, r *http.Request, client connection.Client) {
	socket, buffered, agreed, err := ws.HTTPUpgrader{Protocol: func(p string) bool { return p == wire.ProtoSubprotocol }}.Upgrade(r, w)
	if agreed.Protocol == wire.ProtoSubprotocol {
		client.Format = wire.Proto
	}
	if client.Socket = socket; err == nil {
		early, _ := buffered.Peek(buffered.Reader.Buffered())
		client.Early = append([]byte(nil), early...)
	}
	g.adopt(client, err) // a bad handshake is answered already
}

func claimOf(r *http.Request) []wire.Request {
	if id := r.URL.Query().Get("client_id"); id != "" {
		return []wire.Request{{Type: "auth", ClientID: id[:min(len(id), 256)]}}
	}
	return nil
}

func (g *Gateway) adopt(client connection.Client, err error) {
	if err == nil {
		_, err = g.Connections.Spawn(connection.Spec(&g.sockets, client))
	}
	if err != nil && client.Socket != nil {
		_ = client.Socket.Close()
	}
}

func (g *Gateway) sse(w http.ResponseWriter, r *http.Request, id *access.Identity) error {
	if err := g.admit(r, id); err != nil {
		return err
	}
	requests, err := subscriptionsOf(r)
	for i := 0; i < len(requests) && err == nil && len(r.URL.Query()["subscribe"]) == 0; i++ {
		_, err = g.Channels.Allow(r.Context(), id, requests[i].Channel, requests[i].Keys)
	}
	if err != nil {
		return err
	}
	header := w.Header()
	header.Set("Content-Type", "text/event-stream")
	header.Set("Cache-Control", "no-cache, no-transform")
	header.Set("X-Accel-Buffering", "no") // or nginx holds the events back
	header.Set("Connection", "close")
	head := bytes.NewBufferString("HTTP/1.1 200 OK\r\n")
	_ = header.Write(head) // to memory
	socket, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(socket, "%s\r\n", head)
	g.adopt(connection.Client{Socket: socket, Format: wire.SSE, Identity: id, Requests: append(claimOf(r), requests...)}, err)
	return nil
}

// subscriptionsOf reads ?channel=NAME, and ?subscribe= with the JSON of a whole message, for a client that resumes several.
func subscriptionsOf(r *http.Request) (requests []wire.Request, err error) {
	query := r.URL.Query()
	epoch, seq, _ := strings.Cut(r.Header.Get("Last-Event-ID"), ":")
	for _, name := range query["channel"] {
		request := wire.Request{Type: "subscribe", Channel: strings.ToValidUTF8(name, "?"), Keys: keysOf(r), Epoch: epoch}
		if request.Seq, err = strconv.ParseInt(seq, 10, 64); err != nil {
			request.Epoch = ""
		}
		requests = append(requests, request)
	}
	for _, message := range query["subscribe"] {
		request, err := wire.ParseRequest([]byte(message))
		if err != nil {
			return nil, err
		}
		request.Type = "subscribe"
		requests = append(requests, request)
	}
	if len(query) == 0 || len(requests) > connection.MaxSubscriptions {
		return nil, wire.Errorf(wire.BadRequest, "name 1 to %d channels, as in /v1/sse?channel=sales", connection.MaxSubscriptions)
	}
	return requests, nil
}

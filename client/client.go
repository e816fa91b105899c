// Package client talks to a Troupe node over HTTP and WebSocket.
package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"troupe/codecs/wire"
)

// Client is safe for concurrent use.
type Client struct {
	url  string
	http *http.Client
	// Token, if set, is asked for one before each request and connection, and before one expires.
	Token func(context.Context) (string, error)
	// TLS is for https addresses. Change it before the first request.
	TLS *tls.Config
	// Connect opens the client's TCP connections. Set it before the first request.
	Connect func(ctx context.Context, network, address string) (net.Conn, error)
}

// New returns a client of the node at an address such as http://127.0.0.1:8080.
func New(address string) *Client {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = 64
	c := &Client{url: strings.TrimSuffix(address, "/"), http: &http.Client{Transport: transport}, Connect: transport.DialContext, TLS: &tls.Config{}}
	transport.TLSClientConfig, transport.ForceAttemptHTTP2 = c.TLS, false
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		return c.Connect(ctx, network, address)
	}
	return c
}

// URL returns the node's address.
func (c *Client) URL() string { return c.url }

// Do makes a request and returns the body of its answer. A refusal wraps a *wire.APIError.
func (c *Client) Do(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	token, err := c.token(ctx)
	if err != nil {
		return nil, err
	} else if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.explain(err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	return nil, c.refusal(response)
}

func (c *Client) refusal(response *http.Response) error {
	var refusal struct{ Error *wire.APIError }
	if json.NewDecoder(response.Body).Decode(&refusal) != nil || refusal.Error == nil {
		return fmt.Errorf("%s answered %s; is it a Troupe node?", c.url, response.Status)
	}
	if seconds, err := strconv.Atoi(response.Header.Get("Retry-After")); err == nil {
		return busy{refusal.Error, time.Duration(seconds) * time.Second}
	}
	return refusal.Error
}

// busy is a refusal that says when to try again.
type busy struct {
	error
	wait time.Duration
}

func (b busy) Unwrap() error { return b.error }

func (c *Client) token(ctx context.Context) (string, error) {
	if c.Token == nil {
		return "", nil
	}
	return c.Token(ctx)
}

func (c *Client) explain(err error) error {
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("no node answers at %s: %w", c.url, syscall.ECONNREFUSED)
	}
	return err
}

// Call is Do for an answer in JSON.
func (c *Client) Call(ctx context.Context, method, path string, body []byte, answer any) error {
	response, err := c.Do(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer response.Close()
	data, err := io.ReadAll(response)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, answer)
}

// Get is Call for a GET.
func (c *Client) Get(ctx context.Context, path string, answer any) error {
	return c.Call(ctx, http.MethodGet, path, nil, answer)
}

// Publish returns once the events in body, which is JSON, JSON Lines or CSV, are stored.
func (c *Client) Publish(ctx context.Context, topic string, body []byte) (int, error) {
	var answer struct{ Accepted int }
	err := c.Call(ctx, http.MethodPost, "/v1/topics/"+url.PathEscape(topic), body, &answer)
	return answer.Accepted, err
}

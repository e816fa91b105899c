package kafka

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A broker sends one batch whole even if it is larger than a fetch asks for.
const mostResponseBytes = 256 << 20

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("troupe"))

// conn is a connection to one broker with one request at a time. Every response reuses one buffer:
// the client allocates one each, and at millions of events a second that is most of a node's garbage.
// Its requests have fixed versions that brokers from 2.3 on accept, except that it fetches by topic id where it can.
type conn struct {
	net.Conn
	buf              []byte
	fetchesByTopicID bool
}

func (l *Log) dial(ctx context.Context, address string) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	dial := (&net.Dialer{}).DialContext
	if l.config.TLS != nil {
		dial = (&tls.Dialer{Config: l.config.TLS}).DialContext
	}
	socket, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: socket}
	err = c.negotiateFetchVersion(ctx)
	if err == nil && l.mechanism != nil {
		err = l.authenticate(ctx, c, address)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *conn) negotiateFetchVersion(ctx context.Context) error {
	versions := &kmsg.ApiVersionsResponse{}
	err := c.ask(ctx, &kmsg.ApiVersionsRequest{}, versions)
	c.fetchesByTopicID = slices.ContainsFunc(versions.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool {
		return api.ApiKey == kmsg.Fetch.Int16() && api.MaxVersion >= fetchByIDVersion
	})
	return err
}

// authenticate does not renew a session. A broker that limits them closes the connection, and the reader dials again.
func (l *Log) authenticate(ctx context.Context, c *conn, address string) error {
	agreed := &kmsg.SASLHandshakeResponse{Version: 1}
	if err := c.ask(ctx, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: l.mechanism.Name()}, agreed); err != nil {
		return err
	} else if agreed.ErrorCode != 0 {
		return kerr.ErrorForCode(agreed.ErrorCode)
	}
	session, message, err := l.mechanism.Authenticate(ctx, address)
	for done := false; err == nil && !done; {
		answer := &kmsg.SASLAuthenticateResponse{Version: 1}
		if err = c.ask(ctx, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: message}, answer); err == nil {
			err = kerr.ErrorForCode(answer.ErrorCode)
		}
		if err == nil {
			done, message, err = session.Challenge(answer.SASLAuthBytes)
		}
	}
	return err
}

// ask fills in a response that is valid until the next call. After an error the connection must be closed.
func (c *conn) ask(ctx context.Context, request kmsg.Request, response kmsg.Response) error {
	if err := c.SetDeadline(time.Now().Add(fetchWait + requestTimeout)); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = c.SetDeadline(time.Now()) })()
	c.buf = formatter.AppendRequest(c.buf[:0], request, 0)
	if _, err := c.Write(c.buf); err != nil {
		return err
	}
	const header = 8 // the size, and the request's number
	n, err := io.ReadAtLeast(c, c.buf[:cap(c.buf)], header)
	if err != nil {
		return err
	}
	size := 4 + int(binary.BigEndian.Uint32(c.buf))
	if size < n || size > mostResponseBytes {
		return fmt.Errorf("the broker announced an answer of %d bytes", size)
	}
	if size > cap(c.buf) {
		c.buf = append(make([]byte, 0, size+size/8), c.buf[:n]...)
	}
	if _, err := io.ReadFull(c, c.buf[n:size]); err != nil {
		return err
	}
	body := kbin.Reader{Src: c.buf[header:size]}
	if response.IsFlexible() {
		kmsg.SkipTags(&body) // of the header
	}
	return response.ReadFrom(body.Src)
}

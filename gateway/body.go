package gateway

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"
	"time"

	"troupe/actors/connection"
	"troupe/codecs/wire"
)

const (
	// MaxBody is the most bytes in a request's body, after any decompression.
	MaxBody = 64 << 20
	// inputBudget is the bytes of bodies and WebSocket messages that are held at once. Further ones wait.
	inputBudget = 4 * MaxBody
	// A client may pause this long in sending a body, or in taking an answer.
	sendPause, takePause = connection.StallTimeout, 2 * time.Minute
)

// newBodyReader returns a reader that fails when its client stalls.
func newBodyReader(w http.ResponseWriter, r *http.Request) io.Reader {
	return connection.NewStallReader(r.Body, http.NewResponseController(w).SetReadDeadline)
}

func tooLarge(limit int64) error {
	return wire.Errorf(wire.TooLarge, "the body is larger than the limit of %d MB", limit>>20)
}

// readBody holds part of the node's budget until release is called, which it must be even after an error.
func (g *Gateway) readBody(w http.ResponseWriter, r *http.Request, limit int64) (_ []byte, release func(), err error) {
	release = func() {}
	if r.ContentLength > limit {
		return nil, release, tooLarge(limit)
	}
	size, input := r.ContentLength, newBodyReader(w, r)
	if r.Header.Get("Content-Encoding") == "gzip" {
		if input, err = gzip.NewReader(input); err != nil {
			return nil, release, wire.Errorf(wire.BadRequest, "reading the body: %v", err)
		}
		size = -1
	}
	body, release, err := g.sockets.Budget.Read(r.Context(), input, size, limit)
	switch {
	case errors.Is(err, connection.ErrBudgetExhausted):
		return nil, release, err
	case err != nil:
		return nil, release, wire.Errorf(wire.BadRequest, "reading the body: %v", err)
	case int64(len(body)) > limit:
		return nil, release, tooLarge(limit)
	}
	return body, release, nil
}

// readJSON is for the small bodies of the admin API. It refuses a field that it does not know.
func readJSON(w http.ResponseWriter, r *http.Request, into any) error {
	const limit = 1 << 20
	body, err := io.ReadAll(io.LimitReader(newBodyReader(w, r), limit+1))
	if len(body) > limit {
		return tooLarge(limit)
	} else if len(body) == 0 {
		body = []byte("{}")
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	if err = cmp.Or(err, decoder.Decode(into)); err != nil {
		return wire.Errorf(wire.BadRequest, "the body is not the JSON that is expected: %.300s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// write gives up on a client that has stopped reading.
func write(w http.ResponseWriter, data []byte) (err error) {
	controller := http.NewResponseController(w)
	defer func() { _ = controller.SetWriteDeadline(time.Time{}) }()
	for part := range slices.Chunk(data, 64<<10) {
		if err = controller.SetWriteDeadline(time.Now().Add(takePause)); err == nil {
			_, err = w.Write(part)
		}
		if err != nil {
			return err
		}
	}
	return controller.Flush()
}

// discardBody follows a refusal. Many clients send all before they read, and would see only a broken connection.
func discardBody(w http.ResponseWriter, r *http.Request) {
	controller := http.NewResponseController(w)
	_ = controller.SetReadDeadline(time.Now().Add(sendPause)) // every HTTP/1 connection has deadlines
	if _, err := io.CopyN(io.Discard, r.Body, MaxBody+1); !errors.Is(err, io.EOF) {
		panic(http.ErrAbortHandler)
	}
	_ = controller.SetReadDeadline(time.Time{})
}

// fileIn returns the first file of a form, or any other body as it is.
func fileIn(body []byte, contentType string) []byte {
	kind, parameters, _ := mime.ParseMediaType(contentType)
	for form := multipart.NewReader(bytes.NewReader(body), parameters["boundary"]); kind == "multipart/form-data"; {
		part, err := form.NextPart()
		if err != nil {
			break
		} else if part.FileName() != "" {
			body, _ = io.ReadAll(part) // what is cut off is refused as damaged
			break
		}
	}
	return body
}

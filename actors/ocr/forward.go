package ocr

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"troupe/codecs/wire"
)

var forwardClient = &http.Client{
	Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// forward posts the picture to a service that answers as a node does, or with plain text.
func forward(ctx context.Context, p *Profile, data []byte) (result Result, err error) {
	const mostAnswer = 16 << 20
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.Forward, bytes.NewReader(data))
	if err != nil {
		return result, errors.New("the address of the OCR service is not valid")
	}
	request.Header.Set("Content-Type", strings.Replace(http.DetectContentType(data), "application/octet-stream", "image/tiff", 1))
	maps.Copy(request.Header, p.Headers)
	response, err := forwardClient.Do(request)
	if err != nil { // the details would tell a client of the network behind the node
		return result, errors.New("the OCR service cannot be reached")
	}
	defer response.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, mostAnswer))
	var answer struct {
		Result
		Text *string `json:"text"`
	}
	switch status := response.StatusCode; {
	case status == http.StatusRequestEntityTooLarge:
		return result, wire.Errorf(wire.TooLarge, "the picture is too large for the OCR service")
	case status == http.StatusBadRequest || status == http.StatusUnsupportedMediaType || status == http.StatusUnprocessableEntity:
		return result, wire.Errorf(wire.BadRequest, "the OCR service cannot read the picture")
	case status != http.StatusOK:
		return result, fmt.Errorf("the OCR service failed, with the status %d", status)
	case err != nil:
		return result, fmt.Errorf("the OCR service's answer broke off, or has more than %d MiB", mostAnswer>>20)
	case json.Unmarshal(body, &answer) == nil && answer.Text != nil:
		result, result.Text = answer.Result, *answer.Text
	case strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain"):
		result.Text = string(body)
	default:
		return result, errors.New("the OCR service's answer has no text")
	}
	result.Words = append([]Word{}, result.Words...)
	return result, nil
}

package gateway

import (
	"cmp"
	"errors"
	"net/http"

	"troupe/codecs/picture"
	"troupe/codecs/wire"
	"troupe/engine/access"
	"troupe/engine/admission"
)

func (g *Gateway) readText(w http.ResponseWriter, r *http.Request, id *access.Identity) error {
	query := r.URL.Query()
	name := query.Get("profile")
	if g.OCR != nil {
		name = cmp.Or(name, g.OCR.Profiles[0].Name)
	}
	if err := id.Check(access.OCR, name); err != nil {
		return err
	} else if g.OCR == nil {
		return wire.Errorf(wire.NotFound, "this node has no OCR; add `ocr: {}` to its configuration")
	} else if r.ContentLength > picture.MaxBytes {
		return tooLarge(picture.MaxBytes)
	} else if g.drained.Load() {
		return errDrained
	}
	profile, err := g.OCR.Profile(name)
	if err != nil {
		return err
	}
	timeout, err := timeoutOf(query, profile.Timeout, profile.Timeout)
	if err != nil {
		return err
	}
	release := func() {}
	defer func() { release() }()
	result, err := g.OCR.Read(r.Context(), profile, requestOf(id, g.clientOf(r), 0), timeout, func() (data []byte, err error) {
		if data, release, err = g.readBody(w, r, picture.MaxBytes); err != nil {
			return nil, err
		}
		return fileIn(data, r.Header.Get("Content-Type")), nil
	})
	if refusal, ok := errors.AsType[*admission.Refusal](err); ok {
		return toAPIError(refusal)
	} else if err != nil {
		return err
	}
	return reply(w, result)
}

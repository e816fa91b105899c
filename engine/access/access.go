// Package access decides what a token's claims allow: which names, and within them, which rows and fields.
package access

import (
	"encoding/json"
	"path"
	"slices"
	"strings"
	"time"

	"troupe/codecs/wire"
)

// The actions that a grant can name.
const (
	Subscribe = "subscribe"
	Publish   = "publish"
	Video     = "video"
	OCR       = "ocr"
	Admin     = "admin"
)

// TopicPrefix starts the name under which a topic is subscribed to.
const TopicPrefix = "topic:"

// Actions lists them.
var Actions = []string{Subscribe, Publish, Video, OCR, Admin}

// Grant allows one action on the names that match a pattern. Keys and Fields limit it unless they are nil.
type Grant struct {
	Action string `json:"action"`
	Name   string `json:"name"`
	// Each key is a value of the first key field, or an array of values of the first few.
	Keys   []json.RawMessage `json:"keys,omitzero"`
	Fields []string          `json:"fields,omitzero"`
}

// Identity is who a client is and what it may do.
type Identity struct {
	Tenant, Subject string
	// Priority gets OCR under overload.
	Priority bool
	Expires  time.Time // zero for never
	Grants   []Grant
}

// Anyone is every client of a node that has no secret.
var Anyone = &Identity{Grants: []Grant{{Action: Subscribe, Name: "*"}, {Action: Publish, Name: "*"}, {Action: Video, Name: "*"}, {Action: OCR, Name: "*"}, {Action: Admin, Name: "*"}}}

// Name says who it is, for records of what it has done. It is empty on a node that asks for no tokens.
func (id *Identity) Name() string { return strings.Trim(id.Tenant+"/"+id.Subject, "/") }

// Expired reports whether the token has run out.
func (id *Identity) Expired(now time.Time) bool {
	return !id.Expires.IsZero() && !now.Before(id.Expires)
}

func (id *Identity) matching(action, name string) []Grant {
	return slices.DeleteFunc(slices.Clone(id.Grants), func(g Grant) bool {
		matches, _ := path.Match(g.Name, name)                                                     // a bad pattern matches nothing
		sameKind := strings.HasPrefix(name, TopicPrefix) == strings.HasPrefix(g.Name, TopicPrefix) // so that t* is only pipelines
		matches = (matches && sameKind && name != "*") || g.Name == "*"
		// Limits that mean nothing for an action must not widen into no limit.
		return g.Action != action || !matches || (action != Subscribe && g.Fields != nil) || (action != Subscribe && action != Publish && g.Keys != nil)
	})
}

// Check refuses unless some grant covers the name, if only in part. The name "*" needs a grant for everything.
func (id *Identity) Check(action, name string) error {
	if len(id.matching(action, name)) == 0 {
		return wire.Errorf(wire.Forbidden, "the token does not grant %s on %.100q", action, name)
	}
	return nil
}

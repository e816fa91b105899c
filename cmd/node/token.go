package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/golang-jwt/jwt/v5"

	"troupe/codecs/settings"
	"troupe/codecs/value"
	"troupe/engine/access"
	"troupe/gateway"
)

type tokenCommand struct {
	Subscribe     []string      `placeholder:"PATTERN" help:"Views and topic:NAME feeds that it may read."`
	Publish       []string      `placeholder:"PATTERN" help:"Topics that it may write."`
	Video         []string      `placeholder:"PATTERN" help:"Video streams that it may send and watch."`
	OCR           []string      `name:"ocr" placeholder:"PATTERN" help:"OCR profiles that it may use."`
	Priority      bool          `help:"Let it have OCR first under overload."`
	Admin         bool          `help:"Let it use /admin and /metrics."`
	Keys          []string      `placeholder:"KEY" help:"Limit --subscribe and --publish to these keys."`
	Fields        []string      `placeholder:"FIELD" help:"Limit --subscribe to these fields."`
	Grant         []string      `sep:"none" placeholder:"JSON" help:"Add a grant, written out."`
	Sub           string        `default:"client" help:"Who it is for."`
	Tenant        string        `help:"The tenant that it belongs to."`
	TTL           time.Duration `name:"ttl" default:"1h" help:"How long it lasts."`
	TokenIssuer   string        `placeholder:"ISS" help:"Its issuer."`
	TokenAudience string        `placeholder:"AUD" help:"Its audience."`
	SecretFile    string        `placeholder:"FILE" predictor:"file" help:"Read the secret from this file instead of TROUPE_SECRET."`
}

func (c *tokenCommand) Run(parsed *kong.Context) error {
	for _, given := range parsed.Path { // as from a shell variable that is not set
		if f := given.Flag; f != nil && (f.Name == "keys" || f.Name == "fields") && f.Target.Len() == 0 {
			return fmt.Errorf("--%s is empty, which would be no limit", f.Name)
		}
	}
	key, err := secret("TROUPE_SECRET", c.SecretFile)
	if err != nil {
		return err
	} else if key == "" {
		return errors.New("set TROUPE_SECRET to the node's secret")
	}
	grants, err := c.grants()
	if err != nil {
		return err
	}
	token, err := c.sign(key, grants)
	if err == nil {
		fmt.Println(token)
	}
	return err
}

func (c *tokenCommand) grants() (grants []access.Grant, err error) {
	var keys []json.RawMessage
	for _, key := range c.Keys {
		keys = append(keys, value.AppendQuoted(nil, key))
	}
	for _, name := range c.Subscribe {
		grants = append(grants, access.Grant{Action: access.Subscribe, Name: name, Keys: keys, Fields: c.Fields})
	}
	for _, name := range c.Publish {
		grants = append(grants, access.Grant{Action: access.Publish, Name: name, Keys: keys})
	}
	for _, name := range c.Video {
		grants = append(grants, access.Grant{Action: access.Video, Name: name})
	}
	for _, name := range c.OCR {
		grants = append(grants, access.Grant{Action: access.OCR, Name: name})
	}
	if c.Admin {
		grants = append(grants, access.Grant{Action: access.Admin, Name: "*"})
	}
	for _, text := range c.Grant {
		var grant access.Grant
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.DisallowUnknownFields() // a misspelled limit would be no limit
		if err := decoder.Decode(&grant); err != nil {
			return nil, fmt.Errorf("--grant %s: %w", text, err)
		} else if !slices.Contains(access.Actions, grant.Action) {
			return nil, fmt.Errorf("unknown action %q; %s", grant.Action, settings.Suggest(grant.Action, access.Actions))
		}
		grants = append(grants, grant)
	}
	if grants == nil {
		return nil, errors.New("say what the token allows, as in --subscribe sales, --publish orders or --admin")
	}
	return grants, nil
}

func (c *tokenCommand) sign(key string, grants []access.Grant) (string, error) {
	claims := gateway.Claims{Tenant: c.Tenant, Grants: grants}
	claims.Subject, claims.Issuer, claims.ExpiresAt = c.Sub, c.TokenIssuer, jwt.NewNumericDate(time.Now().Add(c.TTL))
	if c.Priority {
		claims.Priority = true
	}
	if c.TokenAudience != "" {
		claims.Audience = []string{c.TokenAudience}
	}
	return claims.Sign(key)
}

// ownToken makes tokens for everything, for a command that has the secret anyway.
func ownToken(key, issuer, audience string) func(context.Context) (string, error) {
	if key == "" {
		return nil
	}
	c := tokenCommand{Sub: "troupe", TTL: 24 * time.Hour, TokenIssuer: issuer, TokenAudience: audience}
	return func(context.Context) (string, error) { return c.sign(key, access.Anyone.Grants) }
}

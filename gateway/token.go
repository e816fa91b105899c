package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/time/rate"

	"troupe/codecs/wire"
	"troupe/engine/access"
)

// Tokens says which JWTs a node accepts. With neither a secret nor a key set, it asks for none.
type Tokens struct {
	// Secret checks tokens signed with HS256.
	Secret string
	// JWKS is the address or file of a set of public keys.
	JWKS string
	// If set, these must be a token's iss and among its aud.
	Issuer, Audience string
}

// Required reports whether clients need a token.
func (t Tokens) Required() bool { return t.Secret != "" || t.JWKS != "" }

// Claims is a token's contents.
type Claims struct {
	jwt.RegisteredClaims
	Tenant   string         `json:"tenant,omitempty"`
	Priority any            `json:"priority,omitempty"`
	Grants   []access.Grant `json:"grants"`
}

// Sign returns the claims as a token.
func (c Claims) Sign(secret string) (string, error) {
	return jwt.NewWithClaims(jwt.SigningMethodHS256, c).SignedString([]byte(secret))
}

// notBeforeLeeway is how far an issuer's clock may be ahead of the node's. It does not extend a token's exp.
const notBeforeLeeway = time.Minute

type verifier struct {
	Tokens
	parser *jwt.Parser
	keys   keyfunc.Keyfunc
}

// newVerifier keeps a key set at an address fresh until ctx ends.
func newVerifier(ctx context.Context, t Tokens) (v *verifier, err error) {
	v = &verifier{Tokens: t}
	methods := []string{}
	if t.Secret != "" {
		methods = append(methods, "HS256")
	}
	if t.JWKS != "" {
		methods = append(methods, "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
		if v.keys, err = loadKeys(ctx, t.JWKS); err != nil {
			return nil, fmt.Errorf("--jwks: %w", err)
		}
	}
	options := []jwt.ParserOption{
		jwt.WithValidMethods(methods), jwt.WithExpirationRequired(), jwt.WithIssuer(t.Issuer),
		jwt.WithLeeway(notBeforeLeeway),
	}
	if t.Audience != "" {
		options = append(options, jwt.WithAudience(t.Audience))
	}
	v.parser = jwt.NewParser(options...)
	return v, nil
}

func loadKeys(ctx context.Context, source string) (keyfunc.Keyfunc, error) {
	if !strings.Contains(source, "://") {
		set, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		return keyfunc.NewJWKSetJSON(set)
	}
	if request, err := http.NewRequest(http.MethodGet, source, nil); err != nil || (request.URL.Scheme != "https" && !IsLoopback(request.URL.Hostname())) {
		return nil, errors.New("the address must start with https://, or anyone on the way could add a key")
	}
	return keyfunc.NewDefaultOverrideCtx(ctx, []string{source}, keyfunc.Override{
		HTTPTimeout: 5 * time.Second, RefreshUnknownKID: rate.NewLimiter(rate.Every(10*time.Second), 1), RateLimitWaitMax: 5 * time.Second,
	})
}

// Authenticate implements connection.Host.
func (v *verifier) Authenticate(token string) (*access.Identity, error) {
	if !v.Required() {
		return access.Anyone, nil
	}
	if token == "" {
		return nil, wire.Errorf(wire.Unauthorized, "this node needs a token; `troupe token` makes one")
	}
	var claims Claims
	_, err := v.parser.ParseWithClaims(token, &claims, func(t *jwt.Token) (any, error) {
		if t.Method == jwt.SigningMethodHS256 {
			return []byte(v.Secret), nil
		}
		return v.keys.Keyfunc(t)
	})
	expiredWithinLeeway := err == nil && !time.Now().Before(claims.ExpiresAt.Time) // the parser applies it to exp too
	if expiredWithinLeeway || errors.Is(err, jwt.ErrTokenExpired) {
		return nil, wire.Errorf(wire.TokenExpired, "the token has expired")
	} else if err != nil {
		return nil, wire.Errorf(wire.Unauthorized, "%.300v", err)
	}
	return &access.Identity{Priority: isPriority(claims.Priority), Tenant: claims.Tenant, Subject: claims.Subject, Expires: claims.ExpiresAt.Time, Grants: claims.Grants}, nil
}

// isPriority takes true, a number above zero, or "high".
func isPriority(claim any) bool {
	number, _ := claim.(float64)
	return number > 0 || claim == true || claim == "high" || claim == "true"
}

// tokenOf takes the token from the address only where a browser cannot set a header.
func tokenOf(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	if r.URL.Path == "/v1/sse" || r.URL.Path == "/ws" || strings.HasPrefix(r.URL.Path, "/cv-stream/") {
		return r.URL.Query().Get("token")
	}
	return ""
}

package gateway

import (
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"troupe/codecs/wire"
)

// IsLoopback reports whether a host name or address, with no port, can only mean this machine.
func IsLoopback(host string) bool {
	host = strings.ToLower(host)
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || net.ParseIP(host).IsLoopback()
}

// guard keeps foreign web pages from using a browser to reach the node: directly, which shows in
// Origin, or by pointing their own name at this machine, which shows in Host. Where there are
// tokens, the second gains nothing.
func (g *Gateway) guard(next http.Handler) http.Handler {
	return route(func(w http.ResponseWriter, r *http.Request) error {
		if r.ContentLength != 0 { // the server itself reads a body that no route has
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(sendPause))
		}
		header := w.Header()
		header.Set("X-Content-Type-Options", "nosniff")
		if host := (&url.URL{Host: r.Host}); !g.Required() && !IsLoopback(host.Hostname()) && !g.allowed("http://"+r.Host) && !g.allowed("https://"+r.Host) {
			return wire.Errorf(wire.Forbidden, "this node does not answer to the name %.100q; add its address to --allow-origin", r.Host)
		}
		origin := r.Header.Get("Origin")
		if origin == "" {
			next.ServeHTTP(w, r)
			return nil
		}
		if page, err := url.Parse(origin); err != nil || (!IsLoopback(page.Hostname()) && page.Host != r.Host && !g.allowed(origin)) {
			return wire.Errorf(wire.Forbidden, "pages from %.100q may not use this node; see --allow-origin", origin)
		}
		header.Set("Access-Control-Allow-Origin", origin)
		header.Set("Access-Control-Expose-Headers", "Retry-After")
		header.Set("Vary", "Origin")
		if r.Method != http.MethodOptions {
			next.ServeHTTP(w, r)
			return nil
		}
		header.Set("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE")
		header.Set("Access-Control-Allow-Headers", "Authorization, Content-Type, Content-Encoding, Last-Event-ID")
		w.WriteHeader(http.StatusNoContent)
		return nil
	})
}

func (g *Gateway) allowed(origin string) bool {
	return slices.ContainsFunc(g.AllowOrigins, func(allowed string) bool { return strings.EqualFold(strings.TrimSuffix(allowed, "/"), origin) })
}

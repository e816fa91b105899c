package gateway

import (
	"embed"
	"net/http"
	"regexp"
	"strings"
)

//go:embed page
var page embed.FS

// serveConsole serves what is built from web/console. Only map tiles may come from elsewhere.
func (g *Gateway) serveConsole(mux *http.ServeMux) {
	policy := "default-src 'self'; base-uri 'none'; frame-ancestors 'none'; media-src blob:; img-src data: blob: " + TileOrigin(g.MapTiles)
	files, _ := page.ReadDir("page") // it is embedded
	for _, file := range files {
		mux.HandleFunc("GET /"+strings.Replace(file.Name(), "index.html", "{$}", 1), func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Security-Policy", policy)
			http.ServeFileFS(w, r, page, "page/"+file.Name())
		})
	}
}

var tileAddress = regexp.MustCompile(`^https?://[A-Za-z0-9.:-]+/`)

// TileOrigin returns the origin in an address of map tiles, or "" if it is none.
func TileOrigin(address string) string {
	if !strings.Contains(address, "{z}") {
		return ""
	}
	return tileAddress.FindString(address)
}

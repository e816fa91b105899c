package config

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"troupe/actors/ocr"
	"troupe/codecs/settings"
)

var defaultProfiles = []ocr.Profile{
	{Name: "id_card", Cost: 1, Layout: ocr.Layouts["block"], Timeout: 10 * time.Second},
	{Name: "table", Cost: 3, Layout: ocr.Layouts["block"], Timeout: 30 * time.Second},
	{Name: "handwriting", Cost: 5, Layout: ocr.Layouts["auto"], Timeout: 30 * time.Second},
}

var languageName = regexp.MustCompile(`^\w+$`)

// parseOCR returns nil if the section is absent. A profile that has a default's name starts from that.
func parseOCR(node settings.Node) *ocr.Settings {
	if !node.Present() {
		return nil
	}
	node.Allow("workers", "profiles")
	s := &ocr.Settings{Workers: node.Get("workers").Count(1024)}
	entries := node.Get("profiles").Entries()
	if entries == nil {
		for _, p := range defaultProfiles {
			entries = append(entries, node.Get("profiles", p.Name))
		}
	}
	for _, entry := range entries {
		s.Profiles = append(s.Profiles, parseProfile(entry))
	}
	return s
}

func parseProfile(node settings.Node) ocr.Profile {
	checkName(node)
	node.Allow("cost", "languages", "layout", "timeout", "forward", "headers", "concurrency")
	p := ocr.Profile{Name: node.Name(), Cost: 1, Layout: ocr.Layouts["auto"], Timeout: 30 * time.Second}
	if i := slices.IndexFunc(defaultProfiles, func(d ocr.Profile) bool { return d.Name == p.Name }); i >= 0 {
		p = defaultProfiles[i]
	}
	layouts := slices.Sorted(maps.Keys(ocr.Layouts))
	if choice := node.Get("layout").Choice(layouts...); choice > 0 {
		p.Layout = ocr.Layouts[layouts[choice-1]]
	}
	p.Cost, p.Timeout = node.Get("cost").Number(p.Cost, 0.01, 1e6), cmp.Or(positive(node.Get("timeout")), p.Timeout)
	p.Languages = cmp.Or(strings.Join(node.Get("languages").List(), "+"), "eng+chi_sim")
	for language := range strings.SplitSeq(p.Languages, "+") {
		if !languageName.MatchString(language) {
			node.Get("languages").Failf("%q is not one of Tesseract's names, such as eng or chi_sim", language)
		}
	}
	p.Forward, p.Concurrency, p.Headers = webAddress(node.Get("forward")), cmp.Or(node.Get("concurrency").Count(1024), 8), http.Header{}
	for _, header := range node.Get("headers").Entries() {
		p.Headers.Set(header.Name(), header.Text())
	}
	return p
}

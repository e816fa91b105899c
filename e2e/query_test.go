package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"troupe/gateway"
)

func TestReadingATopicByTimeRange(t *testing.T) {
	t.Parallel()
	n := runNode(t, "topics: {$P.in: {partitions: 1}}\n"+counting("size: 1h, idle: 50ms", "timezone: Asia/Shanghai"))
	for day := 1; day <= 4; day++ {
		n.send(fmt.Sprintf(`{"ts":"2025-03-0%[1]dT00:00:00+08:00","day":%[1]d}`, day))
	}
	n.send(`{"ts":"unreadable","day":5}`)
	n.awaitText("/v1/topics/$P.windows", "2025-03-03T16:00:00Z")
	now := time.Now().Add(time.Millisecond).UnixMilli()
	time.Sleep(5 * time.Millisecond)
	n.request(http.MethodPost, "/v1/topics/$P.plain", `{"day":6}`)
	for query, expected := range map[string]string{
		"$P.in":                               "[1 2 3 4 5]",
		"$P.in?from=2025-03-02&to=2025-03-04": "[2 3]",
		"$P.in?from=2025-03-02T00:00:00Z":     "[3 4]",
		"$P.in?to=2025-03-02":                 "[1]",
		"$P.in?from=2025-03-04&by=arrival":    "[1 2 3 4 5]",
		"$P.in?from=end":                      "[]",
		"$P.windows?from=2025-03-03":          "[2 3]", // in UTC
		fmt.Sprint("$P.plain?from=", now):     "[6]",
		fmt.Sprint("$P.plain?to=", now):       "[]",
	} {
		actual := captured(`(?:"day":|"window_start":"2025-03-0)(\d)`, strings.Join(n.topic(query), "\n"))
		if fmt.Sprint(actual) != expected {
			t.Errorf("%s has the days %v, expected %s", query, actual, expected)
		}
	}
	for query, expected := range map[string]string{
		"$P.in?from=yesterday":                "from ",
		"$P.in?from=2025-03-02&to=2025-03-02": "from must be before to",
		"$P.in?by=size":                       "event_time or arrival",
		"$P.plain?by=event_time":              "needs a pipeline",
		"$P.in?follow=yes":                    "true or false",
		"$P.in?to=2025-03-02&to=2025-03-03":   "more than once",
		"$P.in?to=%zz":                        "malformed",
		"$P.in?form=end":                      `did you mean \"from\"?`,
	} {
		must(t, contains(n.get("/v1/topics/"+query), "400 ", expected))
	}
}

func TestEveryRouteRefusesAnUnknownQueryParameter(t *testing.T) {
	t.Parallel()
	n := runNode(t, "")
	for _, pattern := range gateway.Routes() {
		method, path, _ := strings.Cut(regexp.MustCompile(`\{.*?\}`).ReplaceAllString(pattern, "x"), " ")
		must(t, contains(n.request(method, path+"?colour=red", ""), "400 ", `unknown query parameter \"colour\"`))
	}
}

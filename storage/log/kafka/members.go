package kafka

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"troupe/storage/log"
)

// A group member's client id is this prefix and its Config.Fingerprint.
const memberClientIDPrefix = "troupe-"

// Groups implements log.Log.
func (l *Log) Groups(ctx context.Context, match func(name string) bool) (map[string][]log.Member, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	listed, err := l.admin.ListGroups(ctx)
	names := slices.DeleteFunc(listed.Groups(), func(name string) bool { return !match(name) })
	if err != nil || len(names) == 0 {
		return nil, l.explain("listing the consumer groups", err)
	}
	described, err := l.admin.DescribeGroups(ctx, names...)
	groups := map[string][]log.Member{}
	for name, group := range described {
		groups[name] = nil
		for _, member := range group.Members {
			if member.InstanceID == nil { // every node is a static member
				continue
			}
			_, fingerprint, _ := strings.Cut(member.ClientID, memberClientIDPrefix)
			host := strings.TrimPrefix(member.ClientHost, "/")
			groups[name] = append(groups[name], log.Member{Name: *member.InstanceID, Host: host, Fingerprint: fingerprint})
		}
	}
	return groups, l.explain("describing the consumer groups", cmp.Or(err, described.Error()))
}

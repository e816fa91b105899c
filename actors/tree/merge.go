package tree

import "slices"

var organisers = []string{"group", "pipeline", "alarm", "view", "keyed", "source", "sink", "webhook", "registry-feed"}

// Merge joins several nodes' answers to one query. Actors that only organise others, which every node
// has, become one. Any other path that is on two nodes is listed twice.
func Merge(infos []Info, limit int) Info {
	merged := infos[0]
	if len(infos) == 1 {
		return merged
	}
	var children []Info
	for i, info := range infos {
		children = append(children, info.Children...)
		if i > 0 {
			merged.Mailbox, merged.Processed, merged.Restarts = merged.Mailbox+info.Mailbox, merged.Processed+info.Processed, merged.Restarts+info.Restarts
			merged.ChildCount, merged.Node = merged.ChildCount+info.ChildCount, merged.Node+","+info.Node
		}
		if info.FailedAt.After(merged.FailedAt) {
			merged.LastFailure, merged.FailedAt = info.LastFailure, info.FailedAt
		}
		merged.Down, merged.Next = merged.Down || info.Down, max(merged.Next, info.Next)
	}
	name := func(child Info) string { return child.Path[len(merged.Path)+1:] }
	slices.SortStableFunc(children, func(a, b Info) int { return CompareNames(name(a), name(b)) })
	merged.Children = []Info{}
	for names := 0; len(children) > 0 && names < limit; names++ {
		same := slices.IndexFunc(children, func(child Info) bool { return child.Path != children[0].Path })
		if same < 0 {
			same = len(children)
		}
		if kind := children[0].Kind; slices.Contains(organisers, kind) {
			merged.Children, merged.ChildCount = append(merged.Children, Merge(children[:same], limit)), merged.ChildCount-(same-1)
		} else {
			merged.Children = append(merged.Children, children[:same]...)
		}
		children = children[same:]
	}
	if len(children) > 0 || merged.Next != "" {
		merged.Next = name(merged.Children[len(merged.Children)-1])
	}
	return merged
}

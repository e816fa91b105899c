package node

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"troupe/actors/pipeline"
	"troupe/actors/tree"
	"troupe/cluster/membership"
	"troupe/gateway"
)

// transport delivers to actors here or, in a cluster, on other nodes.
type transport struct {
	*tree.Tree
	cluster   *membership.Cluster
	findActor func(path string) *tree.Ref
}

func (n *Node) newTransport() transport { return transport{n.tree, n.cluster, n.findActor} }

// findActor returns the actor that a message is addressed to, or nil. A pipeline's shards are found through its stages,
// since the name in the tree passes from one build to the next.
func (n *Node) findActor(path string) *tree.Ref {
	address, isShard := strings.CutPrefix(path, "/node/pipelines/")
	if !isShard {
		return n.tree.Find(path)
	}
	name, _, _ := strings.Cut(address, "/")
	name, _, _ = strings.Cut(name, "@")
	topology := n.topology.Load()
	for _, stage := range []*pipeline.Pipeline{topology.Pipelines[name], topology.Rebuilds[name]} {
		if stage == nil {
			continue
		}
		ref := stage.FindShard(path)
		if ref != nil {
			return ref
		}
	}
	return nil
}

func (p transport) Deliver(node, path string, message proto.Message) {
	if node == "" || node == p.Node() {
		inbox{findActor: p.findActor}.Deliver(path, message)
	}
	if node != p.Node() && p.cluster != nil {
		p.cluster.Deliver(node, path, message)
	}
}

// inbox takes what other nodes send.
type inbox struct {
	*gateway.Gateway
	findActor func(path string) *tree.Ref
}

func (i inbox) Deliver(path string, message proto.Message) {
	if ref := i.findActor(path); ref != nil {
		ref.Offer(message)
	}
}

package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"troupe/gateway"
	"troupe/storage/log"
)

// This file keeps a node out of the consumer groups of another deployment on the same Kafka.

var errForeignGroup = errors.New("this node is not a member of the cluster that runs it")

const (
	// A killed node stays in its groups for its 6 s session, so only a member that outlasts this is running.
	foreignMemberTimeout   = 10 * time.Second
	membershipPollInterval = 250 * time.Millisecond
	// gateTimeout is the longest that a call waits for the membership check.
	gateTimeout = 10 * time.Second
)

// listGroupNames returns the names, as log.GetComponentName returns them, of the groups that the node would join.
func (n *Node) listGroupNames(components []*component) (names []string) {
	for _, p := range components {
		names = append(names, p.groupName)
	}
	if n.config.Video.Cameras != nil && n.options.has(gateway.RoleVision) {
		names = append(names, "cameras")
	}
	return names
}

// checkMembership returns errForeignGroup if only nodes outside this node's cluster run one of components.
func (n *Node) checkMembership(ctx context.Context, components []string) error {
	groups, err := n.log.Groups(ctx, func(group string) bool { return slices.Contains(components, log.GetComponentName(group)) })
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		members := groups[group]
		if len(members) > 0 && !n.isOwnGroup(members) {
			return fmt.Errorf("%s is running on node %s at %s, and %w. To join that cluster, set --cluster-listen, "+
				"--seeds and its TROUPE_CLUSTER_SECRET. To run a separate deployment on the same Kafka, set --namespace",
				log.GetComponentName(group), members[0].Name, members[0].Host, errForeignGroup)
		}
	}
	return err
}

// isOwnGroup reports whether members has this node, as it may after a crash, or else a node of its cluster: one that
// gossip has shown it, or one with the same seeds and secret, since a node may restart while it is cut off from the others.
func (n *Node) isOwnGroup(members []log.Member) bool {
	for _, member := range members {
		if member.Name == n.options.Name {
			return member.Fingerprint == "" || member.Fingerprint == n.options.Kafka.Fingerprint
		}
	}
	peers := n.alive()
	return slices.ContainsFunc(members, func(member log.Member) bool {
		return slices.Contains(peers, member.Name) || (n.cluster != nil && member.Fingerprint == n.options.Kafka.Fingerprint)
	})
}

// openMembershipGate stops the node if it is refused.
func (n *Node) openMembershipGate(ctx context.Context, components []string, fail func(error)) {
	err := n.awaitMembership(ctx, components)
	if err != nil {
		fail(err)
	}
	n.membership.decide(err)
}

// awaitMembership returns nil once checkMembership passes. It waits without limit while Kafka is unavailable, and while
// the node has reached none of its seeds, since nodes may start in any order.
func (n *Node) awaitMembership(ctx context.Context, components []string) error {
	deadline, lastWarning := time.Now().Add(foreignMemberTimeout), ""
	for {
		err := n.checkMembership(ctx, components)
		if err == nil || ctx.Err() != nil {
			return err
		}
		n.membership.setReason(err)
		if !errors.Is(err, errForeignGroup) || (n.cluster != nil && n.cluster.IsIsolated()) {
			deadline = time.Now().Add(foreignMemberTimeout)
		} else if time.Now().After(deadline) {
			return fmt.Errorf("refusing to start: %w", err)
		}
		if err.Error() != lastWarning {
			lastWarning = err.Error()
			n.options.Logger.Warn("waiting to join the consumer groups", "reason", err)
		}
		time.Sleep(membershipPollInterval)
	}
}

// membershipGate is a log that alters and deletes nothing until the membership check has passed.
// It has no Join of its own, since whatever joins a group calls Ensure first.
type membershipGate struct {
	log.Log
	computes bool // the node has the compute role
	// checked is closed at the first result of the check, and decided at the last.
	checked, decided chan struct{}
	closeChecked     func()

	mu     sync.Mutex
	reason error // nil once the check has passed
}

func newMembershipGate(l log.Log, options Options) *membershipGate {
	gate := &membershipGate{
		Log: l, computes: options.has(gateway.RoleCompute), checked: make(chan struct{}), decided: make(chan struct{}),
		reason: errors.New("no answer yet from Kafka about the consumer groups"),
	}
	gate.closeChecked = sync.OnceFunc(func() { close(gate.checked) })
	return gate
}

func (g *membershipGate) setReason(reason error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reason = reason
	if reason == nil || errors.Is(reason, errForeignGroup) {
		g.closeChecked()
	}
}

// decide opens the gate if reason is nil, and otherwise fails every call.
func (g *membershipGate) decide(reason error) {
	g.setReason(reason)
	g.closeChecked()
	close(g.decided)
}

func (g *membershipGate) getReason() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.reason
}

func (g *membershipGate) wait(ctx context.Context, until <-chan struct{}) error {
	select {
	case <-until:
	case <-ctx.Done():
	case <-time.After(gateTimeout):
	}
	return g.getReason()
}

// Ensure lets a node without the compute role take events while it waits for its seeds, but not change a topic's settings.
func (g *membershipGate) Ensure(ctx context.Context, topic log.Topic) (log.Topic, error) {
	until := g.checked
	if g.computes {
		until = g.decided
	}
	err := g.wait(ctx, until)
	if err == nil {
		return g.Log.Ensure(ctx, topic)
	} else if g.computes || !errors.Is(err, errForeignGroup) {
		return topic, err
	}
	_, err = g.Ends(ctx, topic.Name)
	if !errors.Is(err, log.ErrNoTopic) {
		topic = log.Topic{Name: topic.Name}
	}
	return g.Log.Ensure(ctx, topic)
}

func (g *membershipGate) Drop(ctx context.Context, group log.Group) error {
	err := g.wait(ctx, g.decided)
	if err != nil {
		return err
	}
	return g.Log.Drop(ctx, group)
}

func (g *membershipGate) OpenEphemeralTopic(ctx context.Context, name string, partitions int) (log.EphemeralTopic, error) {
	err := g.wait(ctx, g.decided)
	if err != nil {
		return nil, err
	}
	return g.Log.OpenEphemeralTopic(ctx, name, partitions)
}

// checkReady returns why a node with the compute role has not started its components, or nil. The receiver may be nil.
func (g *membershipGate) checkReady() error {
	if g == nil || !g.computes {
		return nil
	}
	return g.getReason()
}

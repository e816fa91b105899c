package membership

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"google.golang.org/protobuf/proto"

	"troupe/codecs/peer"
	"troupe/codecs/stored"
)

// ErrNameUsed means that an older node has this one's name.
var ErrNameUsed = errors.New("another node has this name")

const (
	joinEvery = 2 * time.Second
	// A failed node is called on for this long, in case no seed is on its side of a split.
	forgetAfter = 24 * time.Hour
)

// Join calls on each seed and failed node that is not a member. memberlist does not do so by itself,
// so without this a long split would never heal. It fails only if this node's name is taken.
func (m *Cluster) Join(ctx context.Context) (unreached error, err error) {
	var calling sync.WaitGroup
	strangers := m.strangers(ctx)
	failures := make([]error, len(strangers))
	for i, address := range strangers {
		calling.Go(func() { _, failures[i] = m.gossip.Join([]string{address}) })
	}
	calling.Wait()
	for len(m.conflicts) > 0 {
		other := <-m.conflicts
		if profileOf(&other).Started > m.profile.Started {
			continue
		}
		// It may only be this node's own past, at an address that it has left.
		if _, err := m.gossip.Ping(other.Name, &net.UDPAddr{IP: other.Addr, Port: int(other.Port)}); err == nil {
			return nil, fmt.Errorf("%w: %s is running at %s; choose another with --name", ErrNameUsed, other.Name, other.Address())
		}
	}
	unreached = errors.Join(failures...)
	m.hasUnreached.Store(unreached != nil)
	return unreached, nil
}

// IsIsolated reports whether the node knows of others, and has reached none of them.
func (m *Cluster) IsIsolated() bool { return m.hasUnreached.Load() && m.gossip.NumMembers() == 1 }

// KeepJoining repeats Join until ctx ends or it fails.
func (m *Cluster) KeepJoining(ctx context.Context) error {
	for warned := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(joinEvery):
		}
		unreached, err := m.Join(ctx)
		if err != nil {
			return err
		}
		alone := m.IsIsolated()
		if alone && !warned {
			m.config.Logger.Warn("no seed takes this node yet; if one is running, check that it has the same TROUPE_CLUSTER_SECRET", "error", unreached)
		}
		warned = alone
	}
}

func (m *Cluster) strangers(ctx context.Context) (addresses []string) {
	ctx, cancel := context.WithTimeout(ctx, joinEvery)
	defer cancel()
	for _, seed := range m.config.Seeds {
		host, port, _ := net.SplitHostPort(seed)
		found, err := net.DefaultResolver.LookupHost(ctx, host)
		if err != nil {
			m.config.Logger.Debug("a seed does not resolve yet", "error", err)
		}
		for _, ip := range found {
			addresses = append(addresses, net.JoinHostPort(ip, port))
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, f := range m.failed {
		if addresses = append(addresses, f.address); time.Since(f.at) > forgetAfter {
			delete(m.failed, name)
		}
	}
	for _, member := range m.members {
		addresses = slices.DeleteFunc(addresses, func(address string) bool { return address == member.Address })
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

func profileOf(node *memberlist.Node) *peer.Profile {
	profile := &peer.Profile{}
	_ = proto.Unmarshal(node.Meta, profile) // it comes from a node that knows the secret
	return profile
}

// delegate takes memberlist's calls, which hold its locks.
type delegate struct{ *Cluster }

func (d delegate) NodeMeta(int) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	return stored.Append(nil, d.profile)
}

func (d delegate) NotifyJoin(node *memberlist.Node) {
	if d.NotifyUpdate(node); node.Name != d.config.Name {
		d.config.Logger.Info("node joined", "name", node.Name, "address", node.Address())
	}
}

func (d delegate) NotifyUpdate(node *memberlist.Node) {
	p := profileOf(node)
	member := Member{
		Name: node.Name, Address: node.Address(), URL: p.Url, Roles: p.Roles, Drained: p.Drained,
		transport: net.JoinHostPort(node.Addr.String(), strconv.Itoa(int(p.TransportPort))), leaving: p.Leaving,
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if old := d.members[node.Name]; old.transport != member.transport {
		d.transport.forget(old.transport)
	}
	d.members[node.Name] = member
	delete(d.failed, node.Name)
}

func (d delegate) NotifyLeave(node *memberlist.Node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	member := d.members[node.Name]
	delete(d.members, node.Name)
	if d.transport.forget(member.transport); !member.leaving {
		d.failed[node.Name] = failure{member.Address, time.Now()}
		d.config.Logger.Warn("node failed", "name", node.Name)
	} else if node.Name != d.config.Name {
		d.config.Logger.Info("node left", "name", node.Name)
	}
}

func (d delegate) NotifyConflict(_, other *memberlist.Node) {
	if other.Name == d.config.Name {
		select {
		case d.conflicts <- *other:
		default:
		}
	}
}

func (delegate) NotifyMsg([]byte)                {}
func (delegate) GetBroadcasts(_, _ int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}

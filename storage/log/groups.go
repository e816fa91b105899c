package log

import (
	"context"
	"regexp"
	"strings"
)

var generationSuffix = regexp.MustCompile(`\.[0-9a-f]{8}$`)

// GetComponentName returns an internal group's name without its prefix and generation: "sales" for
// "troupe.sales.1f2e3d4c". It returns "" for any other group.
func GetComponentName(group string) string {
	name, isInternal := strings.CutPrefix(group, InternalPrefix)
	if !isInternal {
		return ""
	}
	return generationSuffix.ReplaceAllString(name, "")
}

// EachLease joins a group that has no other member, and calls visit for each of its leaseCount leases.
func EachLease(ctx context.Context, l Log, group Group, leaseCount int, visit func(Lease) error) error {
	leases := make(soleOwner, 2*leaseCount) // the room is for a rejoin, which must not block
	leave, err := l.Join(ctx, group, leases)
	if err != nil {
		return err
	}
	defer leave()
	for i := 0; i < leaseCount && err == nil; i++ {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case lease := <-leases:
			err = visit(lease)
		}
	}
	return err
}

type soleOwner chan Lease

func (o soleOwner) Assigned(lease Lease) { o <- lease }
func (soleOwner) Revoked([]Lease, bool)  {}

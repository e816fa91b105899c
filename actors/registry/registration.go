package registry

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"time"

	"google.golang.org/protobuf/proto"

	"troupe/actors/tree"
	"troupe/codecs/stored"
)

// DefaultRegistrationWindow is how long a registration stays open, unless the device's listener sets another.
const DefaultRegistrationWindow = 24 * time.Hour

// legacyWindowKey is a key of the codes table that no device can have. Its Code.RegisteredAt is the start of the
// registration window of the devices that were stored without one.
const legacyWindowKey = "/legacy-window"

// Registrant is what is known of the connection that asks for a device's code.
type Registrant struct {
	Address string
	// Claims is what it says of itself, which nothing has checked.
	Claims map[string]string
}

// GetRegistrationDeadline returns when a device's registration closes. isOpen reports whether it may register now.
func (r *Registry) GetRegistrationDeadline(id string) (deadline time.Time, isOpen bool) {
	device, code := r.Get(id), r.Code(id)
	if device == nil || (code != nil && !code.Open) {
		return time.Time{}, false
	}
	now := time.Now()
	openedAt := cmp.Or(device.RegistrationOpenedAt, r.Code(legacyWindowKey).GetRegisteredAt(), now.UnixNano())
	deadline = time.Unix(0, openedAt).Add(cmp.Or(r.registrationWindows[device.Protocol], DefaultRegistrationWindow))
	return deadline, now.Before(deadline)
}

// Open reports whether a device may register.
func (r *Registry) Open(id string) bool {
	_, isOpen := r.GetRegistrationDeadline(id)
	return isOpen
}

func setOpen(code *stored.Code, isOpen bool) *stored.Code {
	code = proto.CloneOf(code)
	code.Open = isOpen
	return code
}

// Close ends the open registration of a device that has logged in with its code. If the log is away, its next login does.
func (r *Registry) Close(ctx context.Context, id string, hash []byte) {
	err := r.codes.Sync(ctx)
	code := r.Code(id)
	if err == nil && code != nil && bytes.Equal(code.Sha256, hash) {
		_ = r.codes.Put(ctx, map[string]*stored.Code{id: setOpen(code, false)})
	}
}

// Register gives a device its code, or "" if its registration is not open.
func (r *Registry) Register(ctx context.Context, id string, registrant Registrant) (string, error) {
	if _, taken := r.busy.LoadOrStore(id, true); taken {
		return "", nil
	}
	defer r.busy.Delete(id)
	err := r.codes.Sync(ctx)
	if err != nil || !r.Open(id) {
		return "", err
	}
	code := rand.Text()[:16]
	entry := &stored.Code{
		Version: stored.Version, Sha256: Hash([]byte(code)),
		RegisteredAt: time.Now().UnixNano(), RegisteredFrom: registrant.Address,
	}
	if len(registrant.Claims) > 0 {
		entry.RegisteredAs, _ = json.Marshal(registrant.Claims) // strings always encode
	}
	err = r.codes.Put(ctx, map[string]*stored.Code{id: entry})
	if err != nil || !bytes.Equal(r.Code(id).GetSha256(), entry.Sha256) {
		return "", err
	}
	return code, nil
}

// legacyWindowStarter stores legacyWindowKey the first time that a node runs on a log.
type legacyWindowStarter struct {
	tree.Idle
	registry *Registry
}

func (s *legacyWindowStarter) Start(c *tree.Context) error {
	codes := s.registry.codes
	err := codes.Await(c)
	if err == nil && codes.Get(legacyWindowKey) == nil {
		start := &stored.Code{Version: stored.Version, RegisteredAt: time.Now().UnixNano()}
		err = codes.Put(c, map[string]*stored.Code{legacyWindowKey: start})
	}
	if err == nil {
		c.Self().Stop()
	}
	return err
}

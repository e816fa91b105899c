package membership

import (
	"time"

	"google.golang.org/protobuf/proto"

	"troupe/codecs/peer"
)

const (
	// MaxMessage is the most bytes in one message between nodes.
	MaxMessage = 16 << 20
	// At most this much is on its way to one node. Further messages are dropped until a receipt comes.
	creditBytes  = 16 << 20
	receiptEvery = creditBytes / 16
	overhead     = 256 // what a queued message costs beyond its bytes
	knockEvery   = 500 * time.Millisecond
)

// link is the credit for one peer. Without it, remote queues for a frozen peer until memory runs out.
type link struct {
	sent, asked, received int64 // running totals of bytes
	knocked               time.Time
}

// admit returns what to send for an envelope: itself, nothing, or now and then a bare request for
// a receipt, which also writes off whatever was lost.
func (l *link) admit(envelope *peer.Envelope, now time.Time) *peer.Envelope {
	size := int64(proto.Size(envelope)) + overhead
	switch {
	case size > MaxMessage:
		return nil
	case l.sent-l.received < creditBytes:
		if l.sent += size; l.sent-l.asked >= receiptEvery {
			l.asked, envelope.WantsReceipt = l.sent, l.sent
		}
		return envelope
	case now.Sub(l.knocked) >= knockEvery:
		l.knocked = now
		return &peer.Envelope{WantsReceipt: l.sent}
	}
	return nil
}

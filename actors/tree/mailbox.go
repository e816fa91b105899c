package tree

import (
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

// mailbox counts what it holds and what it has delivered. It has no limit of its own, since Proto.Actor's
// bounded ones spin: senders are limited by Credit, or by waiting in Call.
//
// While its actor is down, it refuses messages instead of keeping them. Recovery comes from the log.
type mailbox struct {
	invoker actor.MessageInvoker

	mu        sync.Mutex
	system    []any
	user      []any
	next      int // in user
	running   bool
	down      bool
	stopping  bool
	processed uint64
}

// call is a message whose sender waits.
type call struct {
	message any
	done    chan error
}

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	m.invoker = invoker
}

func (m *mailbox) Start() {}

func (m *mailbox) UserMessageCount() int {
	depth, _, _ := m.counts()
	return depth
}

func (m *mailbox) counts() (depth int, processed uint64, down bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.user) - m.next, m.processed, m.down
}

func (m *mailbox) PostUserMessage(message any) { m.post(message, false) }

func (m *mailbox) post(message any, inline bool) (taken bool) {
	m.mu.Lock()
	if m.down || m.stopping {
		m.mu.Unlock()
		return false
	}
	m.user = append(m.user, message)
	m.wakeAndUnlock(inline)
	return true
}

func (m *mailbox) PostSystemMessage(message any) {
	m.mu.Lock()
	switch message.(type) {
	case *actor.SuspendMailbox:
		m.down = true
		m.discard()
	case *actor.ResumeMailbox:
		m.down = false
	case *actor.Stop:
		m.stopping = true
		m.discard()
		m.system = append(m.system, message)
	case *actor.Restart:
		if !m.stopping { // or Proto.Actor would bring a stopped actor back
			m.system = append(m.system, message)
		}
	default:
		m.system = append(m.system, message)
	}
	m.wakeAndUnlock(false)
}

func (m *mailbox) discard() {
	for _, message := range m.user[m.next:] {
		if c, ok := message.(*call); ok {
			c.done <- ErrStopped
		}
	}
	m.user, m.next = nil, 0
}

func (m *mailbox) wakeAndUnlock(inline bool) {
	idle := !m.running
	m.running = true
	m.mu.Unlock()
	if idle && inline {
		m.run()
	} else if idle {
		go m.run()
	}
}

func (m *mailbox) run() {
	for {
		m.mu.Lock()
		var message any
		invoke := m.invoker.InvokeUserMessage
		switch {
		case len(m.system) > 0:
			message, invoke = m.system[0], m.invoker.InvokeSystemMessage
			if m.system = m.system[1:]; len(m.system) == 0 {
				m.system = nil
			}
		case m.next < len(m.user):
			message, m.user[m.next] = m.user[m.next], nil
			m.processed++
			if m.next++; m.next*2 >= len(m.user) {
				m.user, m.next = append(m.user[:0], m.user[m.next:]...), 0
				clear(m.user[len(m.user):min(cap(m.user), 2*len(m.user)+1)])
			}
		default:
			m.running = false
			m.mu.Unlock()
			return
		}
		m.mu.Unlock()
		invoke(message)
	}
}

package reply

import (
	"container/list"
	"crypto/rand"
	"hash/maphash"
	"slices"
	"time"
)

const (
	// maxAddresses bounds a link's reply queues, each of which costs its broker a process and a directory.
	maxAddresses = 1000
	// evictAfter is how long a caller that awaits a reply keeps its address from a newer one, whose request waits meanwhile.
	// It is well within stall_timeout.
	evictAfter = 5 * time.Second
	// prefetch is how many replies to one address may be on their way. As many requests and replies are remembered.
	prefetch = 256
)

// address is a reply_to at the source, with the queue that stands for it at the destination.
type address struct {
	name, queue string // a queue's name is never used twice, so a late delete cannot hit a new one

	usedAt  time.Time
	place   *list.Element // nil once the address is removed
	awaited []digest      // the ids of the requests that have had no reply, oldest first
	sent    []digest      // the latest replies
}

type digest uint64

var seed = maphash.MakeSeed()

func digestOf(id string, body []byte) digest {
	return digest(maphash.String(seed, id) ^ maphash.Bytes(seed, body)<<1)
}

// remember appends to a list that keeps only its latest items.
func remember(latest []digest, d digest) []digest {
	return append(latest[max(0, len(latest)+1-prefetch):], d)
}

// addresses decides which addresses have a queue. It does no I/O, and its owner locks it.
type addresses struct {
	prefix  string
	timeout time.Duration
	byName  map[string]*address
	byUse   list.List // of *address, the least recently used first
}

// request notes a request, and returns its address, or nil if there is no room yet. It also returns how many requests an
// evicted address leaves unanswered. The same id counts once, so a request may be sent any number of times.
func (t *addresses) request(now time.Time, name, id string) (a *address, unanswered int) {
	if a = t.byName[name]; a == nil {
		if len(t.byName) >= maxAddresses {
			evicted := t.leastNeeded()
			if unanswered = len(evicted.awaited); unanswered > 0 && now.Sub(evicted.usedAt) < evictAfter {
				return nil, 0
			}
			t.remove(evicted)
		}
		a = &address{name: name, queue: t.prefix + rand.Text()}
		t.byName[name], a.place = a, t.byUse.PushBack(a)
	}
	if d := digestOf(id, nil); !slices.Contains(a.awaited, d) {
		a.awaited = remember(a.awaited, d)
	}
	t.use(now, a)
	return a, unanswered
}

// leastNeeded returns the least recently used address that awaits no reply, or else that of all.
func (t *addresses) leastNeeded() *address {
	for e := t.byUse.Front(); e != nil; e = e.Next() {
		if a := addressAt(e); len(a.awaited) == 0 {
			return a
		}
	}
	return addressAt(t.byUse.Front())
}

func addressAt(e *list.Element) *address {
	a, _ := e.Value.(*address)
	return a
}

// reply notes a reply that is about to be sent, and reports whether it has been sent before. A reply
// with no id could answer any request, and a request with none could be answered by any reply.
func (t *addresses) reply(now time.Time, a *address, id string, body []byte, redelivered bool) (repeated bool) {
	whole := digestOf(id, body)
	if redelivered && slices.Contains(a.sent, whole) {
		return true
	}
	a.sent = remember(a.sent, whole)
	answered, anonymous := digestOf(id, nil), digestOf("", nil)
	a.awaited = slices.DeleteFunc(a.awaited, func(d digest) bool { return id == "" || d == answered || d == anonymous })
	t.use(now, a)
	return false
}

func (t *addresses) use(now time.Time, a *address) {
	if a.usedAt = now; a.place != nil {
		t.byUse.MoveToBack(a.place)
	}
}

// expire removes the addresses that have been unused for the timeout, and returns how many requests they leave unanswered.
func (t *addresses) expire(now time.Time) (unanswered int) {
	for e := t.byUse.Front(); e != nil && now.Sub(addressAt(e).usedAt) >= t.timeout; e = t.byUse.Front() {
		unanswered += len(addressAt(e).awaited)
		t.remove(addressAt(e))
	}
	return unanswered
}

// awaitsSince reports whether an address that has been used since a time awaits a reply.
func (t *addresses) awaitsSince(since time.Time) bool {
	for e := t.byUse.Back(); e != nil && addressAt(e).usedAt.After(since); e = e.Prev() {
		if len(addressAt(e).awaited) > 0 {
			return true
		}
	}
	return false
}

func (t *addresses) remove(a *address) {
	if a.place != nil {
		t.byUse.Remove(a.place)
		delete(t.byName, a.name)
		a.place = nil
	}
}

package stream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/transport/tcp"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

const (
	// filterHeader is where RabbitMQ takes a filter value from when a message is published over AMQP.
	filterHeader = "x-stream-filter-value"
	// maxPatches is about as many edits as the inspector keeps: one for each routing key.
	maxPatches = 512
	// quietBeats is how many heartbeats without a confirm show that a broker is alive but not storing.
	quietBeats = 3
	// alarmInterval is how often such a broker is asked why.
	alarmInterval = 2 * time.Second
)

var errLeftOut = errors.New("it was left out earlier, and the destination has later messages by now, so it can only be replayed out of order")

// publisher is a Mirror's connection to its destination. It never answers Nacked: a message that is tried again
// after later ones would be discarded as a duplicate. Any failure ends the connection instead, and the link
// sends everything again in order.
type publisher struct {
	endpoint *endpoint
	conn     *streamwire.Conn
	out      *streamwire.Publisher
	stored   func(id uint64) // is told of a confirmed id before the link is
	wake     wake.Signal
	ticks    <-chan time.Time
	alarm    atomic.Bool
	sent     *sentIDs       // nil unless the link carries consumers' offsets
	workers  sync.WaitGroup // end with the connection

	// Only Publish uses these.
	copies  *copyIndex                     // nil unless the destination's confirms need checking
	filter  string                         // where a message has its filter value
	patches map[*engine.Edit]*amqp10.Patch // emptied when full
	scratch []byte

	mu         sync.Mutex
	unanswered []pendingPublish
	confirmed  uint64
	beats      int64 // the connection's count of heartbeats when the wait for a confirm began
}

type pendingPublish struct {
	id      uint64
	refusal error // why it was not sent after all
}

func newPublisher(to *endpoint, conn *streamwire.Conn, filter string, stored func(id uint64)) *publisher {
	return &publisher{
		endpoint: to, stored: stored, conn: conn, wake: wake.New(), ticks: time.Tick(alarmInterval),
		filter: cmp.Or(filter, filterHeader), patches: map[*engine.Edit]*amqp10.Patch{},
	}
}

func (p *publisher) Broker() string { return p.conn.Broker.Cluster }
func (p *publisher) Sent() int64    { return p.conn.Sent() }
func (p *publisher) Resume() error  { return errors.New("a stream publisher cannot be resumed") }

func (p *publisher) Close() {
	p.conn.CloseNoWait()
	p.workers.Wait()
}

// LineStats implements engine.LineReader.
func (p *publisher) LineStats() tcp.Stats { return p.conn.LineStats() }

func (p *publisher) Blocked() string {
	if p.alarm.Load() {
		return "it has a disk alarm"
	}
	return ""
}

// quiet reports whether the broker is alive but has stopped confirming.
func (p *publisher) quiet() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.unanswered) > 0 && p.conn.Heartbeats()-p.beats >= quietBeats
}

// progress returns the highest confirmed id, and whether a confirm is awaited.
func (p *publisher) progress() (confirmed uint64, waiting bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.confirmed, len(p.unanswered) > 0
}

// hasDiskAlarm asks for a new publisher, since refusing one is a stream listener's only sign of a disk
// alarm. Any other silence is a stall, which the link's watchdog ends.
func (p *publisher) hasDiskAlarm() bool {
	ctx, cancel := context.WithTimeout(p.conn.Context(), p.endpoint.timeout)
	defer cancel()
	conn, err := p.endpoint.connect(ctx, listing)
	if err != nil {
		return false
	}
	defer conn.CloseNoWait()
	_, err = conn.DeclarePublisher(ctx, p.endpoint.Name, "", nil)
	return errors.Is(err, streamwire.ErrPrecondition)
}

func (p *publisher) Publish(batch []engine.Outgoing) {
	for i, out := range batch {
		m := out.Message.(*streamMessage) // a Mirror publishes only what its own source read
		refusal := p.add(m, out.Edit)
		p.mu.Lock()
		if len(p.unanswered) == 0 {
			p.beats = p.conn.Heartbeats()
		}
		p.unanswered = append(p.unanswered, pendingPublish{m.id, refusal})
		p.mu.Unlock()
		if refusal != nil {
			p.wake.Send()
		} else if p.sent != nil {
			p.sent.add(m.id)
		}
		if (p.out.Full() || i == len(batch)-1) && p.out.Flush() != nil {
			return // Await reports why
		}
	}
}

func (p *publisher) add(m *streamMessage, edit *engine.Edit) error {
	if p.copies.lacks(m.id, &m.content) {
		return errLeftOut
	}
	patch := p.patches[edit]
	if patch == nil {
		var err error
		if patch, err = publish.NewPatch(edit, p.conn.Broker.Version); err != nil {
			return err
		}
		if len(p.patches) == maxPatches {
			clear(p.patches)
		}
		p.patches[edit] = patch
	}
	p.scratch = patch.Append(p.scratch[:0], &m.content)
	return p.out.Add(m.id, p.filterValue(m, edit), p.scratch)
}

// filterValue derives what a broker does not deliver: the value that the message was published with.
func (p *publisher) filterValue(m *streamMessage, edit *engine.Edit) string {
	for _, header := range edit.Headers {
		if header.Name == p.filter {
			value, _ := header.Value.(string)
			return value
		}
	}
	return m.content.Text(p.filter)
}

func (p *publisher) onConfirm(id uint64) {
	p.mu.Lock()
	p.confirmed, p.beats = max(p.confirmed, id), p.conn.Heartbeats()
	p.mu.Unlock()
	p.alarm.Store(false)
	p.wake.Send()
}

func (p *publisher) Await(outcomes []engine.Outcome) ([]engine.Outcome, error) {
	for {
		err := p.conn.Err()
		if answered := p.appendOutcomes(outcomes); len(answered) > len(outcomes) {
			return answered, nil
		} else if err != nil {
			return outcomes, p.endpoint.explain("publish to", err)
		}
		select {
		case <-p.wake:
		case <-p.ticks:
			p.alarm.Store(p.quiet() && p.hasDiskAlarm())
		case <-p.conn.Done():
		}
	}
}

// appendOutcomes answers the oldest messages, as far as they are confirmed or refused.
func (p *publisher) appendOutcomes(outcomes []engine.Outcome) []engine.Outcome {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stored(p.confirmed)
	for ; len(p.unanswered) > 0; p.unanswered = p.unanswered[1:] {
		switch oldest := p.unanswered[0]; {
		case oldest.refusal != nil:
			outcomes = append(outcomes, engine.Outcome{Result: engine.Refused, Detail: oldest.refusal.Error()})
		case oldest.id <= p.confirmed:
			outcomes = append(outcomes, engine.Outcome{Result: engine.Confirmed})
		default:
			return outcomes
		}
	}
	return outcomes
}

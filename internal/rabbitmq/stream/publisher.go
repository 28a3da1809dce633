package stream

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
	"github.com/wanbridge/wanbridge/loopguard"
)

const (
	// filterHeader is where RabbitMQ takes a filter value from when a message is published over AMQP.
	filterHeader = "x-stream-filter-value"
	// maxPatches is about as many edits as the inspector keeps: one for each routing key.
	maxPatches = 512
)

// publisher never answers Nacked. A message that is tried again after later ones would be discarded as
// a duplicate, so any failure ends the connection, and the link sends everything again in order.
type publisher struct {
	endpoint *endpoint
	feed     *feed
	conn     *streamwire.Conn
	producer *streamwire.Producer
	wake     wake.Signal
	ticks    <-chan time.Time
	alarm    atomic.Bool

	// Publish's own.
	filter  string
	patches map[*engine.Edit]*amqp10.Patch // starts again when full
	scratch []byte

	mu         sync.Mutex
	unanswered []sent
	confirmed  uint64
	beats      int64 // the connection's count of heartbeats when the wait for a confirm began
}

type sent struct {
	id      uint64
	refusal error // why it was not sent after all
}

func newPublisher(d *Destination, f *feed, conn *streamwire.Conn) *publisher {
	return &publisher{
		endpoint: d.endpoint, feed: f, conn: conn, wake: wake.New(), ticks: time.Tick(alarmInterval),
		filter: cmp.Or(d.source.link.To.FilterValue, filterHeader), patches: map[*engine.Edit]*amqp10.Patch{},
	}
}

func (p *publisher) Broker() string { return p.conn.Broker.Cluster }
func (p *publisher) Sent() int64    { return p.conn.Sent() }
func (p *publisher) Close()         { p.conn.Leave() }
func (p *publisher) Resume() error  { return errors.New("a stream publisher cannot be resumed") }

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

func (p *publisher) Publish(batch []engine.Outgoing) {
	for i, out := range batch {
		m := out.Message.(*message) // a Destination is only ever made from a Source
		refusal := p.add(m, out.Edit)
		p.mu.Lock()
		if len(p.unanswered) == 0 {
			p.beats = p.conn.Heartbeats()
		}
		p.unanswered = append(p.unanswered, sent{m.id, refusal})
		p.mu.Unlock()
		if refusal != nil {
			p.wake.Send()
		}
		if (p.producer.Full() || i == len(batch)-1) && p.producer.Flush() != nil {
			return // Await reports why
		}
	}
}

func (p *publisher) add(m *message, edit *engine.Edit) error {
	if p.feed.copies.Load().lacks(m.id, &m.content) {
		return errLeftOut
	}
	patch := p.patches[edit]
	if patch == nil {
		var err error
		if patch, err = compile(edit, p.conn.Broker); err != nil {
			return err
		}
		if len(p.patches) == maxPatches {
			clear(p.patches)
		}
		p.patches[edit] = patch
	}
	p.scratch = patch.Append(p.scratch[:0], &m.content)
	return p.producer.Add(m.id, p.filterValue(m, edit), p.scratch)
}

// filterValue derives what a broker does not deliver: the value that the message was published with.
func (p *publisher) filterValue(m *message, edit *engine.Edit) string {
	for _, header := range edit.Headers {
		if header.Name == p.filter {
			value, _ := header.Value.(string)
			return value
		}
	}
	return m.content.Text(p.filter)
}

func compile(edit *engine.Edit, to streamwire.Broker) (*amqp10.Patch, error) {
	patch := &amqp10.Patch{}
	for _, header := range edit.Headers {
		var err error
		if trail, ok := header.Value.(string); ok && header.Name == loopguard.Header && edit.Checksum {
			err = patch.SetTrail(trail)
		} else {
			err = patch.SetHeader(header.Name, header.Value)
		}
		if err != nil {
			return nil, err
		}
	}
	if edit.Resent {
		if err := patch.SetHeader(publish.ResentHeader, true); err != nil {
			return nil, err
		}
	}
	if edit.Properties == nil {
		return patch, nil
	}
	return patch, patch.SetProperties(*edit.Properties, to)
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
		if answered := p.answer(outcomes); len(answered) > len(outcomes) {
			return answered, nil
		} else if err != nil {
			return outcomes, p.endpoint.explain("publish to", err)
		}
		select {
		case <-p.wake:
		case <-p.ticks:
			p.alarm.Store(p.quiet() && p.endpoint.hasAlarm(p.conn))
		case <-p.conn.Done():
		}
	}
}

func (p *publisher) answer(outcomes []engine.Outcome) []engine.Outcome {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.feed.confirm(p.confirmed)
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

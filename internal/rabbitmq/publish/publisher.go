package publish

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fifo"
	"github.com/wanbridge/wanbridge/internal/transport/tcp"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

var errAbandoned = errors.New("connection closed with messages unconfirmed")

// publisher publishes, and turns confirms and returns into outcomes.
type publisher struct {
	destination *Destination
	connector   *amqp091.Connector
	conn        *amqp091.Conn
	ctx         context.Context // ends with Close, and so cuts short the probes and API calls of Publish and Await
	cancel      context.CancelFunc
	workers     sync.WaitGroup // they end with ctx
	frameSize   int
	ch          *amqp091.PublishingChannel
	closed      <-chan *amqp.Error
	closedFor   *amqp.Error     // what Await has taken from closed
	scratch     composed        // Publish's, reused for each message
	declared    map[string]bool // Publish's: the reply queues that this channel has declared

	mu            sync.Mutex
	pending       fifo.Queue[*pendingPublish]
	cursor        int   // in pending: no return still to come is for a message before it
	failure       error // over a return, after which no confirm can be trusted
	changed       wake.Signal
	exchangeTypes map[string]exchangeType // of those that delayed messages were sent to; only Publish writes it
}

// pendingPublish is a message without an outcome yet.
type pendingPublish struct {
	engine.Outgoing
	confirm  amqp091.Confirmation
	refusal  atomic.Pointer[string] // set instead, if the message is invalid and was not sent
	replyTo  atomic.Pointer[string] // the reply queue that stands for its reply_to, if any
	returned *amqp091.Message
	inDoubt  bool // the return may be another message's
}

func newPublisher(destination *Destination, connector *amqp091.Connector, conn *amqp091.Conn) *publisher {
	p := &publisher{
		destination: destination, connector: connector, conn: conn, frameSize: conn.FrameSize(),
		changed: wake.New(), exchangeTypes: map[string]exchangeType{},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

func (p *publisher) Broker() string  { return p.conn.Name() }
func (p *publisher) Blocked() string { return p.conn.Blocked() }

// LineStats implements engine.LineReader.
func (p *publisher) LineStats() tcp.Stats { return p.conn.LineStats() }

// Cut implements engine.Resumer.
func (p *publisher) Cut() error  { return p.conn.Cut() }
func (p *publisher) Sent() int64 { return p.conn.Sent() }

func (p *publisher) openChannel() (err error) {
	if p.ch, err = p.conn.PublishingChannel(p.changed, p.onReturn); err != nil {
		return err
	}
	p.declared, p.closedFor = nil, nil
	p.closed = p.ch.Channel.NotifyClose(make(chan *amqp.Error, 1))
	return nil
}

func (p *publisher) Resume() error {
	p.mu.Lock()
	p.pending, p.cursor = fifo.Queue[*pendingPublish]{}, 0
	p.mu.Unlock()
	return p.conn.Guard(context.Background(), p.openChannel) // Close cuts it short
}

func (p *publisher) Close() {
	p.cancel()
	p.mu.Lock()
	if p.pending.Len() > 0 {
		p.conn.Abort(errAbandoned)
	}
	p.mu.Unlock()
	p.conn.Close()
	p.workers.Wait()
}

func (p *publisher) Publish(batch []engine.Outgoing) {
	// A return can come at any moment after the first write, and must find its message listed.
	publishes := make([]*pendingPublish, len(batch))
	p.mu.Lock()
	for i, outgoing := range batch {
		publishes[i] = &pendingPublish{Outgoing: outgoing}
		p.pending.Push(publishes[i])
	}
	p.mu.Unlock()

	p.conn.Batch(func() {
		for _, next := range publishes {
			if !p.send(next) {
				return
			}
		}
	})
}

// send publishes one message, and reports whether the channel is still usable.
func (p *publisher) send(next *pendingPublish) bool {
	d := &p.scratch
	defer d.reset()
	invalid := p.compose(d, next.Outgoing)
	if invalid == nil && p.destination.replies != nil && d.ReplyTo != "" {
		if p.redirectReply(d, next) != nil {
			return false
		}
		invalid = d.Validate(p.frameSize)
	}
	if invalid == nil {
		return p.ch.Publish(&d.Message, p.mandatory(d), &next.confirm)
	}
	next.refusal.Store(new(invalid.Error()))
	p.changed.Send()
	return true
}

func (p *publisher) compose(d *composed, o engine.Outgoing) error {
	err := p.destination.composer.compose(d, o, p.frameSize)
	if o.TTL > 0 {
		d.Expiration = strconv.FormatInt(o.TTL.Milliseconds(), 10) // no longer than the text that it replaces, so the frame still fits
	}
	return err
}

// Depth implements engine.DepthReader.
func (p *publisher) Depth(ctx context.Context) (int, error) {
	if !p.destination.options.toQueue() {
		return 0, errors.ErrUnsupported
	}
	queue, err := p.conn.Queue(ctx, p.destination.to.Name)
	return queue.Messages, err
}

func (p *publisher) Await(outcomes []engine.Outcome) ([]engine.Outcome, error) {
	for before := len(outcomes); ; {
		// Every answer is known by the time that the channel shows as closed.
		closed := p.ch.Channel.IsClosed()
		outcomes, err := p.collect(outcomes)
		switch {
		case err != nil || len(outcomes) > before:
			return outcomes, err
		case closed:
			return outcomes, p.blame(amqp091.CloseError(cmp.Or(p.closedFor, <-p.closed)))
		}
		select {
		case <-p.changed:
		case reason := <-p.closed:
			p.closedFor = cmp.Or(p.closedFor, reason)
		}
	}
}

// collect appends the outcomes that are known, in order.
func (p *publisher) collect(outcomes []engine.Outcome) ([]engine.Outcome, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.pending.Len() > 0 && p.failure == nil {
		oldest := p.pending.At(0)
		if refusal := oldest.refusal.Load(); refusal != nil {
			p.pop()
			outcomes = append(outcomes, engine.Outcome{Result: engine.Refused, Detail: *refusal})
			continue
		}
		// A broker confirms what it could not route, but returns it first.
		answer := oldest.confirm.Answer()
		if answer == amqp091.Unanswered {
			break
		}
		p.pop()
		result := engine.Confirmed
		switch {
		case answer == amqp091.Nacked:
			result = engine.Nacked
			p.moveReturn(oldest)
		case oldest.returned != nil:
			result = engine.Returned
		}
		if answer == amqp091.Acked && p.destination.options.ToExchange {
			p.destination.lastRoute.Store(&oldest.Edit.Route)
		}
		outcomes = append(outcomes, engine.Outcome{Result: result, InDoubt: oldest.inDoubt})
	}
	return outcomes, p.failure
}

func (p *publisher) pop() {
	p.pending.Pop()
	p.cursor = max(0, p.cursor-1)
}

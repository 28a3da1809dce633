package publish

import (
	"context"
	"errors"
	"fmt"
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
	ch          *amqp.Channel
	returns     <-chan amqp.Return
	closed      <-chan *amqp.Error
	scratch     composed        // Publish's, reused for each message
	declared    map[string]bool // Publish's: the reply queues that this channel has declared

	mu            sync.Mutex
	pending       fifo.Queue[*pendingPublish]
	cursor        int // in pending: no return still to come is for a message before it
	changed       wake.Signal
	exchangeTypes map[string]exchangeType // of those that delayed messages were sent to; only Publish writes it
}

// pendingPublish is a message without an outcome yet.
type pendingPublish struct {
	engine.Outgoing
	// The library's channel of confirms can report a nack as an ack; only these can be trusted.
	confirm  atomic.Pointer[amqp.DeferredConfirmation]
	refusal  atomic.Pointer[string] // set instead, if the message is invalid and was not sent
	replyTo  atomic.Pointer[string] // the reply queue that stands for its reply_to, if any
	returned *amqp.Return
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
	if p.ch, p.returns, err = p.conn.PublishingChannel(); err != nil {
		return fmt.Errorf("open a channel: %w", err)
	}
	p.declared = nil
	p.closed = p.ch.NotifyClose(make(chan *amqp.Error, 1))
	return p.ch.Confirm(false)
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
			p.changed.Send()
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
		invalid = d.validate(p.frameSize)
	}
	if invalid == nil {
		confirm, err := p.conn.Publish(p.ch, d.route.Exchange, d.route.Key, p.mandatory(d), d.Publishing, d.zeroPriority)
		if err == nil {
			next.confirm.Store(confirm)
			return true
		}
		if invalid = d.Headers.Validate(); invalid == nil {
			if !p.ch.IsClosed() {
				p.conn.Abort(err)
			}
			return false
		}
	}
	refusal := invalid.Error()
	next.refusal.Store(&refusal)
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
	for {
		before, closed := len(outcomes), p.ch.IsClosed()
		outcomes, next, err := p.collect(outcomes)
		switch {
		case err != nil || len(outcomes) > before:
			return outcomes, err
		case closed:
			return outcomes, p.blame(amqp091.CloseError(<-p.closed))
		}
		changed := p.changed
		if next != nil {
			changed = nil
		}
		select {
		case <-next:
		case <-changed:
		case r, open := <-p.returns:
			if open {
				p.mu.Lock()
				err = p.matchReturn(&r)
				p.mu.Unlock()
			}
		}
		if err != nil {
			return outcomes, err
		}
	}
}

// collect appends the outcomes that are known, and returns a channel that closes at the next confirm, if a sent message awaits one.
func (p *publisher) collect(outcomes []engine.Outcome) (_ []engine.Outcome, next <-chan struct{}, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.pending.Len() > 0 {
		oldest := p.pending.At(0)
		if refusal := oldest.refusal.Load(); refusal != nil {
			p.pop()
			outcomes = append(outcomes, engine.Outcome{Result: engine.Refused, Detail: *refusal})
			continue
		}
		confirm := oldest.confirm.Load()
		if confirm == nil {
			break
		}
		select {
		case <-confirm.Done():
		default:
			return outcomes, confirm.Done(), nil
		}
		// A broker confirms what it could not route, but returns it first.
		if err := p.drainReturns(); err != nil {
			return outcomes, nil, err
		}
		// Closing a channel answers all that is pending with what looks like a nack.
		if !confirm.Acked() && p.ch.IsClosed() {
			break
		}
		p.pop()
		result := engine.Confirmed
		switch {
		case !confirm.Acked():
			result = engine.Nacked
			p.moveReturn(oldest)
		case oldest.returned != nil:
			result = engine.Returned
		}
		if confirm.Acked() && p.destination.options.ToExchange {
			p.destination.lastRoute.Store(&oldest.Edit.Route)
		}
		outcomes = append(outcomes, engine.Outcome{Result: result, InDoubt: oldest.inDoubt})
	}
	return outcomes, nil, nil
}

func (p *publisher) pop() {
	p.pending.Pop()
	p.cursor = max(0, p.cursor-1)
}

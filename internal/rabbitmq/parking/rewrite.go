package parking

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// The headers of a message that has been written afresh.
const (
	rewriteHeader = annotationPrefix + "rewrite" // the id of the rewrite that made this copy
	oldestHeader  = annotationPrefix + "oldest"  // on the first copy of that rewrite
)

// A rewrite goes once round the queue, and replaces each message that stays by a copy at the back, in order. That
// resets their delivery counts, and is the only way past a prefetch: a broker that is given messages back in
// several lots does not keep their order. A message is acked only once its copy is confirmed.
//
// Half way round, the oldest messages are behind the newest. So a rewrite always goes on to the end, and a marker
// exists meanwhile, by which the next command knows to finish one that crashed.
type rewrite struct {
	reader *Reader

	conn     *amqp091.Conn // publishes
	ch       *amqp091.PublishingChannel
	answered wake.Signal
	closed   <-chan *amqp.Error

	id    string
	left  int  // messages still to be taken
	begun bool // the oldest message has its copy
	early int  // copies in a row that came ahead of a message

	batch []*amqp091.Delivery // to be copied, in order
	held  []*amqp091.Delivery // stay unacked, and so go back to the front
	free  bool                // nobody reads the held messages again, so they need no memory
}

func (r *Reader) startRewrite(ctx context.Context) (*rewrite, error) {
	conn, err := r.network.Source(r.link, "renew").Connect(ctx)
	if err != nil {
		return nil, err
	}
	w := &rewrite{reader: r, conn: conn, answered: wake.New(), id: rand.Text()[:10], left: r.Depth}
	if r.link.ControlEnd().Declare != config.DeclareNothing {
		err = amqp091.IgnoreChannelError(control.SetMarker(ctx, conn, control.RewriteMarker(r.link.Name)))
	}
	if err == nil {
		err = conn.Guard(ctx, w.openChannel)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return w, nil
}

func (w *rewrite) openChannel() (err error) {
	if w.ch, err = w.conn.PublishingChannel(w.answered, func(*amqp091.Message) {}); err == nil {
		w.closed = w.ch.Channel.NotifyClose(make(chan *amqp.Error, 1))
	}
	return err
}

// next returns the next of the messages that were parked at the start. Copies with a high priority can come first.
func (w *rewrite) next(ctx context.Context) (*amqp091.Delivery, error) {
	r := w.reader
	for {
		if len(w.held) >= r.Prefetch {
			return nil, fault.With(fmt.Errorf("%d messages that cannot be written afresh are in the way of the rest", len(w.held)),
				"Take them out of the parked queue with `wanbridge move --count`.")
		}
		if r.undecided == 0 && (len(w.batch) >= BatchSize || !r.Ready()) {
			if err := w.flush(); err != nil {
				return nil, err
			}
		}
		d, err := r.receive(ctx)
		switch {
		case err != nil:
			return d, err
		case d.Headers[rewriteHeader] != w.id:
			w.left, w.early = w.left-1, 0
			return d, nil
		case w.early > r.Depth:
			return d, fault.With(fmt.Errorf("%d messages were not reached: they have expired, or wait behind others of a higher priority", w.left),
				"Run the command again, or first replay the messages of the higher priority.")
		case len(w.held) < r.Prefetch/2:
			w.hold(d)
		default:
			w.batch = append(w.batch, d)
		}
		w.early++
	}
}

func (w *rewrite) keep(d *amqp091.Delivery) { w.batch = append(w.batch, d) }

func (w *rewrite) hold(d *amqp091.Delivery) {
	if w.free {
		w.reader.limiter.Release(d.Cost)
		d = nil
	}
	w.held = append(w.held, d)
}

// keepRest copies the messages that have yet to be taken.
func (w *rewrite) keepRest() error {
	for w.left > 0 {
		d, err := w.next(context.Background())
		if err != nil {
			return err
		}
		w.keep(d)
	}
	return nil
}

// end closes a rewrite. Unless that has failed, it copies what is in hand, and clears the marker.
func (w *rewrite) end(failure error) error {
	defer w.conn.Close()
	r := w.reader
	if failure == nil {
		failure = w.flush()
	}
	if failure == nil && r.link.ControlEnd().Declare != config.DeclareNothing {
		failure = amqp091.IgnoreChannelError(control.ClearMarkers(context.Background(), w.conn, control.RewriteMarker(r.link.Name)))
	}
	if failure != nil {
		return fmt.Errorf("write the messages of queue %q afresh: %w", r.queue, failure)
	}
	if !w.free {
		r.buffered = append(w.held, r.buffered...)
	}
	r.rewritten = w.id
	return nil
}

// flush acks each message of the batch once its copy is confirmed.
func (w *rewrite) flush() error {
	var batch []*amqp091.Delivery
	for _, d := range w.batch {
		if copyable(d) {
			batch = append(batch, d)
		} else {
			w.hold(d)
		}
	}
	if w.batch = nil; len(batch) == 0 {
		return nil
	}
	confirms := make([]amqp091.Confirmation, len(batch))
	return w.conn.Guard(context.Background(), func() (err error) {
		w.conn.Batch(func() {
			for i, d := range batch {
				w.ch.Publish(w.copyOf(d), false, &confirms[i])
			}
		})
		for i, d := range batch {
			for confirms[i].Answer() == amqp091.Unanswered {
				select {
				case <-w.answered:
				case reason := <-w.closed:
					return amqp091.CloseError(reason)
				}
			}
			if confirms[i].Answer() == amqp091.Nacked {
				err = errors.New("the queue is full or unavailable")
			} else if lost := w.reader.remove(d.Tag, d.Cost); lost != nil {
				return lost
			}
		}
		return err
	})
}

// copyOf flags the copy as resent, since a crash before the ack leaves both.
func (w *rewrite) copyOf(d *amqp091.Delivery) *amqp091.Message {
	fresh := d.Message
	fresh.Exchange, fresh.Key, fresh.Headers = "", w.reader.queue, publish.WithoutDeliveryHeaders(d.Headers)
	fresh.Headers[publish.ResentHeader], fresh.Headers[rewriteHeader] = true, w.id
	if delete(fresh.Headers, oldestHeader); !w.begun {
		fresh.Headers[oldestHeader], w.begun = true, true
	}
	return &fresh
}

// copyable reports whether a message can be published again as it is, as all can that a link parked.
func copyable(d *amqp091.Delivery) bool {
	return d.Undecodable == nil && d.UserId == "" && d.Headers["CC"] == nil
}

// rewriteAll replaces every message. The reader goes on with the copies.
func (r *Reader) rewriteAll(ctx context.Context) error {
	w, err := r.startRewrite(ctx)
	if err != nil {
		return err
	}
	return w.end(w.keepRest())
}

// finishCrashedRewrite goes on round the queue until the first copy of that rewrite is at the front.
// If there is none, it goes all the way round, which leaves the order as it was.
func (r *Reader) finishCrashedRewrite(ctx context.Context) error {
	w, err := r.startRewrite(ctx)
	if err != nil {
		return err
	}
	for w.begun = true; w.left > 0; {
		d, err := w.next(context.WithoutCancel(ctx))
		if err != nil {
			return w.end(err)
		}
		if d.Headers[oldestHeader] == true {
			r.buffered = append(r.buffered, d)
			break
		}
		w.keep(d)
	}
	err = w.end(nil)
	r.rewritten = "" // its copies are only some of the old messages
	return err
}

// maxSortings ends the chase after a link that parks all the time.
const maxSortings = 2

// sortNewcomers follows a rewrite. What the link parked meanwhile lies among the copies, and belongs behind them.
func (r *Reader) sortNewcomers() error {
	ctx, id, copies := context.Background(), r.rewritten, r.Depth-r.removed
	for i := 0; i < maxSortings && id != "" && copies > 0; i++ {
		again, err := Open(ctx, r.link, r.network, List)
		if err != nil {
			return err
		}
		if again.Depth > copies {
			err = again.rewriteBehind(ctx, id)
		}
		if err = errors.Join(err, again.giveBack()); err != nil {
			return err
		}
		id, copies = again.rewritten, again.Depth
	}
	return nil
}

// rewriteBehind rewrites the queue with the copies of an earlier rewrite first. The other messages wait for their
// turn in memory, as far as they leave room for the rest to pass.
func (r *Reader) rewriteBehind(ctx context.Context, earlier string) error {
	w, err := r.startRewrite(ctx)
	if err != nil {
		return err
	}
	w.free = true
	var (
		newcomers []*amqp091.Delivery
		cost      int64
	)
	for w.left > 0 {
		d, err := w.next(ctx)
		if err != nil {
			return w.end(err)
		}
		if d.Headers[rewriteHeader] == earlier {
			w.keep(d)
			continue
		}
		newcomers, cost = append(newcomers, d), cost+int64(d.Cost)
		if len(newcomers)+len(w.held) >= r.Prefetch-1 || cost > r.link.MaxInflightBytes/2 {
			w.batch, newcomers, cost = append(w.batch, newcomers...), nil, 0
		}
	}
	w.batch = append(w.batch, newcomers...)
	return w.end(nil)
}

package control

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// pauseRenewal protects a pause that has no marker against a TTL or `expires`, for as long as a replica runs:
// at each look it replaces the message by a new one.
type pauseRenewal struct {
	conn *amqp091.Conn // publishes, so an alarm blocks it
	due  time.Time
}

// renew has no failure to report: the pause goes on as it was, and the next look finds a lost connection.
func (r *pauseRenewal) renew(ctx context.Context, s PauseSwitch) {
	if time.Now().Before(r.due) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, publish.StoreTimeout)
	defer cancel()
	if replaced, err := r.replace(ctx, s); err != nil || !replaced {
		r.close()
		r.due = time.Now().Add(MissingQueuePeriod)
	}
}

// replace adds a message and removes an older one. It reports false if that does not work on this queue.
func (r *pauseRenewal) replace(ctx context.Context, s PauseSwitch) (replaceable bool, err error) {
	if r.conn == nil {
		if r.conn, err = s.connector.Connect(ctx); err != nil {
			return false, err
		}
	}
	if queue, err := s.conn.Queue(ctx, s.queue()); err != nil || queue.Messages == 0 {
		return true, err
	}
	depth, err := r.add(ctx, s)
	if depth != 1 || err != nil {
		if depth > 1 {
			err = s.conn.Call(ctx, func(ch *amqp.Channel) error {
				_, _, err := ch.Get(s.queue(), true)
				return err
			})
		}
		return depth > 0, err
	}
	// Either the queue holds only one message, or a resume came just ahead of the new one and must not be undone.
	if depth, err = r.add(ctx, s); depth > 1 {
		_, err = purge(ctx, s.conn, s.queue())
	}
	return false, err
}

// add publishes a message, and returns the queue's depth after that.
func (r *pauseRenewal) add(ctx context.Context, s PauseSwitch) (depth int, err error) {
	if r.conn.Blocked() != "" {
		return 0, nil // the message would arrive after the alarm, and so perhaps after a resume
	}
	if err := r.conn.Guard(ctx, func() error {
		ch, err := r.conn.Channel()
		if err != nil {
			return err
		}
		if err = amqp091.PublishAndConfirm(ch, "", s.queue(), amqp.Publishing{DeliveryMode: amqp.Persistent}); r.conn.Blocked() == "" {
			_ = ch.Close()
		}
		return err
	}); err != nil {
		return 0, err
	}
	queue, err := s.conn.Queue(ctx, s.queue())
	return queue.Messages, err
}

func (r *pauseRenewal) close() {
	if r.conn != nil {
		r.conn.Close()
	}
	*r = pauseRenewal{}
}

package stream

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// A queue or an exchange cannot keep the source's stream id, as a destination stream does. So a Forwarder keeps it in
// an argument of its origin queue, an empty queue beside the source. A broker refuses to declare a queue again with
// other arguments, and that refusal shows that the source is another stream.

// checkOriginQueue fails if the source is not the stream that the link was reading, until the operator accepts it.
func (s *source) checkOriginQueue(ctx context.Context, conn *amqp091.Conn, now streamID, at position) error {
	if s.link.From.Declare == config.DeclareNothing {
		// With no queue of its own, the link knows only what this process has seen.
		if before := s.latest.Load(); before != nil && before.stored.key.id != now && !accepts(s.link, now) {
			return recreatedError(s.endpoint, now, "")
		}
		return nil
	}
	// Taking over a position deletes the former name's origin queue. If that queue is still there and the link
	// has no position, the former name read an earlier stream.
	if former := s.link.RenamedFrom; former != "" && former != s.link.Name && !at.scanned && !s.formerNameIsTaken() && !accepts(s.link, now) {
		if _, err := conn.Queue(ctx, control.OriginQueue(former)); err == nil {
			return recreatedError(s.endpoint, now, "")
		}
	}
	name := control.OriginQueue(s.link.Name)
	expired, err := originQueueExpired(ctx, conn, name)
	if err != nil {
		return err
	}
	if expired && !at.scanned && !accepts(s.link, now) {
		s.reporter.Gap(fmt.Sprintf("queue %q was deleted, as by a policy's `expires`, and the stream holds no position of the link's: "+
			"if the stream was recreated meanwhile, what the link had not read of the old one is lost", name), 0)
	}
	if err := s.declareOriginQueue(ctx, conn, name, now); err != nil {
		return err
	}
	// A consumer keeps the queue from expiring while the link runs. The link can do without it, and without the marker.
	if err = control.SetMarker(ctx, conn, name); err == nil {
		_, err = conn.ConsumeAsMarker(ctx, name, func() {})
	}
	if amqp091.IsAccessRefused(err) {
		return nil
	}
	return err
}

func originQueueExpired(ctx context.Context, conn *amqp091.Conn, name string) (bool, error) {
	if _, err := conn.Queue(ctx, name); !amqp091.IsNotFound(err) {
		return false, nil // any other failure is the declaration's too
	}
	return control.HasMarker(ctx, conn, name)
}

func (s *source) declareOriginQueue(ctx context.Context, conn *amqp091.Conn, name string, now streamID) error {
	arguments := control.QueueArguments(s.link)
	arguments[amqp.QueueMaxLenBytesArg] = int64(now)
	err := control.Declare(ctx, conn, name, arguments)
	switch {
	case amqp091.Code(err) != amqp.PreconditionFailed:
		return err
	case !accepts(s.link, now):
		return recreatedError(s.endpoint, now, "")
	}
	if err := s.deleteOriginQueues(ctx, conn, s.link.Name); err != nil {
		return err
	}
	return control.Declare(ctx, conn, name, arguments)
}

// deleteOriginQueues deletes those of some link names, so that the next check takes the source as it finds it.
func (s *source) deleteOriginQueues(ctx context.Context, conn *amqp091.Conn, links ...string) error {
	if s.deduplicated || s.link.From.Declare == config.DeclareNothing {
		return nil
	}
	for _, link := range links {
		err := conn.DeleteExchange(ctx, control.OriginQueue(link)) // its marker
		if err == nil {
			err = conn.DeleteQueue(ctx, control.OriginQueue(link), false, false)
		}
		// The user may have lost its permissions on a former name.
		if err != nil && (link == s.link.Name || !amqp091.IsAccessRefused(err)) {
			return s.endpoint.explain("forget the earlier", err)
		}
	}
	return nil
}

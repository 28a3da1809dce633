package queue

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// sign tells other links that a consumer of the source queue is an on-demand link, and so no demand.
// Otherwise two links that face each other would keep each other going.
//
// AMQP counts a queue's consumers but does not say who they are. So the link also consumes an empty
// queue named after its source, from before its real consumer starts until after that has ended, and
// others subtract the one count from the other. Both consumers share a connection, and so its fate.
type sign struct {
	ch      *amqp.Channel // nil while the sign is down
	refused bool
}

// showSign puts the sign of an on-demand link up or takes it down. It fails only if the connection does.
func (f *feed) showSign(up bool) error {
	s, queues := &f.sign, f.source.control
	if !queues.Link.OnDemand || !queues.MayDeclare() || s.refused || up == (s.ch != nil) {
		return nil
	}
	name := control.DemandMarkerQueue(f.source.queue)
	var err error
	if up {
		// As in call, the end of the feed does not cut this short.
		s.ch, err = queues.ConsumeAsMarker(context.Background(), f.conn, name, control.DemandMarkerArguments())
	} else {
		s.ch, err = nil, f.call(s.ch.Close)
	}
	if err == nil || f.ch.IsClosed() {
		return err
	}
	s.refused = amqp091.Code(err) == amqp.AccessRefused
	queues.Journal.Notice(fmt.Sprintf("an on-demand link into %q may take this link for demand, since it cannot declare and consume %q: %v",
		f.source.queue, name, err))
	return nil
}

// prepareSign declares the sign ahead of its first use, because others look seldom for a missing one.
func (s *Source) prepareSign(ctx context.Context, conn *amqp091.Conn) {
	if s.link.OnDemand && s.control.MayDeclare() {
		_ = control.Declare(ctx, conn, control.DemandMarkerQueue(s.queue), control.DemandMarkerArguments()) // showSign reports a failure that matters
	}
}

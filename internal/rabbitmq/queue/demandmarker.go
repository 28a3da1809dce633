package queue

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// demandMarker tells other links that one consumer of the source queue is an on-demand link, which is no demand.
// Otherwise two links that face each other would keep each other going.
//
// AMQP counts a queue's consumers but does not say who they are. So the link also consumes an empty
// queue named after its source, from before its real consumer starts until after that has ended, and
// others subtract the one count from the other. Both consumers are on one connection, so a failure ends both.
type demandMarker struct {
	ch      *amqp.Channel // nil while the marker queue is not consumed
	refused bool          // the user lacks the permission
}

// setDemandMarker starts or stops consuming an on-demand link's marker queue. It fails only if the connection does.
func (f *feed) setDemandMarker(on bool) error {
	m, queues := &f.marker, f.source.control
	if !queues.Link.OnDemand || !queues.MayDeclare() || m.refused || on == (m.ch != nil) {
		return nil
	}
	name := control.DemandMarkerQueue(f.source.queue)
	var err error
	if on {
		// Ending this with the feed would close the connection before the last acks are sent.
		m.ch, err = queues.ConsumeAsMarker(context.Background(), f.conn, name, control.DemandMarkerArguments())
	} else {
		m.ch, err = nil, f.call(m.ch.Close)
	}
	if err == nil || f.ch.IsClosed() {
		return err
	}
	m.refused = amqp091.IsAccessRefused(err)
	queues.Reporter.Notice(fmt.Sprintf("an on-demand link into %q may take this link for demand, since it cannot declare and consume %q: %v",
		f.source.queue, name, err))
	return nil
}

// declareDemandMarker declares the marker queue ahead of its first use, because other links seldom look again for a missing one.
func (s *Source) declareDemandMarker(ctx context.Context, conn *amqp091.Conn) {
	if s.link.OnDemand && s.control.MayDeclare() {
		_ = control.Declare(ctx, conn, control.DemandMarkerQueue(s.queue), control.DemandMarkerArguments()) // setDemandMarker reports a failure that matters
	}
}

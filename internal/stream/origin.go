package stream

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/broker"
	"github.com/wanbridge/wanbridge/internal/rabbit"
)

// checkOrigin fails if the source is not the stream that a link to a queue or an exchange was reading,
// until the operator accepts it.
//
// Such a destination cannot keep the source's mark, so an empty queue beside the source has it as an
// argument. A broker refuses to declare a queue again with other arguments, which is the whole comparison.
func (s *Source) checkOrigin(ctx context.Context, conn *broker.Conn, now mark, at position) error {
	if s.link.From.Declare == config.DeclareNothing {
		// With no queue of its own, the link knows only what this process has seen.
		if before := s.latest.Load(); before != nil && before.book.mark != now && !accepts(s.link, now) {
			return recreated(s.endpoint, now, "")
		}
		return nil
	}
	// A rename takes the former name's queue away, unless this stream has no position of that name.
	if former := s.link.RenamedFrom; former != "" && former != s.link.Name && !at.scanned && !s.formerNameIsTaken() && !accepts(s.link, now) && conn.Call(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(rabbit.OriginQueue(former), true, false, false, false, nil)
		return err
	}) == nil {
		return recreated(s.endpoint, now, "")
	}
	name, arguments := rabbit.OriginQueue(s.link.Name), rabbit.OwnArguments(s.link)
	arguments[amqp.QueueMaxLenBytesArg] = int64(now)
	err := rabbit.Declare(ctx, conn, name, arguments)
	switch {
	case broker.Code(err) != amqp.PreconditionFailed:
		return err
	case !accepts(s.link, now):
		return recreated(s.endpoint, now, "")
	}
	if err := s.forgetOrigins(ctx, conn, s.link.Name); err != nil {
		return err
	}
	return rabbit.Declare(ctx, conn, name, arguments)
}

// forgetOrigins deletes the origin queues of some names, so that the next check takes the source as it finds it.
func (s *Source) forgetOrigins(ctx context.Context, conn *broker.Conn, links ...string) error {
	if s.mirrored() || s.link.From.Declare == config.DeclareNothing {
		return nil
	}
	for _, link := range links {
		err := conn.Call(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(rabbit.OriginQueue(link), false, false, false)
			return err
		})
		// The user may have lost its permissions on a former name.
		if err != nil && (link == s.link.Name || broker.Code(err) != amqp.AccessRefused) {
			return s.endpoint.explain("forget the earlier", err)
		}
	}
	return nil
}

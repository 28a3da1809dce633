package queue

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// signLife lets a sign that no link uses any more go by itself.
const signLife = 24 * time.Hour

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
	s, home := &f.sign, f.source.Home
	if !home.link.OnDemand || !home.mayDeclare() || s.refused || up == (s.ch != nil) {
		return nil
	}
	name := SignQueue(f.source.queue)
	var err error
	if up {
		// As in call, the end of the feed does not cut this short.
		s.ch, err = home.attend(context.Background(), f.conn, name, signArguments())
	} else {
		s.ch, err = nil, f.call(s.ch.Close)
	}
	if err == nil || f.ch.IsClosed() {
		return err
	}
	s.refused = amqp091.Code(err) == amqp.AccessRefused
	home.journal.Notice(fmt.Sprintf("an on-demand link into %q may take this link for demand, since it cannot declare and consume %q: %v",
		f.source.queue, name, err))
	return nil
}

// prepareSign declares the sign ahead of its first use, because others look seldom for a missing one.
func (s *Source) prepareSign(ctx context.Context, conn *amqp091.Conn) {
	if s.link.OnDemand && s.mayDeclare() {
		_ = Declare(ctx, conn, SignQueue(s.queue), signArguments()) // showSign reports a failure that matters
	}
}

func signArguments() amqp.Table {
	arguments := markedAsOurs()
	arguments[amqp.QueueTTLArg], arguments[amqp.QueueMaxLenArg] = signLife.Milliseconds(), int64(0)
	return arguments
}

package report

import (
	"context"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// epoch puts all of a process's reports at the same moments, so that it wakes and reads its links once for them.
// Processes start at different times, which spreads the reports that a hub gets.
var epoch = wake.Align(time.Now())

// session sends reports, and listens, until either fails or ctx ends. The listener starts only once the sender
// has declared the exchange, so a user without permission causes one error and not two.
func (c Carrier) session(ctx context.Context, end context.CancelCauseFunc) (err error) {
	conn, err := c.Sender.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.OpenChannel(ctx)
	if err != nil {
		return err
	}
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	if err := conn.Guard(ctx, func() error { return declareExchange(ch) }); err != nil {
		return err
	}
	// A publish has no timeout, since an alarm may hold it up for any time, and a broker with an alarm
	// does not notice that a connection has gone: each one given up would stay there.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(farewellTimeout, func() { conn.Abort(context.Cause(ctx)) }) })()

	var group sync.WaitGroup
	defer group.Wait()
	defer func() { end(err) }()
	group.Go(func() { end(c.awaitFullBroker(ctx)) })
	if c.Listener == nil {
		c.Sidecar.Trouble(nil)
	} else {
		group.Go(func() { end(c.listen(ctx, conn)) })
	}
	for {
		c.publish(conn, ch, c.Sidecar.Report)
		select {
		case <-time.After(Period - time.Since(epoch)%Period):
		case reason := <-closed:
			return conn.Explain(amqp091.CloseError(reason))
		case <-ctx.Done():
			c.publish(conn, ch, c.Sidecar.Farewell)
			return nil
		}
	}
}

// publish skips a report during an alarm, since it would be stale by the time that the broker read it.
func (c Carrier) publish(conn *amqp091.Conn, ch *amqp.Channel, body func() []byte) {
	if conn.Blocked() == "" {
		// A failure closes the channel, which ends the session.
		_ = ch.Publish(Exchange, c.Key, false, false, amqp.Publishing{ContentType: "application/jsonl", ContentEncoding: "gzip", Body: body()})
	}
}

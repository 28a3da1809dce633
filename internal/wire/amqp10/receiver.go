package amqp10

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/Azure/go-amqp"

	"github.com/wanbridge/wanbridge/internal/fault"
)

var errPresettles = fault.With(errors.New("the broker forgets each message as it sends it, so a fault would lose those in flight"),
	"Have the broker wait for acknowledgements on this address.")

// Receiver is a connection with a link on which it receives. It starts with no credit.
type Receiver struct {
	*Conn
	link *amqp.Receiver
}

// Delivery is what settles a message.
type Delivery struct{ message *amqp.Message }

// Receiver connects, and attaches a link to a source. onMessage is given each encoded message before Next returns
// its delivery. Nothing more is read until it returns, which it must do once closed is.
func (c *Connector) Receiver(ctx context.Context, from Terminus, onMessage func(raw []byte, closed <-chan struct{})) (*Receiver, error) {
	r, err := c.receiver(ctx, from, onMessage, amqp.SenderSettleModeUnsettled.Ptr())
	if errors.Is(err, errMixedMode) {
		r, err = c.receiver(ctx, from, onMessage, nil)
	}
	return r, err
}

// errMixedMode stands for the library's refusal of a broker that keeps the right to send some messages settled, as routers do.
var errMixedMode = errors.New("the broker answers with another settle mode")

func (c *Connector) receiver(ctx context.Context, from Terminus, onMessage func([]byte, <-chan struct{}), mode *amqp.SenderSettleMode) (*Receiver, error) {
	conn, err := c.connect(ctx, onMessage)
	if err != nil {
		return nil, err
	}
	r := &Receiver{Conn: conn}
	if err := conn.call(ctx, func(ctx context.Context) (err error) {
		const manual = -1
		r.link, err = conn.session.NewReceiver(ctx, from.Address, &amqp.ReceiverOptions{
			Credit: manual, SourceCapabilities: from.Capabilities, RequestedSenderSettleMode: mode,
		})
		switch answered := conn.socket.filter.settleMode.Load(); {
		case answered == nil:
		case *answered == amqp.SenderSettleModeSettled:
			conn.socket.fail(errPresettles)
			return errPresettles
		case mode != nil && *answered != *mode:
			conn.socket.fail(errMixedMode)
			return errMixedMode
		}
		return err
	}); err != nil {
		return nil, fmt.Errorf("receive from %q: %w", from.Address, err)
	}
	return r, nil
}

// Next waits for a delivery.
func (r *Receiver) Next() (Delivery, error) {
	message, err := r.link.Receive(r.socket.life, nil)
	if err != nil {
		r.socket.failSoon(err)
	}
	return Delivery{message}, r.explain(err)
}

// Grant lets the broker send so many more messages. It does nothing while a Drain is unanswered.
func (r *Receiver) Grant(credit int) { _ = r.link.IssueCredit(uint32(credit)) }

// Drain takes all credit back, and returns true once the broker has said that it sends no more. Some brokers never say so.
func (r *Receiver) Drain() bool { return r.link.DrainCredit(r.socket.life, nil) == nil }

// Accept lets the broker forget a message.
func (r *Receiver) Accept(d Delivery) error {
	return r.explain(r.link.AcceptMessage(context.Background(), d.message))
}

// Reject has the broker dead-letter or discard a message. Only Service Bus looks at the condition.
func (r *Receiver) Reject(d Delivery) error {
	return r.explain(r.link.RejectMessage(context.Background(), d.message, &amqp.Error{Condition: "com.microsoft:dead-letter"}))
}

// Detach closes the link and the connection. If it returns nil, the broker has had every settlement, and takes the other messages back.
func (r *Receiver) Detach(ctx context.Context) error {
	defer r.Close()
	if err := r.Err(); err != nil {
		return err
	}
	return r.call(ctx, r.link.Close)
}

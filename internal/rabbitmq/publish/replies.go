package publish

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// maxDeclared bounds a publisher's memory of reply queues. To forget one only costs declaring it again.
const maxDeclared = 4096

// ReplyQueues keeps the queues at the destination that stand for the reply addresses of a link's messages.
type ReplyQueues interface {
	// Attach says that a publisher is connected, until detach is called.
	Attach() (detach func())
	// QueueFor returns the reply_to with which a request is to be published. If it must wait, it calls beforeWait first.
	QueueFor(ctx context.Context, request *amqp.Publishing, beforeWait func()) (string, error)
	// Declare declares a reply queue, and waits for no answer.
	Declare(ch *amqp.Channel, queue string) error
	// Abandon has later requests get new queues.
	Abandon()
}

// RedirectReplies has the destination put reply queues in place of reply addresses. Call it before Open.
func (d *Destination) RedirectReplies(queues ReplyQueues) { d.replies = queues }

// redirectReply gives a request its reply queue. A broker takes one channel's commands in order, so a queue
// that is declared just ahead of the request exists before any reply, and costs no round trip.
func (p *publisher) redirectReply(d *composed, request *pendingPublish) error {
	queue, err := p.destination.replies.QueueFor(p.ctx, &d.Publishing, p.conn.Flush)
	if err != nil || queue == d.ReplyTo {
		return err
	}
	d.ReplyTo = queue
	if request.replyTo.Store(&queue); p.declared[queue] {
		return nil
	}
	if p.declared == nil || len(p.declared) == maxDeclared {
		p.declared = map[string]bool{}
	}
	p.declared[queue] = true
	return p.destination.replies.Declare(p.ch.Channel, queue)
}

// declareFailed is how a broker's internal errors over a declaration start, such as a timeout of its metadata store.
var declareFailed = regexp.MustCompile(`^(?i:could not|cannot|failed to) declare (?:a )?queue`)

// blameReplyQueue returns an error if the broker closed the channel or the connection over a reply queue, which is no message's fault.
func (p *publisher) blameReplyQueue(err error, words string) error {
	if p.destination.replies == nil {
		return nil
	}
	switch explained := p.conn.Explain(err); {
	case amqp091.Limited(explained) == amqp091.Queues, declareFailed.MatchString(words):
		return fmt.Errorf("declare a reply queue: %w", explained)
	case amqp091.IsNotFound(err) && !strings.HasPrefix(words, "no exchange"):
		p.destination.replies.Abandon()
		return fmt.Errorf("declare a reply queue: %w", err)
	case amqp091.IsAccessRefused(err) && strings.HasPrefix(strings.TrimPrefix(words, "configure "), "access to queue"):
		return fault.With(fmt.Errorf("declare a reply queue: %w", err),
			"Apply the permissions that `wanbridge setup` prints, or remove `replies`; messages wait until then.")
	}
	return nil
}

// ReturnPath publishes replies at a link's source. Each goes to the one queue that its edit's key names.
type ReturnPath struct{ *publisher }

// ReturnPaths opens them. It has none of the link's settings for messages, which are for requests.
type ReturnPaths struct{ destination *Destination }

func NewReturnPaths(link config.Link, network amqp091.Network, reporter engine.Reporter) ReturnPaths {
	return ReturnPaths{&Destination{
		options: Options{ToExchange: true}, dialer: network.Dialer, composer: forwardComposer{}, reporter: reporter,
		connectors: []*amqp091.Connector{network.Source(link, "return").Resuming(dial.ResumeOutages)},
	}}
}

func (r ReturnPaths) Open(ctx context.Context) (ReturnPath, error) {
	p, err := r.destination.open(ctx, 0)
	return ReturnPath{p}, err
}

// CallerGone reports whether a direct reply-to address has lost its channel. No return would show that.
func (r ReturnPath) CallerGone(ctx context.Context, address string) bool {
	if !strings.HasPrefix(address, directReplyTo+".") || r.conn.Blocked() != "" {
		return false
	}
	_, err := r.conn.Queue(ctx, address)
	return amqp091.IsNotFound(err)
}

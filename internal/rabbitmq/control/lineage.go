package control

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// lineageType is the type property of a stored lineage, and names its format: JSON.
	lineageType = "wanbridge.lineage.v1"
	// forwardingLife is how long a former name leads to the new one, for a replica that still has the old file.
	forwardingLife = 24 * time.Hour
	// lineageTries outlast another replica's look at the one message.
	lineageTries = 5
)

// Lineage is the source broker's memory of a rename. Under the new name it lets a takeover resume after a
// restart. Under a former name it makes a link of that name take over in turn, and not start a second buffer.
type Lineage struct {
	Names   []string `json:"names"`   // oldest first; the last one holds the link now
	Ends    string   `json:"ends"`    // of the link, so that another with the name can tell
	Written int64    `json:"written"` // of several lineages, the highest counts
	// Displaced is set where the name was another link's before, and says whose.
	Displaced string `json:"displaced,omitempty"`
	// Overlap says that a former buffer and the link's own have both been bound, and so hold the same messages.
	Overlap bool `json:"overlap,omitempty"`
}

func (l *Lineage) Holder() string { return l.Names[len(l.Names)-1] }

func (l *Lineage) Matches(link config.Link) bool { return l.Ends == EndsHash(link) }

// Excludes reports whether the name under which the lineage is stored has passed from a link to another.
func (l *Lineage) Excludes(name string, link config.Link) bool {
	return l != nil && l.Holder() == name && l.Displaced != "" && (!l.Matches(link) || l.Displaced == LinkSignature(link))
}

func EndsHash(link config.Link) string {
	from, to := link.From, link.To
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q %q %q %s %q", from.Kind, from.Name, to.Cluster.Name, to.VHost, to.Kind, to.Name))
	return fmt.Sprintf("%x", sum[:8])
}

func LinkSignature(link config.Link) string { return link.Name + " " + EndsHash(link) }

// ReadLineage returns nil if a name has none, or if the user may not see it.
func ReadLineage(ctx context.Context, conn *amqp091.Conn, name string) (*Lineage, error) {
	for range lineageTries {
		message, ok, err := Peek(ctx, conn, LineageQueue(name))
		switch {
		case amqp091.IsNotFound(err), amqp091.IsAccessRefused(err):
			return nil, nil
		case err != nil:
			return nil, fmt.Errorf("read queue %q: %w", LineageQueue(name), err)
		case ok:
			l := new(Lineage)
			if message.Type != lineageType || json.Unmarshal(message.Body, l) != nil || !l.valid() {
				return nil, nil
			}
			return l, nil
		}
		if !backoff.Sleep(ctx, eagerTry/2) {
			break
		}
	}
	return nil, ctx.Err()
}

// valid keeps a stray message from making the link touch any queue but a link's.
func (l *Lineage) valid() bool {
	for _, name := range l.Names {
		if !storedName.MatchString(name) {
			return false
		}
	}
	return len(l.Names) > 0
}

// Peek returns the first message of a queue, and leaves it there. Unlike a depth of 0, an empty answer
// is never that of a quorum queue without a leader.
func Peek(ctx context.Context, conn *amqp091.Conn, queue string) (message amqp.Delivery, ok bool, err error) {
	err = conn.Guard(ctx, func() error {
		ch, err := conn.Channel()
		if err != nil {
			return err
		}
		defer func() { _ = conn.GiveBack(ch) }()
		message, ok, err = ch.Get(queue, false)
		return err
	})
	return message, ok, err
}

// WriteLineage replaces the lineage under a name.
func (c *ControlQueues) WriteLineage(ctx context.Context, conn *amqp091.Conn, name string, l Lineage) error {
	queue, arguments := LineageQueue(name), QueueArguments(c.Link)
	arguments[amqp.QueueMaxLenArg] = int64(1)
	if l.Holder() != name {
		arguments[amqp.QueueTTLArg] = forwardingLife.Milliseconds()
	}
	err := Declare(ctx, conn, queue, arguments)
	if amqp091.Code(err) == amqp.PreconditionFailed {
		if err = DeleteQueues(ctx, conn, queue); err == nil {
			err = Declare(ctx, conn, queue, arguments)
		}
	}
	if err != nil {
		return err
	}
	body, err := json.Marshal(l)
	if err != nil {
		return err
	}
	return c.Store(ctx, queue, amqp.Publishing{Type: lineageType, DeliveryMode: amqp.Persistent, Body: body})
}

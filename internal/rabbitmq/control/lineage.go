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
	Ends    string   `json:"ends"`    // the link's EndsHash, which tells it from another link with the same name
	Written int64    `json:"written"` // of several lineages, the highest counts
	// Displaced is set where the name was another link's before, and is that link's name or LinkSignature.
	Displaced string `json:"displaced,omitempty"`
	// Overlap says that a former buffer and the link's own have both been bound, and so hold the same messages.
	Overlap bool `json:"overlap,omitempty"`
}

// Holder is the name that the link has now.
func (l *Lineage) Holder() string { return l.Names[len(l.Names)-1] }

// Matches reports whether the lineage was written for a link with these ends.
func (l *Lineage) Matches(link config.Link) bool { return l.Ends == EndsHash(link) }

// Excludes reports whether the name under which the lineage is stored has passed from a link to another.
func (l *Lineage) Excludes(name string, link config.Link) bool {
	return l != nil && l.Holder() == name && l.Displaced != "" && (!l.Matches(link) || l.Displaced == LinkSignature(link))
}

// EndsHash identifies a link's source and destination.
func EndsHash(link config.Link) string {
	from, to := link.From, link.To
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q %q %q %s %q", from.Kind, from.Name, to.Cluster.Name, to.VHost, to.Kind, to.Name))
	return fmt.Sprintf("%x", sum[:8])
}

// LinkSignature identifies a link by its name and its ends.
func LinkSignature(link config.Link) string { return link.Name + " " + EndsHash(link) }

// ReadLineage returns the lineage under a name: nil if there is none, or if the user may not see it.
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
		if !backoff.Sleep(ctx, eagerRetry/2) {
			break
		}
	}
	return nil, ctx.Err()
}

// valid keeps a stray message from making the link touch any queue but a link's.
func (l *Lineage) valid() bool {
	for _, name := range l.Names {
		if !IsLinkName(name) {
			return false
		}
	}
	return len(l.Names) > 0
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

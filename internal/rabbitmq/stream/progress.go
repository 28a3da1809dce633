package stream

import (
	"context"
	"errors"
	"time"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// countBudget is how many bytes ReadProgress reads to count messages.
const countBudget = 64 << 20

// Progress is what a link has yet to bring from its source stream.
type Progress struct {
	Waiting   int64              // messages that the link has not settled, whatever from.end says
	AtLeast   bool               // there were too many to count
	Promoted  time.Time          // zero unless a fence stands at the destination
	Consumers []ConsumerProgress // all that have stored an offset at the source of a mirror, by name
}

// ConsumerProgress is a consumer's offset at the source, and what has become of it.
type ConsumerProgress struct {
	Name   string
	Offset uint64
	State  ConsumerState
}

// ConsumerState says whose a consumer's offset at the destination is.
type ConsumerState string

// The states of a consumer.
const (
	Carried  ConsumerState = "carried"
	Moved    ConsumerState = "moved"    // it has stored an offset of its own, which the link leaves alone
	Behind   ConsumerState = "behind"   // its latest offset at the source is not carried, or only in part
	Unlisted ConsumerState = "unlisted" // consumer_offsets does not name it
)

// ReadProgress compares the two ends of a link from one stream, whether or not the link runs. It creates and
// stores nothing, except that only a stored offset shows where a stream ends before RabbitMQ 3.11.
func ReadProgress(ctx context.Context, l Link, network amqp091.Network) (p Progress, err error) {
	link := l.Config
	err = newEndpoint(link, network, link.From.Endpoint).search(ctx, "read the link's progress in", func(from searcher) error {
		r := progressReader{link: l, from: from}
		if err := r.readSource(ctx); err != nil {
			return err
		}
		if l.Mirrored {
			if err := r.readDestination(ctx, newEndpoint(link, network, link.To.Endpoint)); err != nil {
				return err
			}
		}
		// What came from the destination counts too, since only the link finds out whether that has been rebuilt and lacks it.
		count := waitingCount{next: r.at.scan}
		err := count.extend(ctx, from, countBudget)
		p = Progress{Waiting: count.messages, AtLeast: count.partial, Promoted: r.promoted, Consumers: r.states()}
		return err
	})
	return p, err
}

type progressReader struct {
	link Link
	from searcher

	key       positionKey // zero if the link has never read the stream
	at        position
	target    uint64
	consumers []consumer
	promoted  time.Time
}

func (r *progressReader) readSource(ctx context.Context) error {
	link, source := r.link.Config, r.from.offsets()
	key, found, err := source.keyOf(ctx, ownName(link))
	if err == nil && !found && link.RenamedFrom != "" {
		key, found, err = source.keyOf(ctx, formerName(link))
	}
	if found {
		r.key = key
		for entry, n := range map[string]*uint64{entryScan: &r.at.scan, entryConfirmed: &r.at.confirmed, entryTarget: &r.target} {
			if *n, _, err = source.load(ctx, key.entry(entry)); err != nil {
				return err
			}
		}
	}
	if err != nil || !r.link.Mirrored {
		return err
	}
	tracked := newTrackedNames(everyConsumer)
	if err := tracked.search(ctx, r.from); err != nil {
		return err
	}
	names, complete := tracked.consumerNames()
	if !complete {
		return errTooManyNames
	}
	r.consumers, err = consumersAt(ctx, source, names)
	return err
}

// readDestination moves the position back if the destination lacks what it once confirmed, as the link would.
func (r *progressReader) readDestination(ctx context.Context, to *endpoint) error {
	var state destinationState
	err := to.search(ctx, "compare it with", func(s searcher) (err error) {
		destination := s.offsets()
		if r.promoted, err = destination.promoted(ctx, r.link.Config.From); err != nil {
			return err
		}
		if state.copyID, state.knowsSource, err = destination.load(ctx, r.key.entry(entryCopy)); err != nil {
			return err
		}
		if state.lastID, err = s.conn.QuerySequence(ctx, to.Name, r.key.producer()); err != nil {
			return err
		}
		return forEach(r.consumers, func(c *consumer) error { return destination.loadConsumer(ctx, r.key, c) })
	})
	if err != nil && !errors.Is(err, streamwire.ErrNoStream) {
		return err
	}
	state.switched, r.at.scanned = r.target != 0 && r.target != state.copyID, true
	r.at, _ = r.at.resume(state)
	return nil
}

func (r *progressReader) states() (all []ConsumerProgress) {
	list := newConsumerList(r.link.Config.ConsumerOffsets)
	for _, c := range r.consumers {
		state := Behind
		switch {
		case c.moved():
			state = Moved
		case c.read == c.source:
			state = Carried
		case !list.has(c.name):
			state = Unlisted
		}
		all = append(all, ConsumerProgress{c.name, c.source - 1, state})
	}
	return all
}

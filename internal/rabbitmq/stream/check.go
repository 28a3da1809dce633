package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// Check returns what would keep a link from a stream or a super stream from running, as far as the
// stream protocol shows it. It creates, stores and publishes nothing.
func Check(ctx context.Context, l Link, network amqp091.Network) (problems []error) {
	link, source := l.Config, sourceEndpoint(l.Config, network)
	var to inspection
	var origin positionKey
	var toErr error
	if l.Mirrored {
		to, toErr = destinationEndpoint(link, network).inspect(ctx, l.Partitioned, publishing, func(s offsetStore) (_ streamID, err error) {
			origin, _, err = s.origin(ctx, link)
			return origin.id, err
		})
	}
	from, fromErr := source.inspect(ctx, l.Partitioned, consuming, func(s offsetStore) (streamID, error) {
		// It does not matter which link gave the id that the destination has, so long as it is this stream's.
		if current, err := s.isCurrent(ctx, origin); err != nil || current {
			return origin.id, err
		}
		key, _, err := s.keyOf(ctx, ownName(link))
		return key.id, err
	})
	problems = slices.DeleteFunc([]error{fromErr, toErr}, func(err error) bool { return err == nil })
	if len(problems) > 0 {
		return problems
	}
	if from.partitions != nil && to.partitions != nil {
		parts, err := pairPartitions(link, from.partitions, to.partitions)
		if err != nil {
			return []error{err}
		}
		for _, part := range parts {
			problems = append(problems, Check(ctx, Link{Config: part, Mirrored: true}, network)...)
		}
	}
	switch {
	case to.sourceID == 0 || to.sourceID == from.sourceID || accepts(link, from.sourceID):
	case from.sourceID == 0:
		problems = append(problems, fault.With(recreatedError(source, 0, ""), "Run the link: it will be down, and say what to choose."))
	default:
		problems = append(problems, recreatedError(source, from.sourceID, keepApartRemedy))
	}
	return problems
}

// CheckConsumers warns of the names in a mirror's consumer_offsets that have no offset at the source, as a misspelt one has not.
func CheckConsumers(ctx context.Context, l Link, network amqp091.Network) (warnings []error) {
	names, from := newConsumerList(l.Config.ConsumerOffsets).names, newEndpoint(l.Config, network, l.Config.From.Endpoint)
	if len(names) == 0 {
		return nil
	}
	_ = from.search(ctx, readOffsets, func(s searcher) error { // Check reports a source that cannot be read
		found, err := consumersAt(ctx, s.offsets(), names)
		for _, name := range names {
			if err == nil && !slices.ContainsFunc(found, func(c consumer) bool { return c.name == name }) {
				warnings = append(warnings, fault.With(fmt.Errorf("consumer %q has stored no offset in %s, so there is nothing to carry yet", name, from),
					"If the consumer has run there, check its name in consumer_offsets, and that it stores its offset in the broker."))
			}
		}
		return err
	})
	return warnings
}

// inspection is what Check finds at one end of a link. It is empty where the link has yet to create that end.
type inspection struct {
	partitions []string
	sourceID   streamID // the id that this end has for the link's source
}

// inspect lists a super stream's partitions, or tries the permissions that a role needs on a stream.
func (e *endpoint) inspect(ctx context.Context, superStream bool, r role, loadID func(offsetStore) (streamID, error)) (found inspection, err error) {
	conn, err := e.connect(ctx, listing)
	if err != nil {
		return found, err
	}
	defer conn.Close()
	// A broker checks the permission first, so reading and writing are tried even on a stream that is missing.
	unlessCreatable := func(err error) error {
		if errors.Is(err, streamwire.ErrNoStream) && e.arguments != nil {
			return nil
		}
		return err
	}
	if superStream {
		found.partitions, err = e.partitions(ctx, conn)
		return found, unlessCreatable(err)
	}
	found.sourceID, err = loadID(offsetStore{conn, e.Name})
	// Before 3.13 a source needs write permission too, to store an offset.
	if unlessCreatable(err) != nil || r != publishing && conn.Broker.Version.AtLeast(3, 13) {
		return found, unlessCreatable(e.explain("read", err))
	}
	_, err = conn.DeclarePublisher(ctx, e.Name, "", nil)
	return found, unlessCreatable(e.explain("write to", err))
}

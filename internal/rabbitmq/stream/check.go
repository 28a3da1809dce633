package stream

import (
	"context"
	"errors"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// Check returns what would keep a link from a stream or a super stream from running, as far as the
// stream protocol shows it. It creates, stores and publishes nothing.
func Check(ctx context.Context, link config.Link, network amqp091.Network) (problems []error) {
	var to findings
	var origin identity
	var toErr error
	if link.To.Kind == link.From.Kind {
		to, toErr = destinationOf(link, network).survey(ctx, true, func(s shelf) (_ mark, err error) {
			origin, _, err = originOf(ctx, s, link)
			return origin.mark, err
		})
	}
	from, fromErr := sourceOf(link, network).survey(ctx, false, func(s shelf) (mark, error) {
		// Which link drew the destination's mark does not matter, so long as it is this stream's.
		if current, err := s.current(ctx, origin); err != nil || current {
			return origin.mark, err
		}
		id, _, err := s.identityOf(ctx, ownName(link))
		return id.mark, err
	})
	problems = slices.DeleteFunc([]error{fromErr, toErr}, func(err error) bool { return err == nil })
	if len(problems) > 0 {
		return problems
	}
	if from.partitions != nil && to.partitions != nil {
		parts, err := pair(link, from.partitions, to.partitions)
		if err != nil {
			return []error{err}
		}
		for _, part := range parts {
			problems = append(problems, Check(ctx, part, network)...)
		}
	}
	switch source := sourceOf(link, network); {
	case to.mark == 0 || to.mark == from.mark || accepts(link, from.mark):
	case from.mark == 0:
		problems = append(problems, fault.With(recreated(source, 0, ""), "Run the link: it will be down, and say what to choose."))
	default:
		problems = append(problems, recreated(source, from.mark, elsewhere))
	}
	return problems
}

// findings are what there is at one end of a link. They are empty where the link has yet to create it.
type findings struct {
	partitions []string
	mark       mark
}

func (e *endpoint) survey(ctx context.Context, written bool, markIn func(shelf) (mark, error)) (found findings, err error) {
	conn, err := e.connect(ctx, listing)
	if err != nil {
		return found, err
	}
	defer conn.Close()
	// A broker looks at the permission first, so both are tried even on a stream that is missing.
	tolerate := func(err error) error {
		if errors.Is(err, streamwire.ErrNoStream) && e.create != nil {
			return nil
		}
		return err
	}
	if e.Kind == config.SuperStream {
		found.partitions, err = e.partitions(ctx, conn)
		return found, tolerate(err)
	}
	found.mark, err = markIn(shelf{conn, e.Name})
	// Before 3.13, storing an offset is a write.
	if tolerate(err) != nil || !written && conn.Broker.AtLeast(3, 13) {
		return found, tolerate(e.explain("read", err))
	}
	_, err = conn.Produce(ctx, e.Name, "", nil)
	return found, tolerate(e.explain("write to", err))
}

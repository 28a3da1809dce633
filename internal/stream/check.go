package stream

import (
	"context"
	"errors"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/broker"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/streamwire"
)

// Check returns what would keep a link from a stream or a super stream from running, as far as the
// stream protocol shows it. It creates, stores and publishes nothing.
func Check(ctx context.Context, link config.Link, network broker.Network) (problems []error) {
	from, err := sourceOf(link, network).survey(ctx, markName(link), false)
	if err != nil {
		problems = append(problems, err)
	}
	if link.To.Kind != link.From.Kind {
		return problems
	}
	to, err := destinationOf(link, network).survey(ctx, originName(link), true)
	if err != nil {
		problems = append(problems, err)
	}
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
		problems = append(problems, recreated(source, from.mark, afresh(destinationOf(link, network))))
	}
	return problems
}

// findings are what there is at one end of a link. They are empty where the link has yet to create it.
type findings struct {
	partitions []string
	mark       mark
}

func (e *endpoint) survey(ctx context.Context, nameOfMark string, written bool) (found findings, err error) {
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
	stored, _, err := shelf{conn, e.Name}.load(ctx, nameOfMark)
	// Before 3.13, storing an offset is a write.
	if found.mark = mark(stored); tolerate(err) != nil || !written && conn.Broker.AtLeast(3, 13) {
		return found, tolerate(e.explain("read", err))
	}
	_, err = conn.Produce(ctx, e.Name, "", nil)
	return found, tolerate(e.explain("write to", err))
}

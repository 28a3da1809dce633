package plan

import (
	"context"
	"errors"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Copies returns the streams that the named mirror writes to. Unlike Find it does without the source,
// unless the name is that of one partition's link.
func Copies(ctx context.Context, links []config.Link, network amqp091.Network, name string) (id string, copies []stream.Copy, err error) {
	found := named(links, name)
	if len(found) != 1 {
		if found, err = Find(ctx, links, network, name); err != nil {
			return "", nil, err
		}
	}
	p := For(found[0])
	if !p.Mirror {
		return "", nil, fault.With(fmt.Errorf("link %q does not copy a stream into a stream", name),
			"Only such a link has offsets and a fence at its destination. To stop any other link, run `wanbridge pause`.")
	}
	copies, err = stream.Copies(ctx, p.Stream(), network)
	return p.Link.ID, copies, err
}

// LiftFence ends the promotion of a member's destination, and reports whether there was one.
func (p Plan) LiftFence(ctx context.Context, network amqp091.Network) (lifted bool, err error) {
	switch {
	case p.FromStream && p.Link.To.Kind == config.SuperStream: // as partitions leaves it
		return false, errors.New("the destination's partitions could not be listed")
	case !p.Mirror:
		return false, nil
	}
	copies, err := stream.Copies(ctx, p.Stream(), network)
	if err != nil {
		return false, err
	}
	return copies[0].LiftFence(ctx)
}

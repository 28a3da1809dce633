package plan

import (
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// Host is what runs the members of a pattern or a super stream.
type Host struct {
	// Inherited are the members that ran before the pattern was changed or renamed.
	Inherited []config.Link
	// Report takes the members as they are now. After an error, those last reported keep running.
	Report func(members []config.Link, err error)
	// Notice takes a warning about the link.
	Notice func(text string)
	// Busy reports whether a member has messages to deliver.
	Busy func(id string) bool
	// DeleteQueues removes what a former member has left. It is called until it reports that there is no more to do.
	DeleteQueues func(ctx context.Context, member config.Link) (done bool)
}

// WatchMembers reports the members of a link that expands, until ctx ends.
func (p Plan) WatchMembers(ctx context.Context, network amqp091.Network, host Host) {
	if p.FromStream {
		p.watchPartitions(ctx, network, host)
	} else {
		p.watchPattern(ctx, network, host)
	}
}

// Members returns the links that a link of the file stands for now, which for most is that link. They have
// the names that they run under beside the file's other links. It creates nothing.
func Members(ctx context.Context, file []config.Link, link config.Link, network amqp091.Network) (members []config.Link, err error) {
	switch p := For(link); {
	case !p.Expands:
		return []config.Link{link}, nil
	case p.FromStream:
		members, err = p.partitions(ctx, network)
	default:
		api := management.New(network.Dialer, link.From.Cluster)
		defer api.Close()
		members, err = p.matches(ctx, api)
	}
	if err != nil {
		return nil, fmt.Errorf("list the links that %q stands for: %w", link.ID, err)
	}
	members, _ = config.Members(members, file)
	return members, nil
}

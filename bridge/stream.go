package bridge

import (
	"context"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	rabbit "github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// relistPartitions is how often a super stream is looked at again. Its partitions change only when
// it is deleted and created again.
const relistPartitions = 15 * time.Second

// readStream gives a link a stream as its source, and as its destination too if that is one.
func (b *Bridge) readStream(spec *engine.Spec, network amqp091.Network, home *rabbit.Home) {
	source := stream.NewSource(spec.Link, network, home, spec.Log, b.knownLinks)
	spec.Source = source
	if spec.Link.To.Kind == config.Stream {
		spec.Destination = stream.NewDestination(source)
	} else {
		spec.Destination = stream.NewOnward(source, spec.Destination)
	}
}

// knownLinks returns the file's links and the running ones, which include partitions and know of renames by reload.
func (b *Bridge) knownLinks() []config.Link {
	b.mu.Lock()
	defer b.mu.Unlock()
	links := slices.Clone(b.config.Links)
	for _, r := range b.links {
		links = append(links, r.link)
	}
	return links
}

// partitionLister makes a link of each partition of a super stream.
func (b *Bridge) partitionLister(link config.Link, network amqp091.Network) lister {
	notice := func(text string) { b.log.Warn(text, "link", link.ID) }
	return func(ctx context.Context, report func([]config.Link, error)) {
		retry := backoff.Backoff{Ceiling: link.ReconnectDelay}
		for wait := time.Duration(0); backoff.Sleep(ctx, wait); {
			members, err := stream.Partitions(ctx, link, network, notice)
			if ctx.Err() != nil {
				return
			}
			report(members, err)
			if wait = retry.Next(); err == nil {
				retry.Reset()
				wait = relistPartitions
			}
		}
	}
}

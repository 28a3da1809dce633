package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// limitPatience bounds the wait for an AMQP port that a firewall hides, as it may at a mirror's destination.
const limitPatience = 5 * time.Second

// limitBehind returns the limit that caused a refusal, or nil if it finds none. The stream protocol has one
// code for a connection limit and a missing vhost, and one for a queue limit and a bad argument. AMQP says which.
func (e *endpoint) limitBehind(ctx context.Context, refusal error) error {
	entering := errors.Is(refusal, streamwire.ErrVHost)
	if !entering && !errors.Is(refusal, streamwire.ErrCondition) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, limitPatience)
	defer cancel()
	conn, err := e.network.Connector(e.Cluster, e.VHost, e.link, "limits").Connect(ctx)
	if err != nil {
		if entering && amqp091.Limited(err) != 0 {
			return fmt.Errorf("log in for %s: %w", e, err)
		}
		return nil
	}
	defer conn.Close()
	if entering && e.Cluster.Stream.Login.Username == e.Cluster.AMQP.Login.Username {
		return fault.With(fmt.Errorf("log in for %s: the node's stream.max_connections is reached, since the same user can enter the vhost over AMQP", e),
			"Raise it in rabbitmq.conf, or list more nodes in stream_uri.")
	}
	if err := probe.Room(ctx, conn, e.Name); err != nil && !entering {
		return fmt.Errorf("create %s: %w", e, err)
	}
	return nil
}

// Package parked lists, replays and purges the messages that a link could not deliver.
package parked

import (
	"cmp"
	"context"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/parking"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// List shows the oldest parked messages, up to limit and to parking.MaxPrefetch, and leaves them parked, in order.
// It returns how many are parked.
func List(ctx context.Context, link config.Link, network amqp091.Network, limit int, show func(*parking.Message) error) (total int, err error) {
	r, err := parking.Open(ctx, link, network, parking.List)
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, r.Close()) }()
	for range min(r.Depth, limit, r.Prefetch) {
		m, err := r.Next(ctx)
		if err != nil {
			return 0, err
		}
		if err := show(m); err != nil {
			return 0, err
		}
		r.Release(m)
	}
	return r.Depth, nil
}

// Purge discards the parked messages, if there are any and approve returns nil. It takes them one by
// one, because purging the queue would also discard those parked since the question was asked.
func Purge(ctx context.Context, link config.Link, network amqp091.Network, approve func(count int) error) (purged int, err error) {
	r, err := parking.Open(ctx, link, network, parking.Purge)
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, r.Close()) }()
	if r.Depth == 0 {
		return 0, nil
	}
	if err := approve(r.Depth); err != nil {
		return 0, err
	}
	for ; purged < r.Depth; purged++ {
		m, err := r.Next(ctx)
		if err != nil {
			return purged, err
		}
		if err := r.Ack(m); err != nil {
			return purged, err
		}
	}
	return purged, nil
}

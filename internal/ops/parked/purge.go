package parked

import (
	"cmp"
	"context"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Purge discards the parked messages, if there are any and approve returns nil. It takes them one by
// one, because purging the queue would also discard those parked since the question was asked.
func Purge(ctx context.Context, link config.Link, network amqp091.Network, approve func(count int) error) (purged int, err error) {
	r, err := open(ctx, link, network)
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, r.close()) }()
	if r.depth == 0 {
		return 0, nil
	}
	if err := approve(r.depth); err != nil {
		return 0, err
	}
	r.guard = nil
	for ; purged < r.depth; purged++ {
		m, err := r.next(ctx)
		if err != nil {
			return purged, err
		}
		if err := r.ack(m); err != nil {
			return purged, err
		}
	}
	return purged, nil
}

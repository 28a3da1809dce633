package parked

import (
	"cmp"
	"context"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// List shows the oldest parked messages, up to limit and to Reach, and leaves them parked, in order.
// It returns how many are parked.
func List(ctx context.Context, link config.Link, network amqp091.Network, limit int, show func(*Message) error) (total int, err error) {
	r, err := open(ctx, link, network)
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, r.close()) }()
	r.looksOnly = true
	for range min(r.depth, limit, r.reach) {
		m, err := r.next(ctx)
		if err != nil {
			return 0, err
		}
		if err := show(m); err != nil {
			return 0, err
		}
		r.release(m)
	}
	return r.depth, nil
}

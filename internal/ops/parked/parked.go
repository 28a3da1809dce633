// Package parked lists, replays and purges the messages that a link could not deliver.
package parked

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/parking"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// The limits of List that are no plain count.
const (
	NoLimit = math.MaxInt
	// FirstPage is as many as one prefetch holds. With no selection, those can be shown without writing any afresh.
	FirstPage = -1
)

// ErrEnough, from the function that shows a message, ends a list early. It is no failure, and so hides none.
var ErrEnough = errors.New("no more messages are wanted")

// Listed is the result of a list.
type Listed struct {
	Parked int // in the queue
	Judged int // of the oldest
	Shown  int
}

// List shows the oldest messages of a selection, up to limit, and leaves them parked, in order.
func List(ctx context.Context, link config.Link, network amqp091.Network, selection Selection, limit int, show func(*parking.Message) error) (result Listed, err error) {
	r, err := parking.Open(ctx, link, network, parking.List)
	if err != nil {
		return result, err
	}
	defer func() { err = cmp.Or(err, r.Close()) }()
	if limit == FirstPage {
		limit = r.Prefetch
	}
	r.PassesOver = !selection.All() || limit > r.Prefetch
	for result.Parked = r.Depth; result.Judged < r.Depth && result.Shown < limit; result.Judged++ {
		m, err := r.Next(ctx)
		if err != nil {
			return result, err
		}
		if selection.chooses(m) {
			if err := show(m); errors.Is(err, ErrEnough) {
				return result, nil
			} else if err != nil {
				return result, err
			}
			result.Shown++
		}
		r.Release(m)
	}
	return result, nil
}

// Purge discards the messages of a selection, if there are any and approve is nil or returns nil. It takes them one by
// one, because purging the queue would also discard those parked since the question was asked.
func Purge(ctx context.Context, link config.Link, network amqp091.Network, selection Selection, approve func(count int) error) (purged int, err error) {
	purpose, most := parking.Purge, NoLimit
	if !selection.All() {
		purpose = parking.Remove
		if approve != nil { // they are counted first, so that no message is held while a person thinks
			found, err := List(ctx, link, network, selection, NoLimit, func(*parking.Message) error { return nil })
			if err != nil || found.Shown == 0 {
				return 0, err
			}
			if err := approve(found.Shown); err != nil {
				return 0, err
			}
			most, approve, selection.Undecided = found.Shown, nil, nil
		}
	}
	r, err := parking.Open(ctx, link, network, purpose)
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, r.Close()) }()
	if approve != nil && r.Depth > 0 {
		if err := approve(r.Depth); err != nil {
			return 0, err
		}
	}
	for r.PassesOver = !selection.All(); r.Taken < r.Depth && purged < most; {
		m, err := r.Next(ctx)
		if err != nil {
			return purged, err
		}
		if !selection.chooses(m) {
			r.Release(m)
			continue
		}
		if err := r.Ack(m); err != nil {
			return purged, err
		}
		purged++
	}
	return purged, nil
}

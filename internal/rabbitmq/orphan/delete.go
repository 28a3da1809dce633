package orphan

import (
	"context"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// DeleteIfEmpty deletes the queues and markers of a link that has stopped for good, unless they hold a message or a pause.
// It is done once it finds nothing that it may delete: a replica that is still stopping can declare a queue again.
func DeleteIfEmpty(ctx context.Context, link config.Link, network amqp091.Network) (done bool, err error) {
	api := management.New(network.Dialer, link.ControlEnd().Cluster)
	defer api.Close()
	buffer := control.BufferQueue(link.Name)
	own := func(name string) bool { return name == buffer || strings.HasPrefix(name, buffer+".") }
	listed, err := api.DeclaredQueues(ctx, link.ControlEnd().VHost)
	if err != nil {
		return false, err
	}
	var queues, markers []string
	for _, q := range listed {
		if own(q.Name) && q.Exclusive {
			return false, nil // a lease
		} else if own(q.Name) {
			queues = append(queues, q.Name)
		}
	}
	exchanges, err := api.Exchanges(ctx, link.ControlEnd().VHost)
	if err != nil {
		return false, err
	}
	for _, x := range exchanges {
		if own(x.Name) {
			markers = append(markers, x.Name)
		}
	}
	if len(queues)+len(markers) == 0 || slices.Contains(markers, control.PausedMarker(link.Name)) {
		return true, nil
	}
	if slices.Contains(queues, buffer) {
		// A buffer that is bound can fill between the look and the deletion.
		bindings, err := api.QueueBindings(ctx, link.ControlEnd().VHost, buffer)
		if err != nil || slices.ContainsFunc(bindings, func(b management.Binding) bool { return b.Source != "" }) {
			return err == nil, err
		}
	}
	conn, err := network.Source(link, "sweep").Connect(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	done, err = deleteEmpty(ctx, conn, link.Name, queues, markers)
	return done || amqp091.IsAccessRefused(err), err
}

// deleteEmpty reports whether it kept the queues because one holds a message.
func deleteEmpty(ctx context.Context, conn *amqp091.Conn, link string, queues, markers []string) (kept bool, err error) {
	for _, name := range queues {
		queue, err := conn.Queue(ctx, name)
		switch {
		case err != nil || queue.Consumers > 0:
			return false, err
		case name == control.BindingsQueue(link) || name == control.LineageQueue(link): // records, not users' messages
		case queue.Messages > 0:
			return true, nil
		default: // a quorum queue without a leader reports no messages too
			if _, found, err := control.Peek(ctx, conn, name); found || err != nil {
				return found, err
			}
		}
	}
	// The markers and the record go before the buffer, or a link that returned would report the buffer as lost.
	if err := control.ClearMarkers(ctx, conn, markers...); err != nil {
		return false, err
	}
	slices.Sort(queues)
	slices.Reverse(queues)
	return false, control.DeleteQueues(ctx, conn, queues...)
}

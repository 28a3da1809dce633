package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// Partitions returns a link for each partition of a link's source super stream. If the link is
// mirrored, each leads to its counterpart, and a missing destination is created with the source's binding keys.
// Only that calls notice, which may therefore be nil where the link declares nothing.
func Partitions(ctx context.Context, l Link, network amqp091.Network, notice func(text string)) ([]config.Link, error) {
	link, source := l.Config, sourceEndpoint(l.Config, network)
	conn, err := source.connect(ctx, listing)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	from, err := source.partitions(ctx, conn)
	if err != nil {
		return nil, err
	}
	var to []string
	if l.Mirrored {
		keys := func() ([]string, error) { return source.bindingKeys(ctx, conn, from, notice) }
		// A super stream's partitions are all created with the same arguments.
		destination := destinationEndpoint(link, network)
		destination.template = &template{link.From.Endpoint, notice}
		destination.template.source.Name = from[0]
		if to, err = destination.ensurePartitions(ctx, keys); err != nil {
			return nil, err
		}
	}
	return pairPartitions(link, from, to)
}

func (e *endpoint) partitions(ctx context.Context, conn *streamwire.Conn) ([]string, error) {
	partitions, err := conn.Partitions(ctx, e.Name)
	if err == nil && len(partitions) == 0 {
		return nil, fault.With(fmt.Errorf("%s has no partitions", e), "Delete its exchange, and create it again with rabbitmq-streams add_super_stream.")
	}
	if errors.Is(err, streamwire.ErrAccess) {
		return nil, fault.With(fmt.Errorf("list the partitions of %s: %w", e, err),
			"Give the user read permission on the super stream's own name too, and on each partition.")
	}
	return partitions, e.explain("list the partitions of", err)
}

// bindingKey is what a partition is bound with, if it is named as RabbitMQ's tools name them.
func bindingKey(superStream, partition string) string {
	return strings.TrimPrefix(partition, superStream+"-")
}

// bindingKeys takes the keys from the partitions' names and checks each: the stream protocol can route a key, but not list them.
func (e *endpoint) bindingKeys(ctx context.Context, conn *streamwire.Conn, partitions []string, notice func(text string)) (keys []string, err error) {
	for _, partition := range partitions {
		keys = append(keys, bindingKey(e.Name, partition))
	}
	for i, partition := range partitions {
		switch routed, err := conn.Route(ctx, e.Name, keys[i]); {
		case errors.Is(err, streamwire.ErrAccess): // from 4.2.9 and 4.3.3 it takes write permission, which a source need not give
			return keys, e.checkKeysByManagement(ctx, partitions, keys, notice)
		case err != nil:
			return nil, e.explain("find the binding keys of", err)
		case !slices.Contains(routed, partition):
			return nil, e.unknownKeyError(partition)
		}
	}
	return keys, nil
}

// checkKeysByManagement goes by the names alone, and says so, if the management API cannot list the bindings.
func (e *endpoint) checkKeysByManagement(ctx context.Context, partitions, keys []string, notice func(text string)) error {
	api := management.New(e.network.Dialer, e.Cluster)
	defer api.Close()
	bindings, listErr := api.ExchangeBindings(ctx, e.VHost, e.Name)
	for i, partition := range partitions {
		bound := slices.ContainsFunc(bindings, func(b management.Binding) bool { return b.Destination == partition && b.Key == keys[i] })
		if keys[i] == partition || listErr == nil && !bound {
			return e.unknownKeyError(partition)
		}
	}
	if listErr != nil {
		notice(fmt.Sprintf("the binding keys of %s are taken from the names of its partitions: "+
			"checking them takes write permission on it, or `management`", e))
	}
	return nil
}

func (e *endpoint) unknownKeyError(partition string) error {
	return fault.With(fmt.Errorf("the name of partition %q of %s does not show its binding key", partition, e),
		"Create the destination super stream yourself, with the same binding keys in the same order.")
}

func (e *endpoint) ensurePartitions(ctx context.Context, sourceKeys func() ([]string, error)) ([]string, error) {
	conn, err := e.connect(ctx, listing)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	partitions, err := e.partitions(ctx, conn)
	if !errors.Is(err, streamwire.ErrNoStream) || e.arguments == nil {
		return partitions, err
	}
	if !conn.Broker.Version.AtLeast(3, 13) {
		return nil, fault.With(err, "Create it with rabbitmq-streams add_super_stream: a broker before 3.13 cannot be asked to.")
	}
	keys, err := sourceKeys()
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		partitions = append(partitions, e.Name+"-"+key)
	}
	if err := e.create(ctx, func(arguments map[string]string) error {
		return conn.CreateSuperStream(ctx, e.Name, partitions, keys, arguments)
	}); err != nil {
		return nil, err
	}
	return e.partitions(ctx, conn)
}

// pairPartitions matches partitions by key where the two super streams have the same keys, and else by order.
// With no destination partitions, every link keeps the destination as it is.
func pairPartitions(link config.Link, from, to []string) ([]config.Link, error) {
	if to != nil && len(to) != len(from) {
		return nil, fault.With(fmt.Errorf("super stream %q has %d partitions, but super stream %q has %d", link.From.Name, len(from), link.To.Name, len(to)),
			"Create the destination with as many partitions as the source, or let the link create it.")
	}
	byKey := make([]string, len(from))
	for i, partition := range from {
		byKey[i] = link.To.Name + "-" + bindingKey(link.From.Name, partition)
	}
	if slices.Equal(slices.Sorted(slices.Values(byKey)), slices.Sorted(slices.Values(to))) {
		to = byKey
	}
	links := make([]config.Link, len(from))
	for i := range links {
		part := link
		part.Name, part.ID = fmt.Sprintf("%s-%d", link.Name, i), fmt.Sprintf("%s-%d", link.ID, i)
		if link.RenamedFrom != "" {
			part.RenamedFrom = fmt.Sprintf("%s-%d", link.RenamedFrom, i)
		}
		part.From.Kind, part.From.Name = config.Stream, from[i]
		// A partition that a link created by itself would belong to no super stream.
		if part.From.Declare == config.DeclareMissing {
			part.From.Declare = config.DeclareDefault
		}
		if to != nil {
			part.To.Kind, part.To.Name, part.To.Declare = config.Stream, to[i], config.DeclareNothing
		}
		links[i] = part
	}
	return links, nil
}

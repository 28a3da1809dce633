// Package pattern turns a link with a queue_pattern or an exchange_pattern into a link for each match.
package pattern

import (
	"context"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	rabbit "github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// The starts of the names that wanbridge, the broker and its plugins give to their own objects.
// A queue whose name starts with "amq." was named by the broker, as a shovel's is.
var (
	reservedQueues    = []string{rabbit.Prefix, "federation: ", "amq.", "mqtt-subscription-", "stomp-subscription-"}
	reservedExchanges = []string{rabbit.Prefix, "federation: ", "amq.rabbitmq."}
)

// Members returns the links that a pattern link stands for now.
func Members(ctx context.Context, api *management.Client, link config.Link) ([]config.Link, error) {
	names, err := candidates(ctx, api, link.From)
	slices.Sort(names)
	var members []config.Link
	matches := link.From.Matcher()
	for _, name := range names {
		if matches(name) {
			members = append(members, memberFor(link, name))
		}
	}
	return members, err
}

func memberFor(link config.Link, object string) config.Link {
	member := link.For(object)
	if member.From.Declare == config.DeclareMissing {
		member.From.Declare = config.DeclareDefault // or a deleted queue could never go
	}
	return member
}

// candidates lists the objects that belong to applications and that a link can take messages from.
func candidates(ctx context.Context, api *management.Client, from config.Source) (names []string, err error) {
	if from.Kind == config.Exchange {
		exchanges, err := api.Exchanges(ctx, from.VHost)
		for _, x := range exchanges {
			fit := probe.ExchangeTraits{Type: x.Type}.Unfit() == nil
			if fit && x.Name != "" && !x.Internal && x.Arguments["x-super-stream"] == nil && !reserved(x.Name, x.Arguments, reservedExchanges) {
				names = append(names, x.Name)
			}
		}
		return names, err
	}
	queues, err := api.DeclaredQueues(ctx, from.VHost)
	for _, q := range queues {
		fit := probe.QueueTraits{Type: q.Type, AutoDelete: q.AutoDelete}.Unfit(from) == nil
		if fit && !q.Exclusive && !reserved(q.Name, q.Arguments, reservedQueues) {
			names = append(names, q.Name)
		}
	}
	return names, err
}

func reserved(name string, arguments management.Table, prefixes []string) bool {
	return arguments["x-internal-purpose"] != nil ||
		slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

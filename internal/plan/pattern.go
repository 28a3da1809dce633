package plan

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// The starts of the names that wanbridge, the broker and its plugins give to their own objects.
// A queue whose name starts with "amq." was named by the broker, as a shovel's is.
var (
	reservedQueues    = []string{control.Prefix, "federation: ", "amq.", "mqtt-subscription-", "stomp-subscription-"}
	reservedExchanges = []string{control.Prefix, "federation: ", "amq.rabbitmq."}
)

const patternPeriod = 2 * time.Second

// watchPattern keeps the member of a queue or an exchange that has gone for the link's stall_timeout, since a restart
// or a deployment may bring it back, and then for as long as it is busy. Inherited members are kept likewise.
func (p Plan) watchPattern(ctx context.Context, network amqp091.Network, host Host) {
	type member struct {
		link config.Link
		gone time.Time // since when it has been missing from every listing
	}
	link := p.Link
	known, former := map[string]member{}, map[string]config.Link{}
	for _, l := range host.Inherited {
		// What a link holds of a deleted queue is in memory only, so it must not be restarted.
		if next := memberFor(link, l.From.Name); p.Buffered || l.ID != next.ID {
			l = next
		}
		known[l.ID] = member{link: l}
	}
	api := management.New(network.Dialer, link.From.Cluster)
	api.Poll(ctx, patternPeriod, func(round management.Round) {
		listed, err := p.matches(ctx, round.Client)
		if ctx.Err() != nil {
			return
		}
		for _, l := range listed {
			known[l.ID] = member{link: l}
			delete(former, l.ID)
		}
		stopped := slices.Collect(maps.Values(former)) // they have had a period to stop
		now := time.Now()
		var members []config.Link
		for id, m := range known {
			if err != nil || m.gone.IsZero() {
				m.gone = now
			}
			if known[id] = m; now.Sub(m.gone) > link.StallTimeout && !host.Busy(id) {
				delete(known, id)
				former[id] = m.link
			} else {
				members = append(members, m.link)
			}
		}
		slices.SortFunc(members, func(a, b config.Link) int { return strings.Compare(a.ID, b.ID) })
		host.Report(members, err)
		// No member starts while its queues are being deleted, and no new one waits long for that.
		for _, l := range stopped {
			if err == nil && time.Since(now) < patternPeriod && host.DeleteQueues(ctx, l) {
				delete(former, l.ID)
			}
		}
	})
}

// matches makes a link of each queue or exchange that a queue_pattern or an exchange_pattern matches.
func (p Plan) matches(ctx context.Context, api *management.Client) ([]config.Link, error) {
	link := p.Link
	names, err := p.candidates(ctx, api)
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
func (p Plan) candidates(ctx context.Context, api *management.Client) (names []string, err error) {
	from := p.Link.From
	if p.Buffered {
		exchanges, err := api.Exchanges(ctx, from.VHost)
		for _, x := range exchanges {
			fit := probe.ExchangeInfo{Type: x.Type}.CheckAsSource() == nil
			if fit && x.Name != "" && !x.Internal && x.Arguments["x-super-stream"] == nil && !ReservedExchange(x) {
				names = append(names, x.Name)
			}
		}
		return names, err
	}
	queues, err := api.DeclaredQueues(ctx, from.VHost)
	for _, q := range queues {
		fit := probe.QueueInfo{Type: q.Type, AutoDelete: q.AutoDelete}.CheckAsSource(from) == nil
		if fit && !q.Exclusive && !ReservedQueue(q) {
			names = append(names, q.Name)
		}
	}
	return names, err
}

// ReservedQueue reports whether a queue belongs to wanbridge, the broker or a plugin.
func ReservedQueue(q management.Queue) bool { return reserved(q.Name, q.Arguments, reservedQueues) }

// ReservedExchange is ReservedQueue for an exchange.
func ReservedExchange(x management.Exchange) bool {
	return reserved(x.Name, x.Arguments, reservedExchanges)
}

func reserved(name string, arguments management.Table, prefixes []string) bool {
	return arguments["x-internal-purpose"] != nil ||
		slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// Package definitions compares the exchanges, queues, bindings and policies of two vhosts, and creates those that
// the destination lacks. It never deletes, and never replaces a queue or an exchange.
package definitions

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// vhost is the definitions of one vhost.
type vhost struct {
	version   wire.Version
	settings  *management.VHost // nil if the vhost is not listed
	policies  []management.Policy
	exchanges []management.Exchange
	queues    []management.Queue
	bindings  []management.Binding
}

// read makes six requests, one after the other, whatever the size of the vhost. None of them asks a queue
// or the statistics. It takes no pages, since a broker builds the whole list for each page.
func read(ctx context.Context, dialer *dial.Dialer, at config.Endpoint) (v vhost, err error) {
	api := management.New(dialer, at.Cluster)
	defer api.Close()
	overview, err := api.Overview(ctx)
	if err != nil {
		return v, err
	}
	v.version = overview.Version
	vhosts, err := api.VHosts(ctx)
	i := slices.IndexFunc(vhosts, func(listed management.VHost) bool { return listed.Name == at.VHost })
	if err != nil || i < 0 {
		return v, err
	}
	v.settings = &vhosts[i]
	// The bindings come first, so that the ends of each are in the later lists, unless they have been deleted.
	if v.bindings, err = api.Bindings(ctx, at.VHost); err != nil {
		return v, err
	}
	if v.queues, err = api.DeclaredQueues(ctx, at.VHost); err != nil {
		return v, err
	}
	if v.exchanges, err = api.Exchanges(ctx, at.VHost); err != nil {
		return v, err
	}
	v.policies, err = api.Policies(ctx, at.VHost)
	return v, err
}

// MissingVHostError is for a vhost that the management API does not list.
func MissingVHostError(at config.Endpoint) error {
	return fault.With(fmt.Errorf("%s does not exist, or the user has no permissions in it", place(at)),
		"Correct its name, or give the user permissions in it. With vhosts in `kinds`, apply creates the destination's vhost.")
}

func place(at config.Endpoint) string {
	return fmt.Sprintf("vhost %q of %s", at.VHost, at.Cluster.Name)
}

// object is a queue or an exchange, which may share a name.
type object struct{ kind, name string }

func queueNamed(name string) object    { return object{"queue", name} }
func exchangeNamed(name string) object { return object{"exchange", name} }

func ends(b management.Binding) (source, destination object) {
	return exchangeNamed(b.Source), object{b.DestinationType, b.Destination}
}

// builtIn reports whether every vhost has an exchange.
func builtIn(exchange string) bool { return exchange == "" || strings.HasPrefix(exchange, "amq.") }

// ofApplications leaves out what is temporary, what belongs to wanbridge or a plugin, and the names that are not wanted.
func (v vhost) ofApplications(wanted func(name string) bool) vhost {
	kept, temporary := map[object]bool{}, map[object]bool{}
	for _, q := range v.queues {
		kept[queueNamed(q.Name)] = q.Durable && !q.AutoDelete && !q.Exclusive && !plan.ReservedQueue(q) && wanted(q.Name)
	}
	for _, x := range v.exchanges {
		switch {
		case x.Name == "" || plan.ReservedExchange(x) || !wanted(x.Name):
		case x.Durable && !x.AutoDelete:
			kept[exchangeNamed(x.Name)] = true
		default:
			temporary[exchangeNamed(x.Name)] = true
		}
	}
	// A temporary exchange that feeds a lasting queue is needed: its publishers would declare it again, but not the binding.
	for grown := true; grown; {
		grown = false
		for _, b := range v.bindings {
			if source, destination := ends(b); temporary[source] && !kept[source] && kept[destination] {
				kept[source], grown = true, true
			}
		}
	}
	v.queues = filter(v.queues, func(q management.Queue) bool { return kept[queueNamed(q.Name)] })
	v.exchanges = filter(v.exchanges, func(x management.Exchange) bool { return kept[exchangeNamed(x.Name)] && !builtIn(x.Name) })
	v.bindings = filter(v.bindings, func(b management.Binding) bool {
		source, destination := ends(b)
		return kept[source] && kept[destination]
	})
	v.policies = filter(v.policies, func(p management.Policy) bool {
		return !strings.HasPrefix(p.Name+".", control.Prefix) && wanted(p.Name)
	})
	return v
}

// filter returns a new list, since the management client's replies are shared.
func filter[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}

// Count returns how many exchanges, queues, bindings and policies of applications a vhost has.
func Count(ctx context.Context, dialer *dial.Dialer, at config.Endpoint) (int, error) {
	v, err := read(ctx, dialer, at)
	v = v.ofApplications(func(string) bool { return true })
	return len(v.exchanges) + len(v.queues) + len(v.bindings) + len(v.policies), err
}

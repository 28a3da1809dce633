package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	bindingsTopic = "bindings"
	// Each link asks for itself, so it asks seldom, unless somebody may be mending what it has found.
	fitPeriod, misfitPeriod = time.Minute, 3 * time.Second
)

// BindingMisfit says why an exchange link's bindings cannot do what the file says, as far as can be seen. The source
// exchange's type is empty if unknown. Unseen is why a management API could not show the rest.
func BindingMisfit(ctx context.Context, dialer *dial.Dialer, link config.Link, sourceType string) (misfit, unseen error) {
	from, to := link.From, link.To
	switch {
	case link.Draining:
		return nil, nil
	case from.Declare == config.DeclareNothing:
		return unboundBuffer(ctx, dialer, link)
	case !from.FollowBindings:
		return listedMisfit(from, sourceType), nil
	case sourceType == "":
		return nil, nil
	}
	api := management.New(dialer, to.Cluster)
	defer api.Close()
	destination, err := api.Exchange(ctx, to.VHost, to.Name)
	if err != nil {
		return nil, err
	}
	return followMisfit(link, sourceType, destination.Type), nil
}

func listedMisfit(from config.Source, sourceType string) error {
	for _, b := range from.Bindings {
		words := strings.Split(b.Key, ".")
		switch {
		case sourceType == amqp.ExchangeDirect && (slices.Contains(words, "#") || slices.Contains(words, "*")):
			return fault.With(fmt.Errorf("%q is a direct exchange, which has no wildcards: the binding %q takes only messages with that very key", from.Name, b.Key),
				"Write `bindings: follow`, or list each key.")
		case sourceType == amqp.ExchangeHeaders && len(b.Arguments) == 0 && b.Key != "" && b.Key != "#":
			return fault.With(fmt.Errorf("%q is a headers exchange, which ignores keys: the binding %q has no arguments, and takes every message", from.Name, b.Key),
				"Write `bindings: follow`, or give the binding `arguments` to match.")
		case len(b.Arguments) > 0 && b.Key == "" && (sourceType == amqp.ExchangeDirect || sourceType == amqp.ExchangeTopic):
			return fault.With(fmt.Errorf("%q is a %s exchange, which ignores arguments: a binding with no key takes only messages with an empty key", from.Name, sourceType),
				"Write `bindings: follow`, or give the binding a `key`.")
		}
	}
	return nil
}

// followMisfit passes the pairs of types for which a copied binding takes what the destination routes, or no binding could do better.
func followMisfit(link config.Link, source, destination string) error {
	standard := []string{amqp.ExchangeDirect, amqp.ExchangeTopic, amqp.ExchangeFanout, amqp.ExchangeHeaders}
	switch {
	case !slices.Contains(standard, source) || !slices.Contains(standard, destination): // a plugin's may route like any
	case source == destination, source == amqp.ExchangeFanout, source == amqp.ExchangeHeaders && destination == amqp.ExchangeFanout:
	case source == amqp.ExchangeTopic && destination == amqp.ExchangeDirect:
	default:
		return fault.With(fmt.Errorf("the bindings of the %s exchange %q at %s mean something else on the %s exchange %q, so what crosses is not what they ask for",
			destination, link.To.Name, link.To.Cluster.Name, source, link.From.Name),
			"To follow, give both exchanges one type; otherwise list the `bindings`.")
	}
	return nil
}

func unboundBuffer(ctx context.Context, dialer *dial.Dialer, link config.Link) (misfit, unseen error) {
	from, buffer := link.From, control.BufferQueue(link.Name)
	if !management.Available(from.Cluster) {
		return nil, nil
	}
	api := management.New(dialer, from.Cluster)
	defer api.Close()
	bindings, err := api.QueueBindings(ctx, from.VHost, buffer)
	// A queue that exists has the default exchange's binding. The owner may have put any exchange in between.
	if err != nil || len(bindings) == 0 || slices.ContainsFunc(bindings, func(b management.Binding) bool { return b.Source != "" }) {
		return nil, err
	}
	return fault.With(errors.New("the buffer "+buffer+" has no binding, so nothing enters it"),
		fmt.Sprintf("Ask the broker's owner to bind it to exchange %q, or remove `declare: false` so that the link can bind or `follow`.", from.Name)), nil
}

// watchBindings asks for attention while the bindings cannot do what the file says. It starts once an exchange link has been opened.
func (s *Source) watchBindings(ctx context.Context) {
	var sourceType string
	var due <-chan time.Time
	for {
		select {
		case sourceType = <-s.exchangeType:
		case <-due:
			sourceType = s.currentType(ctx, sourceType)
		case <-ctx.Done():
			return
		}
		misfit, unseen := BindingMisfit(ctx, s.network.Dialer, s.link, sourceType)
		if unseen == nil {
			s.control.SetConcern(bindingsTopic, health.Bindings, misfit)
		}
		if due = time.After(fitPeriod); misfit != nil || unseen != nil {
			due = time.After(misfitPeriod)
		}
	}
}

// currentType notices an exchange that was declared anew under a running link, where `management` shows it.
func (s *Source) currentType(ctx context.Context, last string) string {
	api := management.New(s.network.Dialer, s.link.From.Cluster)
	defer api.Close()
	if exchange, err := api.Exchange(ctx, s.link.From.VHost, s.link.From.Name); err == nil {
		return exchange.Type
	}
	return last
}

// noteExchangeType passes what Open has seen to watchBindings.
func (s *Source) noteExchangeType(kind string) {
	select {
	case <-s.exchangeType:
	default:
	}
	s.exchangeType <- kind
}

package bindings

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
	mismatchTopic = "bindings"
	// Types hardly ever change, so the management API is asked seldom, unless somebody may be mending a mismatch.
	checkPeriod, recheckPeriod = time.Minute, 3 * time.Second
)

// Mismatch says why an exchange link's bindings cannot do what the file says, as far as can be seen. The source
// exchange's type is empty if unknown. If a management API could not show the rest, apiErr says why.
func Mismatch(ctx context.Context, dialer *dial.Dialer, link config.Link, sourceType string) (mismatch, apiErr error) {
	from := link.From
	switch {
	case link.Draining:
		return nil, nil
	case from.Declare == config.DeclareNothing:
		return unboundBuffer(ctx, dialer, link)
	case !from.FollowBindings:
		return listedMismatch(from, sourceType), nil
	case sourceType == "":
		return nil, nil
	}
	destinationType, err := exchangeType(ctx, dialer, link.To.Endpoint)
	if err != nil {
		return nil, err
	}
	return followMismatch(link, sourceType, destinationType), nil
}

func listedMismatch(from config.Source, sourceType string) error {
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

// followMismatch accepts the pairs of exchange types for which a copied binding takes what the destination routes,
// or for which no other binding could do better.
func followMismatch(link config.Link, source, destination string) error {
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

// unboundBuffer finds a buffer that the broker's owner has declared and not bound.
func unboundBuffer(ctx context.Context, dialer *dial.Dialer, link config.Link) (mismatch, apiErr error) {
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

// WatchMismatch asks for attention while Mismatch finds one, until ctx ends. Its first check waits for NoteExchangeType.
func (b *Binder) WatchMismatch(ctx context.Context) {
	link, dialer := b.control.Link, b.control.Network.Dialer
	var sourceType string
	var due <-chan time.Time
	for {
		select {
		case sourceType = <-b.exchangeType:
		case <-due: // the exchange may have been declared anew, which only the management API shows
			if current, err := exchangeType(ctx, dialer, link.From.Endpoint); err == nil {
				sourceType = current
			}
		case <-ctx.Done():
			return
		}
		mismatch, apiErr := Mismatch(ctx, dialer, link, sourceType)
		if apiErr == nil {
			b.control.SetConcern(mismatchTopic, health.Bindings, mismatch)
		}
		if due = time.After(checkPeriod); mismatch != nil || apiErr != nil {
			due = time.After(recheckPeriod)
		}
	}
}

// NoteExchangeType has WatchMismatch check against the source exchange's type, which may be empty. One goroutine calls it.
func (b *Binder) NoteExchangeType(kind string) {
	select {
	case <-b.exchangeType:
	default:
	}
	b.exchangeType <- kind
}

func exchangeType(ctx context.Context, dialer *dial.Dialer, at config.Endpoint) (string, error) {
	api := management.New(dialer, at.Cluster)
	defer api.Close()
	exchange, err := api.Exchange(ctx, at.VHost, at.Name)
	return exchange.Type, err
}

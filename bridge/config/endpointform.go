package config

import (
	"errors"
	"math"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/internal/configfile/form"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
	"github.com/wanbridge/wanbridge/internal/limit"
)

// endpointFields are the keys that from and to share. The cluster may be a list, so it is kept apart.
func (ld *loader) endpointFields(e *Endpoint, clusters *[]string) form.Fields {
	object := func(kind Kind, name form.Form, doc string) form.Field {
		return form.Key(string(kind), name.Then(func(v *yamldoc.Value) { e.setKind(v, kind) }), doc)
	}
	var declare bool
	return form.Fields{
		form.Key("cluster", form.OneOrMore(clusters, ld.clusterName), "A cluster's name; a list makes a link for each."),
		form.Key("vhost", form.Name(&e.VHost), "Default: the vhost in the cluster's URI."),
		object(Queue, form.Name(&e.Name), "The name of a queue."),
		object(Exchange, form.ShortText(&e.Name).Then(checkDefaultExchange), "The name of an exchange."),
		object(Stream, form.Name(&e.Name), "The name of a stream, reached by the stream protocol."),
		object(SuperStream, form.Name(&e.Name), "The name of a super stream, mirrored partition to partition."),
		object(AMQP10Address, form.Name(&e.Name), "An address at a cluster with protocol: amqp10."),
		form.Key("capabilities", form.OneOrMore(&e.Capabilities, form.Name), "What to ask of an address, such as queue or topic."),
		form.Key("protocol", form.Choice(&e.Protocol, AMQP10), "amqp10 reads or writes RabbitMQ over AMQP 1.0, so that such messages are not converted."),
		form.Key("declare", form.Bool(&declare).Then(func(*yamldoc.Value) {
			if e.Declare = DeclareNothing; declare {
				e.Declare = DeclareMissing
			}
		}), "true declares a missing source queue too; false declares nothing at this end."),
		form.Key("arguments", arguments(&e.Arguments, brokerArguments), "Arguments of the queue, if the link has to declare it."),
	}
}

func (e *Endpoint) setKind(at *yamldoc.Value, kind Kind) {
	if e.Kind != "" {
		at.Errorf("this end already names a %s; keep one of the two, or write two links", e.Kind)
	}
	e.Kind = kind
}

func (ld *loader) clusterName(to *string) form.Form {
	return form.Scalar(func(v *yamldoc.Value) {
		if *to = normalizeName(v.Text); ld.clusters[*to] == nil {
			v.Errorf("no cluster %s (defined: %s)", v.Quoted(), abbreviate(ld.names))
		}
	})
}

func (ld *loader) sourceForm(s *Source, clusters *[]string) form.Form {
	patternOf := func(kind Kind) form.Form {
		return pattern(&s.Pattern).Then(func(v *yamldoc.Value) { s.setKind(v, kind) })
	}
	var autoDelete string
	return form.Mapping(append(ld.endpointFields(&s.Endpoint, clusters),
		form.Key("queue_pattern", patternOf(Queue), "A regular expression; makes a link for each queue that matches, now or later."),
		form.Key("exchange_pattern", patternOf(Exchange), "A regular expression; makes a link for each exchange that matches, now or later."),
		form.Key("except", form.OneOrMore(&s.Except, pattern), "Regular expressions for the names that the pattern leaves out."),
		form.Key("bindings", form.Word("follow", func() { s.FollowBindings = true }, form.OneOrMore(&s.Bindings, binding).Then(checkFollow)),
			"What to take from an exchange: a list of keys or of {key, arguments}, or follow for what the destination is bound for."),
		form.Key("consumer_arguments", arguments(&s.ConsumerArguments, brokerArguments), "Arguments of the link's consumer, such as x-priority."),
		form.Key("auto_delete", form.Choice(&autoDelete, "refuse", "allow").Then(func(*yamldoc.Value) { s.AllowAutoDelete = autoDelete == "allow" }),
			"allow consumes an auto-delete queue, which goes with its messages whenever the link stops. Default refuse."),
		form.Key("start", start(&s.Start), "Where in a stream to begin when there is no position yet: first, next, an offset or a time."),
		form.Key("end", offsetOrTime(&s.End.Offset, 1, &s.End.Time, "an offset"), "Where in a stream to stop: before this offset, or before what was written from this time on."),
		form.Key("accept_recreated", form.OneOrMore(&s.AcceptRecreated, form.Name),
			"Marks of source streams that were deleted and created again, and that the link may carry on with. A link that is down for this reason names the mark."),
	), endpointHints)
}

func (ld *loader) destinationForm(d *Destination, clusters *[]string) form.Form {
	return form.Mapping(append(ld.endpointFields(&d.Endpoint, clusters),
		form.Key("routing_key", form.Optional(&d.RoutingKey, form.ShortText), "Replaces each message's routing key."),
		form.Key("keep_exchange", form.Bool(&d.KeepExchange).Then(func(v *yamldoc.Value) {
			if d.KeepExchange {
				d.setKind(v, Exchange)
			}
		}), "Publishes each message to the exchange that it was published to at the source."),
		form.Key("mandatory", form.Optional(&d.Mandatory, form.Bool),
			"false lets the broker discard what the exchange does not route, uncounted. For an exchange that returns what it also delivers. Default: true, but for a delayed message or a direct reply."),
		form.Key("retention", form.Mapping(form.Fields{
			form.Key("max_age", form.Duration(&d.Retention.MaxAge, 0), "Discards segments older than this."),
			form.Key("max_bytes", form.Size(&d.Retention.MaxBytes, 0, math.MaxInt64), "Discards the oldest segments beyond this size."),
			form.Key("max_segment_bytes", form.Size(&d.Retention.MaxSegmentBytes, 0, math.MaxInt64), "The size of a segment file."),
		}, nil), "Limits of the stream, if the link has to create it."),
		form.Key("filter_value", form.Name(&d.FilterValue).Then(checkFilterValue),
			"Where each message's stream filter value is found: a header's name, or properties.subject, properties.to or properties.group_id. Default: the header x-stream-filter-value."),
	), endpointHints)
}

func pattern(to *string) form.Form {
	return form.Text(to).Then(func(v *yamldoc.Value) {
		err := limit.Pattern(v.Text)
		switch {
		case v.Text == "":
			v.Errorf(`empty; write ".*" to match every name`)
		case errors.Is(err, limit.ErrLargePattern):
			v.Errorf("%v; shorten it, or write several links", err)
		case err != nil && (strings.Contains(v.Text, "(?!") || strings.Contains(v.Text, "(?<!")):
			v.Errorf("look-arounds are not supported; put the names to leave out in except")
		case err != nil:
			v.Errorf(`%v; write a regular expression such as '^orders\.'`, err)
		}
	})
}

func binding(b *Binding) form.Form {
	return form.Either(form.IsMapping, form.Mapping(form.Fields{
		form.Key("key", form.ShortText(&b.Key), "The binding key."),
		form.Key("arguments", arguments(&b.Arguments, bindingArguments), "What a headers exchange matches, with x-match."),
	}, map[string]string{"routing_key": "write key", "x_match": "put it under arguments"}), form.ShortText(&b.Key))
}

func start(s *Start) form.Form {
	place := offsetOrTime(&s.Offset, 0, &s.Time, "first, next, an offset")
	return form.Word("first", func() {}, form.Word("next", func() { s.Next = true }, place))
}

// offsetOrTime reads a place in a stream. Its error lists the choices before the time.
func offsetOrTime(offset *uint64, least int64, instant *time.Time, choices string) form.Form {
	return form.Either(func(v *yamldoc.Value) bool { return strings.Trim(v.Text, "0123456789_") == "" }, form.Int(offset, least, math.MaxInt64), form.Form{
		Schema: form.Time(instant).Schema,
		Read: func(v *yamldoc.Value) {
			var ok bool
			if *instant, ok = form.ParseTime(v.Text); !ok {
				v.Errorf("cannot use %s; write %s, or a time with its zone, such as 2026-01-31T08:00:00Z", v.Quoted(), choices)
			}
		},
	})
}

func (k Kind) isStream() bool { return k == Stream || k == SuperStream }

// keepsNoCopy reports whether a message that is taken from such a source is gone from it.
func (k Kind) keepsNoCopy() bool { return k == Queue || k == AMQP10Address }

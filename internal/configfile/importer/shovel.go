package importer

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

const shovelComponent = "shovel"

// A shovel has no hop limit, so one from an exchange gets a queue link's, not Federation's 1.
const shovelHops = 8

func (c *conversion) convertShovels(v *vhost) {
	for _, p := range v.Parameters {
		if c.pastLimit != nil {
			return
		}
		switch p.Component {
		case shovelComponent:
			c.convertShovel(v, p)
		case upstreamComponent, upstreamSetComponent:
		default:
			c.note(NotConverted, v.exporter.subject(), "parameters of the component %q belong to neither plugin", p.Component)
		}
	}
}

func (c *conversion) settingsOf(v *vhost, p object) (s settings, ok bool) {
	s.subject = c.subject(v, p.Component, p.Name)
	if json.Unmarshal(p.Value, &s.fields) != nil || s.fields == nil {
		s.note(NotConverted, "its value is not an object")
		return s, false
	}
	if p.secret != nil {
		s.addURIs(p)
	}
	return s, true
}

func (c *conversion) convertShovel(v *vhost, p object) {
	if s, ok := c.settingsOf(v, p); ok {
		if l, ok := s.shovelLink(v); ok {
			c.addShovel(p.Name, l)
		}
	}
}

func (s settings) shovelLink(v *vhost) (converted link, ok bool) {
	if !s.convertible() {
		return converted, false
	}
	source, from, ok := s.shovelEnd("src", v)
	dest, to, alsoOK := s.shovelEnd("dest", v)
	if !ok || !alsoOK {
		return converted, false
	}
	if from.Kind == config.AMQP10Address && to.Kind == config.AMQP10Address {
		s.note(NotConverted, "neither end is known to be RabbitMQ, which a link needs at one; if an end is %s, pass its address as --uri %[1]s=URI, or else keep this shovel", v.exporter.name)
		return converted, false
	}
	src, ok := s.shovelSource(from, source)
	if !ok {
		return converted, false
	}
	dst := s.shovelDestination(to)
	mirror := src.Kind == config.Stream && (dest.queues[[2]string{dst.VHost, dst.Name}].queueType() == "stream" || dst.Arguments["x-queue-type"] == "stream") && dst.Kind == config.Queue
	if mirror {
		if len(dst.Arguments) > 1 {
			s.note(NotConverted, "dest-queue-args are not used for a stream; give its limits in to.retention")
		}
		dst.Kind, dst.Arguments = config.Stream, nil
	}
	l := config.NewLink("", src, dst)
	s.delivery(&l, "src-prefetch-count", "prefetch-count")
	if mirror {
		l.AckMode = config.OnConfirm
		s.note(Changed, "between two streams, each message is confirmed and arrives exactly once, whatever ack-mode was")
	}
	switch {
	case v.exporter == source:
	case v.exporter == dest:
		l.RunAt = config.AtDestination
	case source.isVariable() || dest.isVariable():
		s.note(ToDo, "it ran on %s, and a variable hides which end that is; the link runs beside its %s, unless you set run_at", v.exporter.name, l.RunAt)
	default:
		s.note(Changed, "it ran on %s, which is neither of its ends; the link runs beside its %s", v.exporter.name, l.RunAt)
	}
	if src.Kind == config.Exchange {
		l.MaxHops = shovelHops
	}
	l.SetProperties = s.object("dest-publish-properties", "publish-properties").properties()
	s.finishAMQP10(&l, v)
	if s.flag("dest-add-forward-headers", "add-forward-headers") {
		s.note(Changed, "x-shovelled is no longer written; every message carries its hops in x-wanbridge-hops")
	}
	if s.flag("dest-add-timestamp-header", "add-timestamp-header") {
		s.note(NotConverted, "x-shovelled-timestamp is no longer written; for the delay, see wanbridge_lag_seconds")
	}
	if _, given := s.text("src-consumer-name"); given {
		s.note(Changed, "src-consumer-name is dropped; a link names its own consumer")
	}
	s.reportUnknownKeys()
	return link{l, s.subject, source, dest}, true
}

// shovelEnd returns the cluster and vhost at the end whose keys start with prefix.
func (s settings) shovelEnd(prefix string, v *vhost) (k *cluster, e config.Endpoint, ok bool) {
	key := prefix + "-uri"
	protocol, _ := s.text(prefix + "-protocol")
	uris, ok := s.readURIs(key)
	if !ok {
		return nil, e, false
	}
	switch cmp.Or(protocol, "amqp091") {
	case "amqp091":
	case "local":
		s.note(Changed, "%s-protocol is local, and the sidecar connects with AMQP 0-9-1 instead", prefix)
		uris = []uri{s.localURI(key, uris[0], v)}
	case "amqp10":
		return s.amqp10End(prefix, uris, v)
	default:
		s.note(NotConverted, "%s-protocol is unknown; keep this shovel", prefix)
		return nil, e, false
	}
	k, e = s.resolveEndpoint(key, uris, v.exporter, "/")
	return k, e, true
}

// localURI returns what a local shovel makes of its first URI: a vhost of its own broker.
func (s settings) localURI(key string, u uri, v *vhost) uri {
	if u.whole != "" {
		s.note(ToDo, "%s is a placeholder, of which a local shovel uses only the vhost; %q is assumed", key, v.name)
		return uri{vhost: s.c.templated(v.name)}
	}
	if !u.isOwnBroker() {
		s.note(Changed, "%s names %s, but a local shovel ignores the host, so the link uses %s", key, u.host, v.exporter.name)
	}
	return uri{vhost: u.vhost, hasPath: u.hasPath}
}

// convertible reports whether a link can do the shovel's job at all.
func (s settings) convertible() bool {
	s.take("internal_owner")
	if s.flag("internal") {
		s.note(NotConverted, "another plugin owns it; keep this shovel")
		return false
	}
	after, limited := s.text("src-delete-after", "delete-after")
	if _, timed := s.text("src-delete-after-duration"); timed || limited && after != "never" {
		s.note(NotConverted, "it deletes itself when done, and a link runs for good; use wanbridge move")
		return false
	}
	return true
}

func (s settings) shovelSource(e config.Endpoint, k *cluster) (src config.Source, ok bool) {
	src = config.Source{Endpoint: e, ConsumerArguments: s.table("src-consumer-args")}
	if e.Kind == config.AMQP10Address {
		return src, true
	}
	queue, isQueue := s.name("src-queue")
	exchange, isExchange := s.name("src-exchange")
	key, _ := s.name("src-exchange-key")
	arguments, predeclared := s.table("src-queue-args"), s.flag("src-predeclared")
	_, hasOffset := src.ConsumerArguments["x-stream-offset"]
	switch {
	case isQueue == isExchange:
		s.note(NotConverted, "it must have exactly one of src-queue and src-exchange")
		return src, false
	case isExchange:
		src.Kind, src.Name, src.Bindings = config.Exchange, exchange, []config.Binding{{Key: key}}
	case hasOffset || arguments["x-queue-type"] == "stream" || k.queues[[2]string{e.VHost, queue}].queueType() == "stream":
		src.Kind, src.Name = config.Stream, queue
		s.streamStart(&src)
	case predeclared:
		src.Kind, src.Name = config.Queue, queue
		s.note(ToDo, "the link declares its lease and parking queues at the source; if its user may not, set from.declare: false")
	default:
		src.Kind, src.Name, src.Declare, src.Arguments = config.Queue, queue, config.DeclareMissing, arguments
	}
	if src.Kind == config.Queue && k.queues[[2]string{e.VHost, queue}].AutoDelete {
		src.AllowAutoDelete, src.Declare, src.Arguments = true, config.DeclareDefault, nil // declared by the link, it would be auto-delete no more
		s.note(ToDo, "its source is auto-delete, so auto_delete: allow is written; the queue goes, with its messages, when the link stops and no other consumer is left")
	}
	return src, true
}

func (s settings) streamStart(src *config.Source) {
	s.note(Changed, "the source is a stream, which must exist, and is read by the stream protocol from a stored position; enable rabbitmq_stream there")
	switch offset := src.ConsumerArguments["x-stream-offset"]; offset {
	case "first":
	case nil, "next":
		src.Start.Next = true
	default:
		if n, ok := offset.(int64); ok && n >= 0 {
			src.Start.Offset = uint64(n)
		} else {
			src.Start.Next = true
			s.note(Changed, "its x-stream-offset has no counterpart, so it starts at next; from.start also takes an offset or a time")
		}
	}
	if !src.Start.Next {
		s.note(ToDo, "from.start is the shovel's, so the link copies again what the shovel has copied; set it to where the shovel stops")
	}
	if delete(src.ConsumerArguments, "x-stream-offset"); len(src.ConsumerArguments) > 0 {
		s.note(NotConverted, "a stream link takes no other src-consumer-args; use filter to select messages")
	}
	src.ConsumerArguments = nil
}

func (s settings) shovelDestination(e config.Endpoint) config.Destination {
	dst := config.Destination{Endpoint: e}
	if e.Kind == config.AMQP10Address {
		return dst
	}
	queue, isQueue := s.name("dest-queue")
	exchange, isExchange := s.name("dest-exchange")
	key, hasKey := s.name("dest-exchange-key")
	arguments := s.table("dest-queue-args")
	if s.flag("dest-predeclared") {
		dst.Declare, arguments = config.DeclareNothing, nil
	}
	if isQueue { // the plugin then ignores an exchange and a key
		dst.Kind, dst.Name, dst.Arguments = config.Queue, queue, arguments
		return dst
	}
	dst.Kind, dst.Name, dst.KeepExchange = config.Exchange, exchange, !isExchange
	if hasKey {
		dst.RoutingKey = &key
	}
	return dst
}

func (s settings) properties() (p config.Properties) {
	for key, to := range map[string]**string{
		"content_type": &p.ContentType, "content_encoding": &p.ContentEncoding, "correlation_id": &p.CorrelationID, "reply_to": &p.ReplyTo,
		"expiration": &p.Expiration, "message_id": &p.MessageID, "type": &p.Type, "user_id": &p.UserID, "app_id": &p.AppID,
	} {
		if value, given := s.text(key); given {
			*to = &value
		}
	}
	octet := func(key string) *uint8 {
		n, given := s.number(key)
		if given && n > 255 {
			s.note(NotConverted, "the property %s is out of range", key)
		} else if given {
			return new(uint8(n))
		}
		return nil
	}
	p.DeliveryMode, p.Priority = octet("delivery_mode"), octet("priority")
	if seconds, given := s.number("timestamp"); given {
		p.Timestamp = new(time.Unix(seconds, 0).UTC())
	}
	if _, given := s.text("cluster_id"); given {
		s.note(NotConverted, "the property cluster_id was retired from AMQP, and cannot be set")
	}
	s.reportUnknownKeys()
	return p
}

// addShovel keeps a link, and says once what changes for all shovels of its kind.
func (c *conversion) addShovel(name string, l link) {
	c.add(name, l)
	c.noteDefaults(l.Link)
	if l.From.Kind == config.Queue && l.To.Kind == config.Queue && l.To.Arguments == nil && l.To.Declare != config.DeclareNothing {
		c.note(Changed, "shovels to a queue", "a missing destination is declared like the source, where management shows that; the plugin gave it no arguments")
	}
	c.note(Changed, "all shovels", "a message that comes back to where it has been, or has made %d hops, is stopped; the plugin let it loop", shovelHops)
	c.note(Changed, "all shovels", "user_id moves to a header, unless the link has trust_user_id: true; CC moves too, so that it does not route again")
	switch l.From.Kind {
	case config.AMQP10Address:
		c.note(Changed, "shovels from an address", "the link keeps its own queues in RabbitMQ, so a message that cannot be delivered is parked at the destination")
	case config.Exchange:
		c.note(Changed, "shovels from an exchange", "messages wait in a durable quorum queue at the source, with no limit; the plugin lost what was published while it was down")
		c.note(Changed, "shovels from an exchange", "they write x-received-from, which uses up one of the max-hops of a Federation link further on")
	default:
		c.note(Changed, "shovels from a queue", "a message that the destination cannot route, or refuses, is parked at the source; the plugin lost it, or retried for ever")
	}
}

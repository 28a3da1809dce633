package config

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/internal/configfile/form"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
	"github.com/wanbridge/wanbridge/internal/filter"
	"github.com/wanbridge/wanbridge/loopguard"
)

const (
	maxPrefetch = math.MaxUint16 // AMQP's field is 16 bits
	maxLanes    = 64
	// maxReplyTimeout is also how long a crash can leave a reply queue behind.
	maxReplyTimeout = 7 * 24 * time.Hour
)

const defaultInflightBytes = 64 << 20

// NewLink returns the link that a file would describe with these ends and no other key.
func NewLink(name string, from Source, to Destination) Link {
	l := builtInDefaults(from.Kind)
	l.Name, l.ID, l.From, l.To = name, name, from, to
	l.From.Endpoint, l.To.Endpoint = from.onCluster(from.Cluster), to.onCluster(to.Cluster)
	return l
}

// builtInDefaults returns the settings of a link that states none.
func builtInDefaults(source Kind) Link {
	l := Link{
		RunAt: AtSource, AckMode: OnConfirm, MaxPrefetch: 30000, MaxInflightBytes: defaultInflightBytes, MaxHops: 8,
		OnUnroutable: Park, OnRefused: Park, OnFiltered: Drop, OnCycle: Drop, OnRetry: Drop, Expiration: ExpirationRemaining,
		ReconnectDelay: 5 * time.Second, StallTimeout: 30 * time.Second, Lanes: 1, Ordered: true, Audit: AuditUndelivered,
	}
	switch source {
	case Exchange:
		l.MaxHops, l.OnUnroutable, l.Buffer.QueueType = 1, Auto, "quorum"
	case Queue:
		l.OnFiltered = Park // a file must state it; for any other caller, this loses nothing
	case AMQP10Address:
		l.OnFiltered, l.RunAt = Park, AtDestination
	}
	return l
}

// settings are the keys that a link and defaults share.
func (ld *loader) settings(l *Link) form.Fields {
	return form.Fields{
		form.Key("run_at", form.Choice(&l.RunAt, AtSource, AtDestination), "Which site's sidecar runs the link. Default source, but destination from an address."),
		form.Key("ack_mode", form.Choice(&l.AckMode, OnConfirm, OnPublish, NoAck), "When the source is acked. Only on-confirm, the default, never loses a message."),
		form.Key("prefetch", form.Word("auto", func() { l.Prefetch = 0 }, form.Int(&l.Prefetch, 1, maxPrefetch)),
			"Messages in flight: auto, the default, follows the line's rate and round trip."),
		form.Key("max_prefetch", form.Int(&l.MaxPrefetch, 1, maxPrefetch), "Ceiling of an automatic prefetch. Default 30000."),
		form.Key("max_inflight_bytes", form.Size(&l.MaxInflightBytes, 1<<10, math.MaxInt64).Then(func(*yamldoc.Value) {
			l.statesDefaultInflight = l.MaxInflightBytes == defaultInflightBytes
		}), "Bound on the memory that the link's messages take, headers included. Default 64MiB."),
		form.Key("max_hops", form.Int(&l.MaxHops, 1, loopguard.LifetimeLimit), "Links that a message may cross. Default 1 from an exchange, else 8."),
		form.Key("on_unroutable", form.Choice(&l.OnUnroutable, Auto, Drop, Park, Hold),
			"For a message that reaches no queue. Default park, but from an exchange auto, which drops only while other messages are routed."),
		form.Key("on_cycle", form.Choice(&l.OnCycle, Drop, Park, Forward), "For a message that has passed the destination exchange or stream before. Default drop."),
		form.Key("on_retry", form.Choice(&l.OnRetry, Drop, Forward), "For a message that a dead-letter exchange has brought back to the source exchange. Default drop."),
		form.Key("on_refused", form.Choice(&l.OnRefused, Park, Reject), "For a message that the destination refuses. Default park."),
		form.Key("expiration", form.Choice(&l.Expiration, ExpirationRemaining, ExpirationKeep),
			"remaining, the default, takes the time that the link held a message off its expiration; keep starts it again at the destination."),
		form.Key("reconnect_delay", form.Duration(&l.ReconnectDelay, time.Millisecond), "Ceiling of the back-off between connections. Default 5s."),
		form.Key("stall_timeout", form.Duration(&l.StallTimeout, time.Millisecond), "Work waiting and no progress for this long is a stall. Default 30s."),
		form.Key("max_lag", form.Duration(&l.MaxLag, time.Millisecond), "A link whose oldest message has waited longer needs attention. Default 5m."),
		form.Key("buffer", buffer(&l.Buffer), "The queue that holds an exchange link's messages at the source."),
		form.Key("rate_limit", form.Mapping(form.Fields{
			form.Key("messages", form.Rate(&l.RateLimit.Messages), "Messages a second; 0 is no limit."),
			form.Key("bytes", form.Size(&l.RateLimit.Bytes, 0, math.MaxInt64), "Payload a second; 0 is no limit."),
		}, nil), "A ceiling on what the link sends each second."),
		form.Key("lanes", form.Int(&l.Lanes, 1, maxLanes), "Parallel connections across the WAN. Default 1."),
		form.Key("lane_header", form.Name(&l.LaneHeader), "The header whose value picks the lane. Default: the routing key does."),
		form.Key("ordered", form.Bool(&l.Ordered), "false takes no lease, so that all replicas work. Default true."),
		form.Key("filter", form.Text(&l.Filter).Then(ld.compileFilter), "An expression; only the messages for which it is true cross."),
		form.Key("on_filtered", form.Choice(&l.OnFiltered, Drop, Park, Reject), "For the other messages. Default drop; must be stated for a queue source."),
		form.Key("set_headers", table(&l.SetHeaders).Then(checkHeaders), "Headers to set on every message."),
		form.Key("set_properties", properties(&l.SetProperties), "Properties to set on every message."),
		form.Key("trust_user_id", form.Bool(&l.TrustUserID), "Passes user_id on; the destination's user needs the impersonator tag."),
		form.Key("forwarded_at", form.Bool(&l.ForwardedAt), "Adds the header x-wanbridge-forwarded-at, in milliseconds since 1970."),
		form.Key("audit", form.Choice(&l.Audit, AuditUndelivered, AuditAll), "Which messages get a line in the audit log. Default undelivered: the dropped and the parked."),
		form.Key("on_demand", form.Bool(&l.OnDemand), "Moves messages only while the destination queue has idle consumers."),
		form.Key("replies", form.Bool(&l.Replies), "Carries the answers to messages that have a reply_to back to the source."),
		form.Key("reply_timeout", form.Duration(&l.ReplyTimeout, time.Second).Then(l.checkReplyTimeout),
			"How long a reply address is kept after its last request or reply. Default 5m."),
		form.Key("draining", form.Bool(&l.Draining), "Unbinds an exchange link's buffer and delivers the rest."),
		form.Key("consumer_offsets", form.OneOrMore(&l.ConsumerOffsets, consumerName),
			"Stream consumers whose stored offsets are carried to the destination: names, or regular expressions that start with ^."),
	}
}

// inapplicable says why a setting cannot apply to l, going by the kinds of its ends. It returns "" if it can.
func (l *Link) inapplicable(key string) string {
	const (
		noBuffer = "only a link from an exchange has a buffer"
		oneLane  = "a link between streams delivers exactly once, which takes a single ordered lane"
		noReject = "a stream has no dead-letter exchange to reject to"
	)
	fromExchange, fromStream := l.From.Kind == Exchange, l.From.Kind.isStream()
	mirror := fromStream && l.To.Kind.isStream()
	rule := map[string]struct {
		broken bool
		reason string
	}{
		"buffer":           {!fromExchange, noBuffer},
		"draining":         {l.Draining && !fromExchange, noBuffer},
		"on_unroutable":    {l.OnUnroutable == Auto && !fromExchange, "auto may drop, and only a link from an exchange leaves a copy behind"},
		"on_retry":         {!fromExchange, "only a link from an exchange sees a message again when it is retried"},
		"expiration":       {fromStream, "messages do not expire in a stream"},
		"on_demand":        {l.OnDemand && (l.From.Kind != Queue || l.To.Kind != Queue), "demand is known only from a queue to a queue"},
		"ack_mode":         {l.AckMode != OnConfirm && mirror, "a link between streams delivers exactly once, which takes confirms"},
		"lanes":            {l.Lanes > 1 && mirror, oneLane},
		"lane_header":      {mirror, oneLane},
		"ordered":          {!l.Ordered && fromStream, "without a lease every replica would copy the whole stream"},
		"consumer_offsets": {!mirror, "only a link between streams has offsets at both ends"},
		"on_refused":       {l.OnRefused == Reject && fromStream, noReject},
		"on_filtered":      {l.OnFiltered == Reject && fromStream, noReject},
		"replies":          {l.Replies && (!l.From.carriesCalls() || !l.To.carriesCalls()), "replies are returned only between queues and exchanges, over AMQP 0-9-1"},
	}[key]
	if !rule.broken {
		return ""
	}
	return rule.reason
}

func (e Endpoint) carriesCalls() bool {
	return (e.Kind == Queue || e.Kind == Exchange) && e.Protocol != AMQP10
}

func (l *Link) checkReplyTimeout(v *yamldoc.Value) {
	if l.ReplyTimeout > maxReplyTimeout {
		v.Errorf("%s is too long; write at most 7d", v.Quoted())
	}
}

// defaultsFor returns the built-in settings with those of the file's defaults that apply between the two kinds.
func (ld *loader) defaultsFor(from, to Kind) Link {
	l, ok := ld.defaultsByKinds[[2]Kind{from, to}]
	if ok {
		return l
	}
	l = builtInDefaults(from)
	l.From.Kind, l.To.Kind = from, to
	for _, f := range ld.settings(&l) {
		if v := ld.root.Get("defaults").Get(f.Name); v != nil {
			before := l
			if f.Form.Read(v); l.inapplicable(f.Name) != "" {
				l = before
			}
		}
	}
	if from == AMQP10Address || to == AMQP10Address {
		l.RunAt = builtInDefaults(from).RunAt // beside RabbitMQ: the other broker seldom has a sidecar
	}
	ld.defaultsByKinds[[2]Kind{from, to}] = l
	return l
}

func buffer(b *Buffer) form.Form {
	return form.Mapping(form.Fields{
		form.Key("queue_type", form.Choice(&b.QueueType, "quorum", "classic"), "Default quorum."),
		form.Key("message_ttl", form.Duration(&b.MessageTTL, 0).Then(func(v *yamldoc.Value) {
			if b.MessageTTL%time.Millisecond != 0 {
				v.Errorf("the broker counts in milliseconds; round it")
			}
		}), "Messages that wait longer are discarded or dead-lettered; 0 is no limit."),
		form.Key("max_length", form.Int(&b.MaxLength, 0, math.MaxInt64), "Messages that may wait; 0 is no limit."),
		form.Key("max_bytes", form.Size(&b.MaxBytes, 0, math.MaxInt64), "Payload that may wait; 0 is no limit."),
		form.Key("overflow", form.Choice(&b.Overflow, "drop-head", "reject-publish", "reject-publish-dlx"), "What a full buffer does. Default drop-head."),
		form.Key("dead_letter_exchange", form.Optional(&b.DeadLetterExchange, form.ShortText), "Receives what the buffer would discard."),
	}, bufferHints)
}

func properties(p *Properties) form.Form {
	text := func(name string, to **string) form.Field {
		return form.Key(name, form.Optional(to, form.ShortText), "Replaces the message's "+name+".")
	}
	return form.Mapping(form.Fields{
		text("content_type", &p.ContentType),
		text("content_encoding", &p.ContentEncoding),
		form.Key("delivery_mode", form.Optional(&p.DeliveryMode, func(n *uint8) form.Form { return form.Int(n, 1, 2) }), "2 is persistent, 1 transient."),
		form.Key("priority", form.Optional(&p.Priority, func(n *uint8) form.Form { return form.Int(n, 0, math.MaxUint8) }), "Replaces the message's priority."),
		text("correlation_id", &p.CorrelationID),
		text("reply_to", &p.ReplyTo),
		form.Key("expiration", form.Optional(&p.Expiration, expiration), "The message's time to live in milliseconds; empty removes it."),
		text("message_id", &p.MessageID),
		form.Key("timestamp", form.Optional(&p.Timestamp, form.Time), "Replaces the message's timestamp."),
		text("type", &p.Type),
		text("user_id", &p.UserID),
		text("app_id", &p.AppID),
	}, map[string]string{"headers": "use set_headers, beside set_properties", "cluster_id": "remove it: AMQP 0-9-1 retired that property"})
}

// expiration refuses what the broker would, since that would park every message.
func expiration(to *string) form.Form {
	return form.Text(to).Then(func(v *yamldoc.Value) {
		const tenYears = 315_360_000_000 // the broker's ceiling
		if ms, err := strconv.ParseUint(v.Text, 10, 64); v.Text != "" && (err != nil || ms > tenYears) {
			v.Errorf("cannot use %s; write milliseconds, such as 60000", v.Quoted())
		}
	})
}

func checkHeaders(headers *yamldoc.Value) {
	for _, v := range headers.Children {
		switch {
		case strings.HasPrefix(v.Key, "x-wanbridge-") || v.Key == "x-received-from":
			v.Errorf("wanbridge writes this header itself; choose another name")
		case (v.Key == "CC" || v.Key == "BCC") && v.Kind != yamldoc.List:
			v.Errorf("the broker takes it only as a list of routing keys; write [key]")
		}
	}
}

func (ld *loader) compileFilter(v *yamldoc.Value) {
	err, done := ld.filters[v.Text]
	if !done && v.Text != "" {
		_, err = filter.Compile(v.Text)
		ld.filters[v.Text] = err
	}
	if err != nil {
		v.Errorf("%v; write a condition on exchange, routing_key, properties.NAME or headers.NAME", err)
	}
}

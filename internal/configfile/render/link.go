package render

import (
	"io"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// Links writes the links key of a file that has no defaults and no meshes.
func Links(w io.Writer, links []config.Link) error {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, l := range links {
		list.Content = append(list.Content, Link(l))
	}
	file := Block()
	file.Set("links", list)
	return file.Write(w)
}

// setUnlessDefault sets key unless value is what the file would have without it.
func setUnlessDefault[T comparable](m Mapping, key string, value, byDefault T, node func(T) *yaml.Node) {
	if value != byDefault {
		m.Set(key, node(value))
	}
}

func setIfGiven[T any](m Mapping, key string, value *T, node func(T) *yaml.Node) {
	if value != nil {
		m.Set(key, node(*value))
	}
}

// Link returns an item of links, with only the settings that differ from the built-in ones.
func Link(l config.Link) *yaml.Node {
	m, defaults := Block(), config.NewLink(l.Name, l.From, l.To)
	m.Set("name", Text(l.Name))
	setUnlessDefault(m, "renamed_from", l.RenamedFrom, "", Text)
	m.Set("from", source(l.From))
	m.Set("to", destination(l.To, l.From.Pattern != ""))
	setUnlessDefault(m, "run_at", l.RunAt, defaults.RunAt, word)
	setUnlessDefault(m, "on_demand", l.OnDemand, false, Bool)
	setUnlessDefault(m, "ack_mode", l.AckMode, defaults.AckMode, word)
	setUnlessDefault(m, "prefetch", l.Prefetch, 0, integer)
	setUnlessDefault(m, "max_prefetch", l.MaxPrefetch, defaults.MaxPrefetch, integer)
	if l.SetsMaxInflightBytes() { // even at its default, the key keeps the link out of the shared budget
		setUnlessDefault(m, "max_inflight_bytes", l.MaxInflightBytes, 0, size)
	}
	setUnlessDefault(m, "max_hops", l.MaxHops, defaults.MaxHops, integer)
	setUnlessDefault(m, "on_unroutable", l.OnUnroutable, defaults.OnUnroutable, word)
	setUnlessDefault(m, "on_cycle", l.OnCycle, defaults.OnCycle, word)
	setUnlessDefault(m, "on_retry", l.OnRetry, defaults.OnRetry, word)
	setUnlessDefault(m, "on_refused", l.OnRefused, defaults.OnRefused, word)
	setUnlessDefault(m, "expiration", l.Expiration, defaults.Expiration, word)
	setUnlessDefault(m, "reconnect_delay", l.ReconnectDelay, defaults.ReconnectDelay, Duration)
	setUnlessDefault(m, "stall_timeout", l.StallTimeout, defaults.StallTimeout, Duration)
	setUnlessDefault(m, "max_lag", l.MaxLag, defaults.MaxLag, Duration)
	m.Set("buffer", buffer(l.Buffer, defaults.Buffer))
	limit := Inline()
	setUnlessDefault(limit, "messages", l.RateLimit.Messages, 0, rate)
	setUnlessDefault(limit, "bytes", l.RateLimit.Bytes, 0, size)
	m.Set("rate_limit", limit.Node)
	setUnlessDefault(m, "lanes", l.Lanes, defaults.Lanes, integer)
	setUnlessDefault(m, "lane_header", l.LaneHeader, "", Text)
	setUnlessDefault(m, "ordered", l.Ordered, true, Bool)
	setUnlessDefault(m, "filter", l.Filter, "", Text)
	if l.Filter != "" || l.OnFiltered != defaults.OnFiltered {
		m.Set("on_filtered", word(l.OnFiltered))
	}
	m.Set("set_headers", table(l.SetHeaders))
	m.Set("set_properties", properties(l.SetProperties))
	setUnlessDefault(m, "trust_user_id", l.TrustUserID, false, Bool)
	setUnlessDefault(m, "forwarded_at", l.ForwardedAt, false, Bool)
	setUnlessDefault(m, "audit", l.Audit, defaults.Audit, word)
	setUnlessDefault(m, "replies", l.Replies, false, Bool)
	setUnlessDefault(m, "reply_timeout", l.ReplyTimeout, 0, Duration)
	setUnlessDefault(m, "draining", l.Draining, false, Bool)
	m.Set("consumer_offsets", Texts(l.ConsumerOffsets))
	return m.Node
}

func endpoint(e config.Endpoint) Mapping {
	m := Inline()
	m.Set("cluster", Text(e.Cluster.Name))
	setUnlessDefault(m, "vhost", e.VHost, e.Cluster.VHost, Text)
	return m
}

func declaration(m Mapping, e config.Endpoint) {
	setUnlessDefault(m, "protocol", e.Protocol, e.Cluster.Protocol, word)
	m.Set("capabilities", Texts(e.Capabilities))
	if e.Declare == config.DeclareMissing || e.Declare == config.DeclareNothing {
		m.Set("declare", Bool(e.Declare == config.DeclareMissing))
	}
	m.Set("arguments", table(e.Arguments))
}

func source(s config.Source) *yaml.Node {
	m := endpoint(s.Endpoint)
	if s.Pattern != "" {
		m.Set(string(s.Kind)+"_pattern", Text(s.Pattern))
		m.Set("except", Texts(s.Except))
	} else {
		m.Set(string(s.Kind), Text(s.Name))
	}
	switch {
	case s.FollowBindings:
		m.Set("bindings", Text("follow"))
	case s.Kind == config.Exchange:
		m.Set("bindings", bindings(s.Bindings))
	case s.Start.Next:
		m.Set("start", Text("next"))
	}
	setUnlessDefault(m, "start", s.Start.Offset, 0, integer)
	setUnlessDefault(m, "start", s.Start.Time, time.Time{}, instant)
	setUnlessDefault(m, "end", s.End.Offset, 0, integer)
	setUnlessDefault(m, "end", s.End.Time, time.Time{}, instant)
	m.Set("accept_recreated", Texts(s.AcceptRecreated))
	if s.AllowAutoDelete {
		m.Set("auto_delete", Text("allow"))
	}
	declaration(m, s.Endpoint)
	m.Set("consumer_arguments", table(s.ConsumerArguments))
	return m.Node
}

func bindings(all []config.Binding) *yaml.Node {
	list := List()
	for _, b := range all {
		item := Text(b.Key)
		if b.Arguments != nil || strings.EqualFold(b.Key, "follow") { // which would draw a warning as a bare key
			m := Inline()
			setUnlessDefault(m, "key", b.Key, "", Text)
			m.Set("arguments", table(b.Arguments))
			item = m.Node
		}
		list.Content = append(list.Content, item)
	}
	return list
}

func destination(d config.Destination, ofPattern bool) *yaml.Node {
	m := endpoint(d.Endpoint)
	if d.KeepExchange {
		m.Set("keep_exchange", Bool(true))
	} else if d.Name != "" || !ofPattern {
		m.Set(string(d.Kind), Text(d.Name))
	}
	setIfGiven(m, "routing_key", d.RoutingKey, Text)
	setIfGiven(m, "mandatory", d.Mandatory, Bool)
	declaration(m, d.Endpoint)
	retention := Inline()
	setUnlessDefault(retention, "max_age", d.Retention.MaxAge, 0, Duration)
	setUnlessDefault(retention, "max_bytes", d.Retention.MaxBytes, 0, size)
	setUnlessDefault(retention, "max_segment_bytes", d.Retention.MaxSegmentBytes, 0, size)
	m.Set("retention", retention.Node)
	setUnlessDefault(m, "filter_value", d.FilterValue, "", Text)
	return m.Node
}

func buffer(b, defaults config.Buffer) *yaml.Node {
	m := Inline()
	setUnlessDefault(m, "queue_type", b.QueueType, defaults.QueueType, Text)
	setUnlessDefault(m, "message_ttl", b.MessageTTL, 0, Duration)
	setUnlessDefault(m, "max_length", b.MaxLength, 0, integer)
	setUnlessDefault(m, "max_bytes", b.MaxBytes, 0, size)
	setUnlessDefault(m, "overflow", b.Overflow, "", Text)
	setIfGiven(m, "dead_letter_exchange", b.DeadLetterExchange, Text)
	return m.Node
}

func properties(p config.Properties) *yaml.Node {
	m := Inline()
	setIfGiven(m, "content_type", p.ContentType, Text)
	setIfGiven(m, "content_encoding", p.ContentEncoding, Text)
	setIfGiven(m, "delivery_mode", p.DeliveryMode, integer)
	setIfGiven(m, "priority", p.Priority, integer)
	setIfGiven(m, "correlation_id", p.CorrelationID, Text)
	setIfGiven(m, "reply_to", p.ReplyTo, Text)
	setIfGiven(m, "expiration", p.Expiration, Text)
	setIfGiven(m, "message_id", p.MessageID, Text)
	setIfGiven(m, "timestamp", p.Timestamp, instant)
	setIfGiven(m, "type", p.Type, Text)
	setIfGiven(m, "user_id", p.UserID, Text)
	setIfGiven(m, "app_id", p.AppID, Text)
	return m.Node
}

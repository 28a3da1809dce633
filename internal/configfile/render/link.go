package render

import (
	"io"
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

// differing sets key unless value is what the file would have without it.
func differing[T comparable](m Mapping, key string, value, unsaid T, node func(T) *yaml.Node) {
	if value != unsaid {
		m.Set(key, node(value))
	}
}

func optional[T any](m Mapping, key string, value *T, node func(T) *yaml.Node) {
	if value != nil {
		m.Set(key, node(*value))
	}
}

// Link returns an item of links, with only the settings that differ from the built-in ones.
func Link(l config.Link) *yaml.Node {
	m, usual := Block(), config.NewLink(l.Name, l.From, l.To)
	m.Set("name", Text(l.Name))
	differing(m, "renamed_from", l.RenamedFrom, "", Text)
	m.Set("from", source(l.From))
	m.Set("to", destination(l.To, l.From.Pattern != ""))
	differing(m, "run_at", l.RunAt, usual.RunAt, word)
	differing(m, "on_demand", l.OnDemand, false, Bool)
	differing(m, "ack_mode", l.AckMode, usual.AckMode, word)
	differing(m, "prefetch", l.Prefetch, 0, integer)
	differing(m, "max_prefetch", l.MaxPrefetch, usual.MaxPrefetch, integer)
	differing(m, "max_inflight_bytes", l.MaxInflightBytes, usual.MaxInflightBytes, size)
	differing(m, "max_hops", l.MaxHops, usual.MaxHops, integer)
	differing(m, "on_unroutable", l.OnUnroutable, usual.OnUnroutable, word)
	differing(m, "on_cycle", l.OnCycle, usual.OnCycle, word)
	differing(m, "on_retry", l.OnRetry, usual.OnRetry, word)
	differing(m, "on_refused", l.OnRefused, usual.OnRefused, word)
	differing(m, "expiration", l.Expiration, usual.Expiration, word)
	differing(m, "reconnect_delay", l.ReconnectDelay, usual.ReconnectDelay, Duration)
	differing(m, "stall_timeout", l.StallTimeout, usual.StallTimeout, Duration)
	differing(m, "max_lag", l.MaxLag, usual.MaxLag, Duration)
	m.Set("buffer", buffer(l.Buffer, usual.Buffer))
	limit := Inline()
	differing(limit, "messages", l.RateLimit.Messages, 0, rate)
	differing(limit, "bytes", l.RateLimit.Bytes, 0, size)
	m.Set("rate_limit", limit.Node)
	differing(m, "lanes", l.Lanes, usual.Lanes, integer)
	differing(m, "lane_header", l.LaneHeader, "", Text)
	differing(m, "ordered", l.Ordered, true, Bool)
	differing(m, "filter", l.Filter, "", Text)
	if l.Filter != "" || l.OnFiltered != usual.OnFiltered {
		m.Set("on_filtered", word(l.OnFiltered))
	}
	m.Set("set_headers", table(l.SetHeaders))
	m.Set("set_properties", properties(l.SetProperties))
	differing(m, "trust_user_id", l.TrustUserID, false, Bool)
	differing(m, "draining", l.Draining, false, Bool)
	return m.Node
}

func place(e config.Endpoint) Mapping {
	m := Inline()
	m.Set("cluster", Text(e.Cluster.Name))
	differing(m, "vhost", e.VHost, e.Cluster.VHost, Text)
	return m
}

func declaration(m Mapping, e config.Endpoint) {
	if e.Declare != config.DeclareDefault {
		m.Set("declare", Bool(e.Declare == config.DeclareMissing))
	}
	m.Set("arguments", table(e.Arguments))
}

func source(s config.Source) *yaml.Node {
	m := place(s.Endpoint)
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
	differing(m, "start", s.Start.Offset, 0, integer)
	differing(m, "start", s.Start.Time, time.Time{}, instant)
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
		if b.Arguments != nil {
			m := Inline()
			differing(m, "key", b.Key, "", Text)
			m.Set("arguments", table(b.Arguments))
			item = m.Node
		}
		list.Content = append(list.Content, item)
	}
	return list
}

func destination(d config.Destination, ofPattern bool) *yaml.Node {
	m := place(d.Endpoint)
	if d.KeepExchange {
		m.Set("keep_exchange", Bool(true))
	} else if d.Name != "" || !ofPattern {
		m.Set(string(d.Kind), Text(d.Name))
	}
	optional(m, "routing_key", d.RoutingKey, Text)
	optional(m, "mandatory", d.Mandatory, Bool)
	declaration(m, d.Endpoint)
	retention := Inline()
	differing(retention, "max_age", d.Retention.MaxAge, 0, Duration)
	differing(retention, "max_bytes", d.Retention.MaxBytes, 0, size)
	differing(retention, "max_segment_bytes", d.Retention.MaxSegmentBytes, 0, size)
	m.Set("retention", retention.Node)
	differing(m, "filter_value", d.FilterValue, "", Text)
	return m.Node
}

func buffer(b, usual config.Buffer) *yaml.Node {
	m := Inline()
	differing(m, "queue_type", b.QueueType, usual.QueueType, Text)
	differing(m, "message_ttl", b.MessageTTL, 0, Duration)
	differing(m, "max_length", b.MaxLength, 0, integer)
	differing(m, "max_bytes", b.MaxBytes, 0, size)
	differing(m, "overflow", b.Overflow, "", Text)
	optional(m, "dead_letter_exchange", b.DeadLetterExchange, Text)
	return m.Node
}

func properties(p config.Properties) *yaml.Node {
	m := Inline()
	optional(m, "content_type", p.ContentType, Text)
	optional(m, "content_encoding", p.ContentEncoding, Text)
	optional(m, "delivery_mode", p.DeliveryMode, integer)
	optional(m, "priority", p.Priority, integer)
	optional(m, "correlation_id", p.CorrelationID, Text)
	optional(m, "reply_to", p.ReplyTo, Text)
	optional(m, "expiration", p.Expiration, Text)
	optional(m, "message_id", p.MessageID, Text)
	optional(m, "timestamp", p.Timestamp, instant)
	optional(m, "type", p.Type, Text)
	optional(m, "user_id", p.UserID, Text)
	optional(m, "app_id", p.AppID, Text)
	return m.Node
}

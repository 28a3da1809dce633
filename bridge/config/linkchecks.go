package config

import (
	"cmp"
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// checkKeys reports the keys of from and to that mean nothing for the kind of object at that end.
func (e *linkEntry) checkKeys() {
	from, to := e.at.Get("from"), e.at.Nearest("to")
	only := func(at *yamldoc.Value, applies bool, whom string) {
		if at != nil && !applies {
			at.Errorf("applies only to %s; remove it", whom)
		}
	}
	only(from.Get("bindings"), e.From.Kind == Exchange, "an exchange")
	only(from.Get("auto_delete"), e.From.Kind == Queue, "a queue")
	only(from.Get("start"), e.From.Kind.isStream(), "a stream")
	only(from.Get("end"), e.From.Kind.isStream(), "a stream")
	only(from.Get("accept_recreated"), e.From.Kind.isStream(), "a stream")
	only(to.Get("filter_value"), e.From.Kind.isStream() && e.To.Kind.isStream(), "a link between streams")
	only(from.Get("except"), e.From.Pattern != "", "queue_pattern and exchange_pattern")
	only(from.Get("consumer_arguments"), !e.From.Kind.isStream(), "a queue or an exchange")
	only(from.Get("arguments"), e.From.Kind == Queue && e.From.Declare == DeclareMissing, "a source queue with declare: true (an exchange link's queue is set by buffer)")
	only(to.Get("arguments"), e.To.Kind == Queue && e.To.Declare != DeclareNothing, "a queue that the link may declare")
	only(to.Get("retention"), e.To.Kind.isStream() && e.To.Declare != DeclareNothing, "a stream that the link may create")
	only(to.Get("routing_key"), e.To.Kind == Exchange, "an exchange")
	only(to.Get("mandatory"), e.To.Kind == Exchange, "an exchange")
}

// checkEnds reports ends that cannot work, alone or together.
func (e *linkEntry) checkEnds() {
	from, to := e.at.Get("from"), e.at.Nearest("to")
	switch {
	case e.From.Kind != Exchange:
	case e.From.Name == "" && e.From.Pattern == "":
		from.Get("exchange").Errorf("the default exchange cannot be bound to; take the messages from their queue")
	case from.Get("bindings") == nil && e.From.Declare != DeclareNothing:
		from.Errorf(`an exchange needs bindings; add bindings: ["#"] for all of a topic or fanout exchange, a list of keys, or follow`)
	case e.From.FollowBindings && (e.To.Kind != Exchange || e.To.KeepExchange || to.Get("exchange") != nil && e.To.Name == ""):
		from.Get("bindings").Errorf("follow copies the bindings of a destination exchange; name one in to, or list the keys")
	case e.From.FollowBindings && e.From.Declare == DeclareNothing:
		from.Get("bindings").Errorf("follow has to bind the buffer, which declare: false forbids; remove one of the two")
	}
	if e.To.Kind.isStream() && (e.From.Kind == SuperStream) != (e.To.Kind == SuperStream) {
		to.Errorf("super streams are mirrored partition to partition; make both ends a super_stream, or link each partition as a stream")
	}
	if start, end := e.From.Start, e.From.End; end.Offset > 0 && end.Offset <= start.Offset || !end.Time.IsZero() && !end.Time.After(start.Time) {
		from.Get("end").Errorf("the link stops before end, so it would send nothing; give an end after start")
	}
	if e.From.Pattern != "" && to.Get("exchange") != nil && e.To.Name == "" {
		to.Get("exchange").Errorf("a pattern cannot lead to the default exchange; leave the name out, or name a queue")
	}
	if e.To.Kind == Queue && strings.HasPrefix(e.To.Name, "amq.") && e.To.Declare != DeclareNothing {
		to.Nearest("queue").Errorf("only the broker may declare a queue whose name starts with amq.; choose another name, or add declare: false")
	}
}

// setting returns where a link's setting is given: in the link, in defaults, or nowhere (nil).
func (ld *loader) setting(link *yamldoc.Value, keys ...string) *yamldoc.Value {
	own, shared := link, ld.root.Get("defaults")
	for _, key := range keys {
		own, shared = own.Get(key), shared.Get(key)
	}
	return cmp.Or(own, shared)
}

// checkSettings reports the settings that cannot work with the link's ends or with each other.
func (ld *loader) checkSettings(e *linkEntry) {
	for _, v := range e.at.Children {
		if reason := e.inapplicable(v.Key); reason != "" {
			v.Errorf("%s; remove it", reason)
		}
	}
	if e.Filter != "" && e.From.Kind.keepsNoCopy() && ld.setting(e.at, "on_filtered") == nil {
		e.at.Nearest("filter").Errorf("the messages that the filter leaves out are taken from the queue too; say what becomes of them with on_filtered: park, reject or drop")
	}
	if e.Buffer.Overflow == "reject-publish-dlx" && e.Buffer.QueueType == "quorum" {
		ld.setting(e.at, "buffer", "overflow").Errorf("quorum queues do not have reject-publish-dlx; write reject-publish, or queue_type: classic")
	}
	if e.Replies && e.SetProperties.ReplyTo != nil {
		ld.setting(e.at, "replies").Errorf("set_properties replaces the reply_to to which replies would be returned; remove one of the two")
	}
	if at := e.at.Get("reply_timeout"); at != nil && !at.Failed() && !e.Replies {
		at.Warnf("has no effect without replies: true; set that, or remove it")
	}
	if at := e.at.Get("lane_header"); at != nil && !at.Failed() && e.Lanes == 1 {
		at.Warnf("has no effect with one lane; set lanes, or remove it")
	}
}

// checkClusters reports what a link needs of its clusters and does not find.
func (ld *loader) checkClusters(l *parsedLink) {
	need := func(at *yamldoc.Value, name, purpose string) {
		c := ld.clusters[name]
		if c.at.Failed() || c.public.management.urls != nil || c.managed && l.Site() == name {
			return
		}
		at.Errorf("%s through the management API; add management: http://host:15672 to the cluster %s", purpose, name)
	}
	l.checkProtocols()
	from := l.at.Get("from")
	if l.From.FollowBindings {
		need(from.Get("bindings"), l.To.Cluster.Name, "the destination's bindings are read")
	}
	if l.From.Pattern != "" {
		need(from.Nearest(string(l.From.Kind)+"_pattern"), l.From.Cluster.Name, "the names to match are listed")
		if l.To.Name != "" && l.For(l.To.Name).isSelfLoop() && l.From.Matcher()(l.To.Name) {
			l.at.Get("to").Errorf("the pattern matches the destination too, which would lead onto itself; put its name in from.except")
		}
	}
}

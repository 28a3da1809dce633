package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// Names that mean another cluster in each site's file.
var genericNames = []string{
	"local", "localhost", "remote", "source", "src", "destination", "dest", "dst", "target",
	"upstream", "downstream", "here", "there", "this", "other", "self", "peer", "default", "from", "to",
}

// warn reports what works, but may not be what its author wants.
func (ld *loader) warn() {
	if ld.root.Invalid() {
		return
	}
	for _, name := range ld.names {
		ld.warnOfCluster(ld.clusters[name])
	}
	var unlimited []*parsedLink
	for i, l := range ld.links {
		if i > 0 && l.at == ld.links[i-1].at {
			continue // the links of one item have the same settings
		}
		ld.warnOfDelivery(l)
		switch b := l.Buffer; {
		case l.From.Kind != Exchange || l.From.Declare == DeclareNothing:
		case b.MessageTTL == 0 && b.MaxLength == 0 && b.MaxBytes == 0:
			unlimited = append(unlimited, l)
		default:
			ld.warnOfLimits(l)
		}
	}
	ld.warnOfUnlimited(unlimited)
	ld.warnOfGraph()
}

func (ld *loader) warnOfCluster(c *clusterEntry) {
	if slices.Contains(genericNames, strings.ToLower(c.Name)) {
		c.at.Warnf("the loop guard takes equal names for one cluster, and this name may mean another in another site's file; name it for its place, such as eu-west")
	}
	services := []Service{c.AMQP, c.Stream, c.Management}
	if slices.ContainsFunc(services, func(s Service) bool { return s.usesTLS() && s.TLS.InsecureSkipVerify }) {
		c.at.Nearest("tls", "insecure_skip_verify").Warnf("the broker's certificate is not verified, so an impostor could take the password and the messages; give tls.ca_file instead")
	}
	if c.Name == ld.Site && c.relay.Addresses != nil && c.relay.Listen == "" {
		c.at.Get("relay").Warnf("other sites dial this relay, but this sidecar does not serve it; add listen")
	}
}

func (ld *loader) warnOfDelivery(l *parsedLink) {
	switch l.AckMode {
	case OnPublish:
		ld.setting(l.at, "ack_mode").Warnf("on-publish loses the messages in flight when the WAN or the destination fails; remove it to have on-confirm")
	case NoAck:
		ld.setting(l.at, "ack_mode").Warnf("no-ack loses the messages in flight on any fault, a crash of the sidecar included; remove it to have on-confirm")
	case OnConfirm:
	}
	if at := ld.setting(l.at, "on_unroutable"); at != nil && l.OnUnroutable == Drop && l.From.Kind.keepsNoCopy() {
		at.Warnf("a message from a queue is the only copy, and drop loses it; remove this to have it parked")
	}
	if mode := l.SetProperties.DeliveryMode; mode != nil && *mode == 1 {
		ld.setting(l.at, "set_properties", "delivery_mode").Warnf("a classic queue loses transient messages when its broker restarts; write 2, or remove it")
	}
	for _, at := range []*yamldoc.Value{l.at.Get("buffer"), l.at.Get("from").Get("bindings")} {
		if at != nil && l.From.Declare == DeclareNothing {
			at.Warnf("has no effect with declare: false, since the broker's owner declares and binds the buffer; remove it")
		}
	}
}

func (ld *loader) warnOfLimits(l *parsedLink) {
	b, at := l.Buffer, func(key string) *yamldoc.Value { return ld.setting(l.at, "buffer", key) }
	bounded := b.MaxLength > 0 || b.MaxBytes > 0
	switch {
	case bounded && strings.HasPrefix(b.Overflow, "reject-publish"):
		at("overflow").Warnf("a full buffer makes the source refuse the application's own publishers, and what they do not send again never crosses; make sure that they handle nacks, or use drop-head with a dead_letter_exchange")
	case bounded && b.DeadLetterExchange == nil:
		cmp.Or(at("max_length"), at("max_bytes")).Warnf("a full buffer discards its oldest messages; add dead_letter_exchange to keep them")
	}
	if b.MessageTTL > 0 && b.DeadLetterExchange == nil {
		at("message_ttl").Warnf("messages that wait longer are discarded; add dead_letter_exchange to keep them")
	}
}

// warnOfUnlimited gives one warning for all such links, since they are the default.
func (ld *loader) warnOfUnlimited(links []*parsedLink) {
	if len(links) == 0 {
		return
	}
	names := make([]string, len(links))
	for i, l := range links {
		names[i] = l.at.Get("name").Text
	}
	links[0].at.Nearest("buffer").Warnf("a buffer with no limit (%s) can fill the source's disk in a long outage; alert on the backlog, or set buffer.max_bytes with a dead_letter_exchange", abbreviate(names))
}

package importer

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// RabbitMQ's addresses: those of 4.0 and later, which are percent-encoded, and the older ones.
var (
	currentAddress = regexp.MustCompile(`^/(?:queues/([^/]+)|exchanges/([^/]+)(?:/([^/]*))?)$`)
	olderAddress   = regexp.MustCompile(`^(?:(?:/amq/queue/|/queue/)?([^/]+)|/exchange/([^/]+)(/.*)?|/topic(/.+))$`)
)

var from42 = regexp.MustCompile(`^(?:4\.(?:[2-9]|\d\d)|[5-9]\.)`) // versions of RabbitMQ

// amqp10End returns the end of a shovel that speaks AMQP 1.0. An end that is known to be RabbitMQ becomes the queue or
// exchange that its address means, since only such an end can keep the link's own queues. Any other stays an address.
func (s settings) amqp10End(prefix string, uris []uri, v *vhost) (k *cluster, e config.Endpoint, ok bool) {
	address, _ := s.name(prefix + "-address")
	if s.take(prefix + "-predeclared"); address == "" {
		s.note(NotConverted, "%s-address is missing", prefix)
		return nil, e, false
	}
	if len(uris) > 1 {
		s.note(Changed, "over AMQP 1.0 the plugin used only the first of the list in %s-uri, and so does the link", prefix)
	}
	u, hostname := uris[0].withSASL(), uris[0].query.Get("hostname")
	vhost, namesVHost := strings.CutPrefix(hostname, "vhost:")
	known := s.c.clusterAt(u, v.exporter)
	if !namesVHost && !currentAddress.MatchString(address) && (known == nil || !known.exported) {
		k = s.c.addressCluster(u, hostname, known)
		return k, config.Endpoint{Cluster: config.Cluster{Name: k.name, Protocol: config.AMQP10}, Protocol: config.AMQP10, Kind: config.AMQP10Address, Name: address}, true
	}
	if !s.replaceAddress(prefix, address) {
		s.note(NotConverted, "%s-address is at RabbitMQ, but names no queue or exchange; write its link by hand", prefix)
		return nil, e, false
	}
	if u.vhost, u.hasPath = "", false; namesVHost {
		u.vhost = vhost
	}
	k, e = s.resolveEndpoint(prefix+"-uri", []uri{u}, v.exporter, "/")
	s.c.note(ToDo, k.subject(), "its links use AMQP 0-9-1 beside AMQP 1.0, for their own queues; give the user the permissions that wanbridge setup prints")
	e.Protocol = config.AMQP10
	return k, e, true
}

// withSASL returns an AMQP 1.0 URI with its login in the terms of the others, and without its hostname.
func (u uri) withSASL() uri {
	u.query = maps.Clone(u.query)
	switch u.query.Get("sasl") {
	case "anon":
		u.user = ""
	case "external":
		u.query.Set("auth_mechanism", "external")
	}
	delete(u.query, "sasl")
	delete(u.query, "hostname")
	return u
}

// addressCluster returns a cluster that is reached only by AMQP 1.0. Each login makes one of its own, since
// Service Bus and its like often have a key for each queue. The first takes the name that a flag gives to its address.
func (c *conversion) addressCluster(u uri, hostname string, known *cluster) *cluster {
	key := [3]string{u.address(), u.user, hostname}
	k := c.byLogin[key]
	switch {
	case k != nil:
		return k
	case known != nil && known.given && !known.rabbitMQ:
		k = known
		maps.DeleteFunc(c.byAlias, func(_ string, aliased *cluster) bool { return aliased == k })
	default:
		k = c.addCluster(&cluster{name: c.nameAfter(u)})
	}
	k.protocol, k.hostname, c.byLogin[key] = config.AMQP10, hostname, k
	k.addURI(u, c)
	return k
}

// replaceAddress sets the keys that an AMQP 0-9-1 shovel would have for one of RabbitMQ's addresses.
func (s settings) replaceAddress(prefix, address string) (ok bool) {
	set := func(key, escaped string) {
		name, _ := url.PathUnescape(escaped) // what is not validly escaped is meant as it is
		s.fields[prefix+key] = asJSON(cmp.Or(name, escaped))
	}
	m := currentAddress.FindStringSubmatch(address)
	if m == nil {
		if m = olderAddress.FindStringSubmatch(address); m == nil {
			return false
		}
	}
	if m[1] != "" {
		set("-queue", m[1])
		return true
	}
	set("-exchange", cmp.Or(m[2], "amq.topic"))
	if key := strings.Join(m[3:], ""); key != "" || currentAddress.MatchString(address) {
		set("-exchange-key", strings.TrimPrefix(key, "/"))
	} else if prefix == "dest" {
		s.note(Changed, "dest-address gives no key, so each message keeps its own, where the broker took its subject")
	}
	return true
}

// finishAMQP10 converts the keys of an AMQP 1.0 destination, and leaves the protocol only on ends that can have it.
func (s settings) finishAMQP10(l *config.Link, v *vhost) {
	if l.From.Protocol == config.AMQP10 {
		if l.From.Declare = config.DeclareDefault; l.From.Kind != config.Queue && l.From.Kind != config.AMQP10Address {
			l.From.Protocol = ""
		}
	}
	if l.To.Protocol != config.AMQP10 {
		return
	}
	if l.To.Kind == config.Stream || l.To.Kind == config.Exchange && l.To.RoutingKey == nil {
		l.To.Protocol = ""
	}
	properties, headers := s.object("dest-properties"), config.Table{}
	maps.Copy(headers, s.table("dest-application-properties"))
	maps.Copy(headers, s.table("dest-message-annotations"))
	switch {
	case len(properties.fields)+len(headers) == 0:
	case from42.MatchString(v.Version):
		s.note(Changed, "the properties and annotations that it sets are dropped, since RabbitMQ ignores them from 4.2 on")
	default:
		s.note(ToDo, "the link sets its properties and annotations, which RabbitMQ ignores from 4.2 on; if the shovel ran on such a version, remove set_headers and set_properties")
		l.SetProperties, l.SetHeaders = properties.properties(), headers
	}
}

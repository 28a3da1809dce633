package config

import (
	"cmp"
	"net"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/wanbridge/wanbridge/internal/configfile/form"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// maxClusterName keeps hop headers, which name two clusters at each hop, small.
const maxClusterName = 64

const (
	maxRelayConnections = 64
	// maxResumeTimeout is RabbitMQ's default consumer_timeout, after which the source takes the messages back anyway.
	maxResumeTimeout = 30 * time.Minute
)

// clusterEntry is an item of clusters while it is being resolved.
type clusterEntry struct {
	Cluster
	at            *yamldoc.Value
	public, local access
	relay         Relay // as written, whatever the site
	reports       *bool
	events        Events
	managed       bool // some site has an address for its management API
	size          int  // of its keys, which each of its links has a copy of
}

// normalizeName makes a cluster's name the same whichever way an editor encoded its accents, since sites compare them.
func normalizeName(name string) string { return norm.NFC.String(name) }

func (ld *loader) clusterForm(name string) form.Form {
	name = normalizeName(name)
	c := &clusterEntry{Cluster: Cluster{Name: name}}
	fields := ld.accessFields(&c.public)
	fields[0] = fields[0].Required()
	keys := form.Mapping(append(fields,
		form.Key("protocol", form.Choice(&c.public.protocol, AMQP10), "amqp10 for a broker that is reached only by AMQP 1.0, such as Service Bus or ActiveMQ."),
		form.Key("hostname", form.Name(&c.public.hostname), "The virtual host that an AMQP 1.0 connection asks for. Default: the host dialled."),
		form.Key("local", form.Mapping(ld.accessFields(&c.local), clusterHints), "Overrides for the cluster's own sidecar."),
		form.Key("relay", form.Mapping(form.Fields{
			form.Key("address", form.OneOrMore(&c.relay.Addresses, func(s *string) form.Form { return hostPort(s, "bridge.example:5680") }),
				"Where other sites reach the relay, as host:port, or a list."),
			form.Key("listen", hostPort(&c.relay.Listen, ":5680"), "Where the cluster's own sidecar accepts them."),
			form.Key("allow", form.OneOrMore(&c.relay.Allow, form.Name), "The names of the certificates to accept. Default: all that the CA signed."),
			form.Key("max_connections", form.Int(&c.relay.MaxConnections, 1, maxRelayConnections),
				"The most TCP connections that carry one broker connection over a line that loses packets. Default 16."),
			form.Key("resume_timeout", form.Duration(&c.relay.ResumeTimeout, time.Second).Then(c.checkResumeTimeout),
				"The longest cut after which a link carries on with no duplicate. Default 60s."),
		}, nil), "Carries other sites' connections to this cluster, compressed, inside mutual TLS."),
		form.Key("reports", form.Optional(&c.reports, form.Bool),
			"Whether sidecars tell each other of their links through this cluster. Default: true, unless every link has declare: false here."),
		form.Key("events_vhost", eventsVHost(&c.events), "The vhost of the event exchange, by which bindings: follow acts at once. Default /; false only polls."),
	), clusterHints)
	return form.Form{Schema: keys.Schema, Read: func(v *yamldoc.Value) {
		if earlier := ld.clusters[name]; earlier != nil {
			v.Errorf("already given on line %d; remove one of the two", earlier.at.Line())
			return
		}
		c.at, ld.clusters[name], ld.names = v, c, append(ld.names, name)
		if name == "" || len(name) > maxClusterName || strings.ContainsFunc(name, unicode.IsControl) || strings.Contains(name, "${") {
			v.Errorf("not a name for a cluster; write 1 to %d bytes of plain text, with no variable", maxClusterName)
		}
		keys.Read(v)
		c.size = v.Size()
	}}
}

// eventsVHost also takes true, which counts on the events in the default vhost.
func eventsVHost(to *Events) form.Form {
	var on bool
	choice := form.Bool(&on).Then(func(*yamldoc.Value) {
		if to.Off = !on; on {
			to.VHost = to.VHostOrDefault()
		}
	})
	return form.Either(func(v *yamldoc.Value) bool { return form.IsBool(v.Text) }, choice, form.Name(&to.VHost))
}

func (c *clusterEntry) checkResumeTimeout(v *yamldoc.Value) {
	if c.relay.ResumeTimeout > maxResumeTimeout {
		v.Errorf("%s is too long; write at most 30m", v.Quoted())
	}
}

// hostPort reads an address like the example, which shows whether the host may be left out.
func hostPort(to *string, example string) form.Form {
	return form.Text(to).Then(func(v *yamldoc.Value) {
		host, port, err := net.SplitHostPort(v.Text)
		listens := example[0] == ':'
		if err != nil || host == "" && !listens || !validPort(port) && (!listens || port != "0") {
			v.Errorf("cannot use %s; write an address such as %q", v.Quoted(), example)
		}
	})
}

func (ld *loader) relayTLSForm() form.Form {
	fields := ld.certificateFields(&ld.relayTLS)
	for i, f := range fields {
		fields[i] = f.Required()
	}
	return form.Mapping(append(fields, form.Key("server_name", form.Name(&ld.relayTLS.ServerName),
		"The name to expect in every relay's certificate. Default: the host dialled.")), tlsHints)
}

// resolveCluster checks the cluster as each site would see it, and keeps the view of the configured one.
func (ld *loader) resolveCluster(c *clusterEntry) {
	c.public.mergeURIs()
	c.local.mergeURIs()
	c.managed = c.public.management.urls != nil || c.local.management.urls != nil
	c.Cluster = c.public.cluster(c.Name)
	c.checkProtocol()
	valid := !c.at.Failed()
	if valid {
		checkAccess(c.at, c.public, c.Cluster)
	}
	if at := c.at.Get("local"); at != nil {
		own := c.local.withDefaults(c.public).cluster(c.Name)
		if valid && !c.at.Failed() {
			checkAccess(at, c.local, own)
		}
		if c.Name == ld.Site {
			c.Cluster = own
			c.markOverriddenUnneeded()
		} else {
			at.MarkUnneeded()
		}
	}
	if c.Reports, c.Events = c.reports, c.events; !c.at.Failed() {
		c.checkCleartext()
	}
	at := c.at.Get("relay")
	if at != nil && ld.root.Get("relay_tls") == nil {
		at.Errorf("a relay needs mutual TLS; add relay_tls: {ca_file: ..., cert_file: ..., key_file: ...} at the top of the file")
	}
	switch ld.Site {
	case "":
		at.MarkUnneeded()
	case c.Name:
		at.Get("address").MarkUnneeded()
		if c.relay.Listen != "" {
			c.Relay = c.relay
			c.Relay.Addresses, c.Relay.TLS = nil, ld.relayTLS
		}
	default:
		at.Get("listen").MarkUnneeded()
		at.Get("allow").MarkUnneeded()
		if c.relay.Addresses != nil {
			c.Relay = c.relay
			c.Relay.Listen, c.Relay.Allow, c.Relay.TLS = "", nil, ld.relayTLS
		}
	}
}

// markOverriddenUnneeded lets a cluster's own site leave unset the variables in the keys that `local` overrides.
func (c *clusterEntry) markOverriddenUnneeded() {
	var keys []string
	if c.local.login.hasUser() {
		keys = append(keys, "username", "username_file")
	}
	if c.local.login.authMethods() > 0 {
		keys = append(keys, "password", "password_file", "token_file")
		// The public URI still gives the vhost, and perhaps the user.
		if c.local.amqp != nil && c.local.login.hasUser() && !c.at.Get("uri").Failed() && !strings.Contains(c.VHost, "${") {
			keys = append(keys, "uri")
		}
	}
	for _, v := range c.at.Get("local").Children {
		if slices.Contains([]string{"tls", "tcp", "heartbeat", "stream_uri"}, v.Key) {
			keys = append(keys, v.Key)
		}
	}
	if c.local.amqp != nil || c.local.proxy != nil {
		keys = append(keys, "proxy")
	}
	if c.local.management.login.authMethods() > 0 {
		keys = append(keys, "management")
	}
	for _, key := range keys {
		c.at.Get(key).MarkUnneeded()
	}
}

// checkAccess reports keys that contradict each other. The mapping at `at` was read into a, and resolves to c.
func checkAccess(at *yamldoc.Value, a access, c Cluster) {
	for _, u := range slices.Concat(a.amqp, a.stream) {
		if u.vhost != "" && u.vhost != c.VHost && !strings.Contains(c.VHost, "${") {
			u.at.Errorf("its vhost is not %q, as in the cluster's uri; all sites must mean one vhost, so leave the path out", c.VHost)
		}
	}
	checkService(at, c.AMQP)
	if c.Management.Addresses != nil && !at.Failed() {
		if c.Management.Login.External {
			at.Nearest("management").Errorf("the management API does not take the certificate as a login; write management: {url: ..., username: ..., password_file: ...}")
		} else {
			checkService(at.Nearest("management"), c.Management)
		}
	}
}

func checkService(at *yamldoc.Value, s Service) {
	switch l := s.Login; {
	case l.Username != "" && l.UsernameFile != "":
		at.Nearest("username_file").Errorf("the user is given twice; keep either username_file or the name")
	case l.authMethods() > 1:
		cmp.Or(at.Get("password_file"), at.Get("token_file"), at.Get("auth"), at).Errorf(
			"more than one way to log in; keep one of a password, password_file, token_file and auth: external")
	case l.authMethods() == 0 && l.hasUser():
		at.Errorf("the user has no password; add password_file, or put it in the URI as user:${PASSWORD}@host")
	case !l.hasUser() && (l.Password != Secret{} || l.PasswordFile != ""):
		at.Errorf("the password has no user; add username, or put it in the URI as user@host")
	case l.External && (s.TLS.CertFile == "" || slices.ContainsFunc(s.Addresses, func(a Address) bool { return !a.TLS })):
		at.Nearest("auth").Errorf("external logs in with a client certificate; use amqps:// and give tls.cert_file and tls.key_file")
	}
	if (s.TLS.CertFile == "") != (s.TLS.KeyFile == "") {
		at.Nearest("tls").Errorf("a certificate needs its key; give both cert_file and key_file, which may be one file")
	}
}

func (s Service) usesTLS() bool {
	return slices.ContainsFunc(s.Addresses, func(a Address) bool { return a.TLS })
}

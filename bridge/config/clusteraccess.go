package config

import (
	"cmp"
	"net"
	"reflect"
	"time"

	"github.com/wanbridge/wanbridge/internal/configfile/form"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

const (
	defaultHeartbeat = 3 * time.Second // a silent line is noticed and redialled well within 15 s
	defaultVHost     = "/"
	maxSocketBuffer  = 1 << 30
)

// access is the keys that say how to reach a cluster. Those under `local` are read on top of the others.
type access struct {
	protocol     Protocol
	hostname     string
	amqp, stream []uri
	vhost        string
	login        Login
	tls          TLS
	heartbeat    time.Duration
	tcp          TCP
	proxy        *Proxy // nil if the key is not given
	management   managementAccess
}

type managementAccess struct {
	urls  []uri
	login Login
	tls   *TLS // nil uses the cluster's
}

func (ld *loader) accessFields(a *access) form.Fields {
	var auth string
	fields := form.Fields{
		form.Key("uri", ld.uris(&a.amqp, amqpProtocol), "The broker's AMQP URI, or a list of them to be tried in turn."),
		form.Key("auth", form.Choice(&auth, "plain", "external").Then(func(*yamldoc.Value) { a.login.External = auth == "external" }),
			"external logs in with the client certificate."),
	}
	fields = append(fields, ld.loginFields(&a.login)...)
	return append(fields,
		form.Key("tls", ld.tlsForm(&a.tls), "For the addresses that use TLS."),
		form.Key("heartbeat", form.Duration(&a.heartbeat, time.Second), "How often an idle connection proves that it is alive. Default 3s."),
		form.Key("tcp", form.Mapping(form.Fields{
			form.Key("send_buffer", form.Size(&a.tcp.SendBuffer, 0, maxSocketBuffer), "Size of each socket's send buffer."),
			form.Key("receive_buffer", form.Size(&a.tcp.ReceiveBuffer, 0, maxSocketBuffer), "Size of each socket's receive buffer."),
			form.Key("congestion", form.Name(&a.tcp.Congestion),
				"auto, the default, is BBR on a long line if the kernel allows it. system leaves the host's choice. Or the name of one."),
		}, nil), "Options of the sockets. Buffers are left to the kernel unless they are given."),
		form.Key("proxy", form.Optional(&a.proxy, ld.proxyForm),
			"The proxy for every connection to the cluster: a URL, a mapping with its own login, or environment."),
		form.Key("stream_uri", ld.uris(&a.stream, streamProtocol), "The stream protocol's URI, or a list. Default: the hosts of uri, on the standard port."),
		form.Key("management", ld.managementForm(&a.management), "The management API: a URL, a list, or a mapping with its own login."),
	)
}

func (ld *loader) uris(to *[]uri, p protocol) form.Form {
	return form.OneOrMore(to, func(u *uri) form.Form {
		return form.Scalar(func(v *yamldoc.Value) {
			var err error
			if *u, err = p.parse(uriText(v.Parts())); err != nil {
				v.Errorf("%v", err)
			}
			u.at = v
			for _, file := range []*string{&u.tls.CAFile, &u.tls.CertFile, &u.tls.KeyFile} {
				if *file != "" {
					*file = ld.absolute(*file)
				}
			}
		})
	})
}

func (ld *loader) loginFields(l *Login) form.Fields {
	return append(ld.passwordFields(l),
		form.Key("token_file", ld.path(&l.TokenFile), "A file that holds an OAuth 2 token; a change is sent on open connections."))
}

func (ld *loader) passwordFields(l *Login) form.Fields {
	return form.Fields{
		form.Key("username", form.Name(&l.Username), "The user, if the URI does not name one."),
		form.Key("username_file", ld.path(&l.UsernameFile), "A file that holds the user's name; read at each dial."),
		form.Key("password", form.Scalar(func(v *yamldoc.Value) { l.Password = NewSecret(v.Text) }), "The password, usually as ${VAR}."),
		form.Key("password_file", ld.path(&l.PasswordFile), "A file that holds the password; read at each dial."),
	}
}

func (ld *loader) certificateFields(t *TLS) form.Fields {
	return form.Fields{
		form.Key("ca_file", ld.path(&t.CAFile), "The PEM file of the authorities to trust."),
		form.Key("cert_file", ld.path(&t.CertFile), "The PEM file of this sidecar's certificate."),
		form.Key("key_file", ld.path(&t.KeyFile), "The PEM file of that certificate's key."),
	}
}

func (ld *loader) tlsForm(t *TLS) form.Form {
	return form.Mapping(append(ld.certificateFields(t),
		form.Key("server_name", form.Name(&t.ServerName), "The name to expect in the broker's certificate. Default: the host dialled."),
		form.Key("insecure_skip_verify", form.Bool(&t.InsecureSkipVerify), "Accept any certificate, and so any impostor."),
	), tlsHints)
}

func (ld *loader) managementForm(m *managementAccess) form.Form {
	fields := form.Fields{form.Key("url", ld.uris(&m.urls, httpProtocol), "The API's URL, or a list of them to be tried in turn.").Required()}
	fields = append(fields, ld.loginFields(&m.login)...)
	fields = append(fields, form.Key("tls", form.Optional(&m.tls, ld.tlsForm), "Default: the cluster's tls."))
	return form.Either(form.IsMapping, form.Mapping(fields, nil), ld.uris(&m.urls, httpProtocol))
}

// mergeURIs copies the vhost, login and other settings of the URIs into the fields that the keys of the same name fill.
func (a *access) mergeURIs() {
	for _, u := range a.amqp {
		mergeValue(u.at, "vhost", &a.vhost, u.vhost)
		mergeValue(u.at, "heartbeat", &a.heartbeat, u.heartbeat)
		mergeValue(u.at, "CA file", &a.tls.CAFile, u.tls.CAFile)
		mergeValue(u.at, "certificate", &a.tls.CertFile, u.tls.CertFile)
		mergeValue(u.at, "key", &a.tls.KeyFile, u.tls.KeyFile)
		mergeValue(u.at, "server name", &a.tls.ServerName, u.tls.ServerName)
		a.tls.InsecureSkipVerify = a.tls.InsecureSkipVerify || u.tls.InsecureSkipVerify
	}
	a.login = mergeLogin(a.login, a.amqp)
	a.management.login = mergeLogin(a.management.login, a.management.urls)
}

func mergeLogin(l Login, uris []uri) Login {
	for _, u := range uris {
		mergeValue(u.at, "user", &l.Username, u.login.Username)
		mergeValue(u.at, "password", &l.Password, u.login.Password)
		l.External = l.External || u.login.External
	}
	return l
}

// mergeValue stores a URI's value for a setting, and reports an error if another URI or a key gives a different one.
func mergeValue[T comparable](at *yamldoc.Value, what string, have *T, given T) {
	var zero T
	switch {
	case given == zero:
	case *have == zero:
		*have = given
	case !reflect.DeepEqual(*have, given):
		at.Errorf("its %s differs from one given beside it; a cluster has one, so give it once", what)
	}
}

func (l Login) hasUser() bool { return l.Username != "" || l.UsernameFile != "" }

// authMethods counts how many of password, password file, token file and certificate l has.
func (l Login) authMethods() (n int) {
	for _, given := range []bool{l.Password != Secret{}, l.PasswordFile != "", l.TokenFile != "", l.External} {
		if given {
			n++
		}
	}
	return n
}

// withDefaults returns l, with the user and the password, token or certificate of defaults where it has none.
func (l Login) withDefaults(defaults Login) Login {
	if !l.hasUser() {
		l.Username, l.UsernameFile = defaults.Username, defaults.UsernameFile
	}
	if l.authMethods() == 0 {
		l.Password, l.PasswordFile, l.TokenFile, l.External = defaults.Password, defaults.PasswordFile, defaults.TokenFile, defaults.External
	}
	return l
}

// withDefaults returns a, with the keys of defaults where it has none.
func (a access) withDefaults(defaults access) access {
	if a.amqp == nil {
		// A proxy goes with the address: a site with a uri of its own does not go round by the other sites' proxy.
		a.amqp, a.proxy = defaults.amqp, cmp.Or(a.proxy, defaults.proxy)
	}
	if a.stream == nil {
		a.stream = defaults.stream
	}
	if a.management.urls == nil {
		a.management.urls = defaults.management.urls
	}
	a.management.login = a.management.login.withDefaults(defaults.management.login)
	a.management.tls = cmp.Or(a.management.tls, defaults.management.tls)
	a.protocol, a.hostname, a.vhost = defaults.protocol, defaults.hostname, defaults.vhost
	a.login = a.login.withDefaults(defaults.login)
	a.tls = cmp.Or(a.tls, defaults.tls)
	a.heartbeat = cmp.Or(a.heartbeat, defaults.heartbeat)
	a.tcp = cmp.Or(a.tcp, defaults.tcp)
	return a
}

// cluster returns the Cluster that a describes, with the built-in defaults for the keys that it lacks.
func (a access) cluster(name string) Cluster {
	if a.login == (Login{}) && a.protocol != AMQP10 {
		a.login = Login{Username: "guest", Password: NewSecret("guest")} // as any AMQP URI without a user means
	}
	c := Cluster{
		Name: name, VHost: cmp.Or(a.vhost, defaultVHost), Heartbeat: cmp.Or(a.heartbeat, defaultHeartbeat), TCP: a.tcp,
		Protocol: a.protocol, Hostname: a.hostname,
		Proxy:  *cmp.Or(a.proxy, &Proxy{}),
		AMQP:   Service{addresses(a.amqp), a.tls, a.login},
		Stream: Service{addresses(a.stream), a.tls, mergeLogin(Login{}, a.stream).withDefaults(a.login)},
	}
	if a.stream == nil && a.protocol != AMQP10 {
		for _, u := range a.amqp {
			host, _, _ := net.SplitHostPort(u.address.HostPort) // joined by the parser
			c.Stream.Addresses = append(c.Stream.Addresses, streamProtocol.address(host, "", u.address.TLS))
		}
	}
	if m := a.management; m.urls != nil {
		c.Management = Service{addresses(m.urls), *cmp.Or(m.tls, &a.tls), m.login.withDefaults(a.login)}
	}
	return c
}

func addresses(uris []uri) (list []Address) {
	for _, u := range uris {
		list = append(list, u.address)
	}
	return list
}

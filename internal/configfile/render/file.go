package render

import (
	"io"
	"net/url"
	"slices"

	"gopkg.in/yaml.v3"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// File writes links and their clusters as a file that is fit to be checked, and not to be run: it has a
// placeholder for each password, and no relays.
func File(w io.Writer, links []config.Link) error {
	clusters, list, seen := Block(), &yaml.Node{Kind: yaml.SequenceNode}, map[string]bool{}
	for _, l := range links {
		for _, c := range []config.Cluster{l.From.Cluster, l.To.Cluster} {
			if !seen[c.Name] {
				seen[c.Name] = true
				clusters.Set(c.Name, cluster(c))
			}
		}
		list.Content = append(list.Content, Link(l))
	}
	file := Block()
	file.Set("clusters", clusters.Node)
	file.Set("links", list)
	return file.Write(w)
}

func cluster(c config.Cluster) *yaml.Node {
	if len(c.AMQP.Addresses) == 0 && len(c.Relay.Addresses) > 0 {
		c.AMQP.Addresses = []config.Address{{HostPort: c.Relay.Addresses[0]}}
	}
	path := "/" + c.VHost
	if c.Protocol == config.AMQP10 {
		path = ""
	}
	m := service(c.AMQP, "uri", "amqp", path)
	setUnlessDefault(m, "protocol", c.Protocol, "", word)
	setUnlessDefault(m, "hostname", c.Hostname, "", Text)
	if c.AMQP.Login.External {
		m.Set("auth", Text("external"))
	}
	m.Set("heartbeat", Duration(c.Heartbeat))
	if c.Reports != nil {
		m.Set("reports", Bool(*c.Reports))
	}
	if setUnlessDefault(m, "events_vhost", c.Events.VHost, "", Text); c.Events.Off {
		m.Set("events_vhost", Bool(false))
	}
	if len(c.Management.Addresses) > 0 {
		m.Set("management", service(c.Management, "url", "http", "").Node)
	}
	return m.Node
}

func service(s config.Service, key, scheme, path string) Mapping {
	m := Block()
	var uris []string
	for _, address := range s.Addresses {
		uri := url.URL{Scheme: scheme, Host: address.HostPort, Path: path}
		if address.TLS {
			uri.Scheme += "s"
		}
		if s.Login.Password != (config.Secret{}) {
			uri.User = url.UserPassword("", "secret")
		}
		uris = append(uris, uri.String())
	}
	m.Set(key, Texts(uris))
	setUnlessDefault(m, "username", s.Login.Username, "", Text)
	setUnlessDefault(m, "username_file", s.Login.UsernameFile, "", Text)
	setUnlessDefault(m, "password_file", s.Login.PasswordFile, "", Text)
	setUnlessDefault(m, "token_file", s.Login.TokenFile, "", Text)
	// A `local` address may be plain and still inherit TLS settings, which the loader would refuse as unused.
	if slices.ContainsFunc(s.Addresses, func(a config.Address) bool { return a.TLS }) {
		tls := Inline()
		setUnlessDefault(tls, "cert_file", s.TLS.CertFile, "", Text)
		setUnlessDefault(tls, "key_file", s.TLS.KeyFile, "", Text)
		m.Set("tls", tls.Node)
	}
	return m
}

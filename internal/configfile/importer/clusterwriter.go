package importer

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/configfile/render"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
	"github.com/wanbridge/wanbridge/internal/loopback"
)

// clusterWriter writes the keys that say how to reach a cluster.
type clusterWriter struct {
	*subject
	cluster *cluster
	prefix  string // of its variables
	keys    render.Mapping
}

func (c *conversion) writeCluster(k *cluster, prefix string, managed bool) *yaml.Node {
	w := clusterWriter{&subject{c: c, name: k.subject()}, k, prefix, render.Block()}
	external := false
	if len(k.uris) == 0 {
		w.keys.Set("uri", w.variable("URI", "the AMQP URI of %s, as amqp://user:password@host"))
		w.note(ToDo, "the plugins reached it from inside, with no address or login; make a user for the sidecar and set %s_URI, or pass --uri %s=amqp://user@host", prefix, k.name)
	} else {
		var addresses []string
		for _, u := range k.uris {
			addresses = append(addresses, u.address())
		}
		w.keys.Set("uri", render.Texts(addresses))
		if k.protocol == config.AMQP10 {
			w.keys.Set("protocol", render.Text(string(k.protocol)))
		}
		if k.hostname != "" {
			w.keys.Set("hostname", render.Text(k.hostname))
		}
		external = w.login(k.uris[0])
		w.parameters(k.uris[0])
	}
	if managed || k.management != nil {
		w.managementAPI(external)
	}
	return w.keys.Node
}

func (w clusterWriter) variable(suffix, meaning string) *yaml.Node {
	name := w.prefix + "_" + suffix
	w.c.variables[name] = strings.Replace(meaning, "%s", w.cluster.name, 1)
	return render.Text(render.Variable(name))
}

func (w clusterWriter) login(u uri) (external bool) {
	if slices.ContainsFunc(u.query["auth_mechanism"], func(m string) bool { return strings.EqualFold(m, "external") }) {
		if u.tls && u.query.Has("certfile") {
			w.keys.Set("auth", render.Text("external"))
			return true
		}
		w.note(Changed, "auth_mechanism=external comes with no certfile, so a password is used")
	}
	switch {
	case u.whole != "", u.user == "" && w.cluster.protocol == config.AMQP10: // anonymous
		return false
	case u.user == "":
		w.keys.Set("username", w.variable("USER", "the sidecar's user at %s"))
		w.note(ToDo, "its URI has no user, which means guest; set %s_USER to a user that may log in from the sidecar's host", w.prefix)
	default:
		w.keys.Set("username", render.Text(u.user))
	}
	w.keys.Set("password", w.variable("PASSWORD", "the password of the sidecar's user at %s"))
	return false
}

func (w clusterWriter) parameters(u uri) {
	tls := render.Block()
	for _, name := range slices.Sorted(maps.Keys(u.query)) {
		switch value := u.query.Get(name); {
		case name == "auth_mechanism":
		case name == "heartbeat":
			if seconds, _ := strconv.ParseUint(value, 10, 16); seconds > 0 {
				w.keys.Set("heartbeat", render.Duration(time.Duration(seconds)*time.Second))
				w.note(ToDo, "heartbeat=%d is kept; without it, a dead line is noticed within a few seconds", seconds)
			} else {
				w.note(Changed, "heartbeats cannot be turned off; they are sent every 3s")
			}
		case !u.tls || !w.tlsParameter(tls, u, name, value):
			w.note(NotConverted, "the URI parameter %s has no counterpart", yamldoc.Quote(name))
		}
	}
	if u.tls && !u.query.Has("verify") {
		w.note(Changed, "the broker's certificate is now verified; if its authority is not the system's, give tls.ca_file")
	}
	w.keys.Set("tls", tls.Node)
}

func (w clusterWriter) tlsParameter(tls render.Mapping, u uri, name, value string) (known bool) {
	file := func(key string) {
		tls.Set(key, render.Text(value))
		w.note(ToDo, "the paths under tls are those on the broker's host; give the sidecar the files")
	}
	switch {
	case value == "" && name != "password":
		return false
	case name == "cacertfile":
		file("ca_file")
	case name == "certfile":
		if file("cert_file"); u.query.Get("keyfile") == "" {
			file("key_file")
		}
	case name == "keyfile" && u.query.Get("certfile") != "":
		file("key_file")
	case name == "password":
		w.note(ToDo, "its key file has a passphrase; give the sidecar a decrypted copy")
	case name == "server_name_indication" && value == "disable":
		w.note(Changed, "the certificate's name is now checked; if it is not the host's, set tls.server_name")
	case name == "server_name_indication":
		tls.Set("server_name", render.Text(value))
	case name == "verify" && value == "verify_none":
		tls.Set("insecure_skip_verify", render.Bool(true))
		w.note(ToDo, "verify_none is kept as insecure_skip_verify, which accepts an impostor; replace it with tls.ca_file")
	default:
		return name == "verify"
	}
	return true
}

func (w clusterWriter) managementAPI(ownLogin bool) {
	urls := w.cluster.management
	if urls == nil && len(w.cluster.uris) > 0 && w.cluster.uris[0].whole == "" {
		for _, u := range w.cluster.uris {
			api := "http://" + u.host + ":15672"
			if u.tls {
				api = "https://" + u.host + ":15671"
			}
			urls = append(urls, api)
		}
		urls = slices.Compact(urls)
		w.note(ToDo, "its management API is taken to be %s; if that is wrong, pass --management %s=URL", urls[0], w.cluster.name)
	}
	if len(w.cluster.uris) > 0 && w.cluster.uris[0].tls && slices.ContainsFunc(urls, isCleartext) {
		ownLogin = true
		w.note(ToDo, "its management API has no TLS, so it gets a login of its own, which is sent in clear; give that user no more than it needs")
	}
	address := render.Texts(urls)
	if urls == nil {
		address = w.variable("MANAGEMENT_URL", "the management API of %s, as https://host:15671, or http://host:15672 beside amqp://")
	}
	if ownLogin {
		api := render.Block()
		api.Set("url", address)
		api.Set("username", w.variable("MANAGEMENT_USER", "a user of the management API of %s"))
		api.Set("password", w.variable("MANAGEMENT_PASSWORD", "that user's password"))
		address = api.Node
	}
	w.keys.Set("management", address)
	w.note(ToDo, "links read its management API, so the sidecar's user needs the management tag")
}

func isCleartext(api string) bool {
	u, err := url.Parse(api)
	return err == nil && u.Scheme == "http" && !loopback.Is(u.Host)
}

package importer

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// cluster is an exported cluster, or one that a URI names.
type cluster struct {
	name       string
	exported   bool
	ownHost    string   // the name that it reports, which by default is a node's host
	services   []string // its host names within Kubernetes
	given      bool     // its URIs came from the user
	uris       []uri
	order      int             // among the clusters
	listed     map[string]bool // the keys of uris
	management []string
	queues     map[[2]string]object // by vhost and name

	rabbitMQ bool // a link has a queue or an exchange there
	protocol config.Protocol
	hostname string // for AMQP 1.0
}

var notInClusterName = regexp.MustCompile(`[^\pL\pN_]+`)

func clusterName(text string) string {
	const longest = 56 // leaves room for a number, within the 64 bytes of a cluster's name
	name := notInClusterName.ReplaceAllString(text, "-")
	return cmp.Or(strings.Trim(strings.ToValidUTF8(name[:min(len(name), longest)], ""), "-"), "cluster")
}

// applyAddressFlags applies the addresses that the user gave. A name that no export has adds a cluster at that address.
func (c *conversion) applyAddressFlags(opts Options) error {
	exported := len(c.clusters)
	find := func(flag, name string) (*cluster, error) {
		if name == "" && exported > 1 {
			return nil, fmt.Errorf("%s must say which cluster it is for; start its value with a name, such as %s=", flag, c.clusters[0].name)
		}
		if i := slices.IndexFunc(c.clusters, func(k *cluster) bool { return k.name == name || name == "" }); i >= 0 {
			return c.clusters[i], nil
		}
		return c.addCluster(&cluster{name: name}), nil
	}
	for _, name := range slices.Sorted(maps.Keys(opts.URIs)) {
		k, err := find("--uri", name)
		if err != nil {
			return err
		}
		for _, raw := range opts.URIs[name] {
			u, err := c.parseURI(raw)
			if err != nil || u.host == "" {
				return fmt.Errorf("--uri for %s is not an AMQP URI with a host; write amqp://user@host", k.name)
			}
			k.given, k.uris = true, append(k.uris, u)
			c.addAlias(k, u)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(opts.Management)) {
		k, err := find("--management", name)
		if err != nil {
			return err
		}
		for _, raw := range opts.Management[name] {
			if u, err := url.Parse(raw); err != nil || u.Host == "" || strings.Contains(raw, "@") {
				return fmt.Errorf("--management for %s is not a URL without a login; write http://host:15672", k.name)
			}
		}
		k.management = opts.Management[name]
	}
	return nil
}

// readURIs reads a plugin's list of URIs.
func (s settings) readURIs(key string) (uris []uri, ok bool) {
	for _, raw := range s.uris(key) {
		s.c.spend(settingSteps)
		u, err := s.c.parseURI(raw)
		if err != nil {
			s.note(NotConverted, "%s is %v; if its password has special characters, escape them or replace it by a word", key, err)
			return nil, false
		}
		uris = append(uris, u)
	}
	if uris == nil {
		s.note(NotConverted, "%s is missing", key)
	}
	return uris, uris != nil
}

// resolveEndpoint returns the cluster and vhost of the URIs under a key. A URI with no path means the vhost given.
func (s settings) resolveEndpoint(key string, uris []uri, exporter *cluster, pathless string) (k *cluster, e config.Endpoint) {
	vhostOf := func(u uri) string {
		if u.hasPath && u.vhost == "" {
			s.note(Changed, "%s ends in a slash, which to the plugin is a vhost with an empty name; / is used", key)
			return "/"
		}
		return cmp.Or(u.vhost, pathless)
	}
	e.VHost = vhostOf(uris[0])
	if slices.ContainsFunc(uris, func(u uri) bool { return vhostOf(u) != e.VHost }) {
		s.note(Changed, "the URIs of %s name different vhosts; the first one's is used", key)
	}
	k = s.c.findOrAddCluster(uris, exporter)
	k.rabbitMQ, e.Cluster = true, config.Cluster{Name: k.name, VHost: "/"}
	if uris[0].whole != "" {
		e.VHost = "/" // and so left out of the link: the variable's URI says which
		s.note(ToDo, "%s is a placeholder, so the link uses the vhost of the URI in %s; make sure that it names one", key, uris[0].whole)
	}
	for _, u := range uris {
		switch known := s.c.clusterAt(u, exporter); {
		case known != nil && known != k && (known.exported || known.given || k.exported):
			s.note(Changed, "%s lists both %s and %s, and a link has one cluster at each end; it uses %[2]s", key, k.name, known.name)
		case known == nil && k.exported:
			s.note(ToDo, "%s lists %s beside an address of %s, so that is taken for a node of %[3]s in every link; if it is another cluster, pass --uri NAME=%[2]s", key, u.address(), k.name)
			fallthrough
		case !u.isOwnBroker():
			k.addURI(u, s.c)
		}
	}
	return k, e
}

// findOrAddCluster returns the cluster that the URIs mean.
func (c *conversion) findOrAddCluster(uris []uri, exporter *cluster) *cluster {
	for _, u := range uris {
		if k := c.clusterAt(u, exporter); k != nil {
			return k
		}
	}
	return c.addCluster(&cluster{name: c.nameAfter(uris[0])})
}

func (c *conversion) nameAfter(u uri) string {
	return c.clusterNames.unique(clusterName(strings.ToLower(u.key())), "-")
}

// clusterAt returns the cluster that a URI is known to mean, or nil. It never guesses from similar names,
// since a wrong guess would send messages to another broker.
func (c *conversion) clusterAt(u uri, exporter *cluster) *cluster {
	if u.isOwnBroker() || u.standardPort() && slices.Contains(exporter.services, u.host) {
		return exporter
	}
	known := c.byAlias[u.key()]
	for _, k := range c.clusters { // the exported ones come first
		if !k.exported || k == known || !c.spend(1) {
			break
		}
		if u.standardPort() && u.host != "" && (u.host == k.ownHost || u.host == k.name || slices.Contains(k.services, u.host)) {
			return k
		}
	}
	return known
}

func (c *conversion) addCluster(k *cluster) *cluster {
	k.order = len(c.clusters)
	c.clusters, c.clusterNames[k.name] = append(c.clusters, k), max(c.clusterNames[k.name], 1)
	return k
}

// addAlias notes that a URI means a cluster. If it means several, the earliest of them keeps it.
func (c *conversion) addAlias(k *cluster, u uri) {
	if known := c.byAlias[u.key()]; k.protocol != config.AMQP10 && (known == nil || k.order < known.order) {
		c.byAlias[u.key()] = k
	}
}

// addURI adds a URI to the cluster. A cluster has one login and one set of parameters: the first that
// are given win, except that no link loses its TLS to another's plain URI.
func (k *cluster) addURI(u uri, c *conversion) {
	c.addAlias(k, u)
	if len(k.uris) == 0 {
		k.uris, k.listed = []uri{u}, map[string]bool{u.key(): true}
		return
	}
	if u.tls && !k.uris[0].tls && !k.given {
		u, k.uris, k.listed = k.uris[0], []uri{u}, map[string]bool{u.key(): true}
	}
	first := &k.uris[0]
	first.user = cmp.Or(first.user, u.user)
	if len(first.query) == 0 && first.tls == u.tls {
		first.query = u.query
	}
	if u.user != first.user && u.user != "" {
		c.note(ToDo, k.subject(), "its links all log in as one user, so that user needs the permissions of %q too", u.user)
	}
	if u.tls != first.tls || len(u.query) > 0 && u.query.Encode() != first.query.Encode() {
		c.note(Changed, k.subject(), "its URIs differ in their scheme or parameters; those of %s are used for all its links", first.address())
	}
	if !k.given && u.tls == first.tls && !k.listed[u.key()] {
		k.uris, k.listed[u.key()] = append(k.uris, u), true
	}
}

// isVariable reports whether a variable holds all of the cluster's URI.
func (k *cluster) isVariable() bool { return len(k.uris) > 0 && k.uris[0].whole != "" }

func (k *cluster) subject() string { return "cluster " + k.name }

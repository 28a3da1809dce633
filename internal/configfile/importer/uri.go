package importer

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/render"
)

// uri is a plugin's URI without its password. Placeholders in it have become variables.
type uri struct {
	whole      string // the variable that stands for all of it, if one does
	tls        bool
	user       string
	host, port string // no host is the plugin's own broker
	vhost      string
	hasPath    bool
	query      url.Values
}

// What Helm, Ansible, Jinja, ERB, envsubst, Kubernetes and people leave for a value to come.
var placeholder = regexp.MustCompile(`\$\{[^{}]+\}|\{\{[^{}]+\}\}|\$\([\w.]+\)|<%=[^%]+%>|<[\w .-]+>|%\([\w.]+\)s|#\{[^{}]+\}#?|\$[A-Z][A-Z0-9_]+|__[A-Z][A-Z0-9_]*__`)

// A URI with no scheme is a placeholder too, if it is a word in capitals, is marked as one, or calls itself a URI.
// So is a host in capitals with an underscore. Any other word may be a password in the wrong place.
var (
	wordForURI  = regexp.MustCompile(`^(?:[A-Z][A-Z_-]*[A-Z][\d_]*|[A-Z][A-Z\d]*(?:_[A-Z\d]+)+|\$\w+|%\w+%|@[\w.]+@|\{[\w.]+\}|[\w.-]*(?i:ur[il]))$`)
	wordForHost = regexp.MustCompile(`^[A-Z][A-Z\d]*(?:_[A-Z\d]+)+$`)
)

var identifier = regexp.MustCompile(`[A-Za-z][\w.-]*`)

// replacePlaceholders replaces each placeholder in text by a variable named after it.
func (c *conversion) replacePlaceholders(text string) string {
	return placeholder.ReplaceAllStringFunc(text, func(found string) string { return c.variableFor(found, "a placeholder in the export") })
}

func (c *conversion) variableFor(found, meaning string) string {
	name := variableName(strings.TrimPrefix(cmp.Or(identifier.FindString(found), "value"), "Values."))
	c.variables[name] = cmp.Or(c.variables[name], meaning)
	return render.Variable(name)
}

// templated is replacePlaceholders for a name. Only those in braces count, since a real name may look like the others.
func (c *conversion) templated(name string) string {
	if strings.Contains(name, "${") || strings.Contains(name, "{{") {
		return c.replacePlaceholders(name)
	}
	return name
}

func variableName(text string) string {
	name := strings.Trim(strings.ToUpper(notInName.ReplaceAllString(text, "_")), "_")
	if name == "" || name[0] <= '9' {
		name = strings.TrimSuffix("CLUSTER_"+name, "_")
	}
	return name
}

// The standard parser refuses placeholders, and quotes the password when it does.
var uriParts = regexp.MustCompile(`(?i)^amqp(s?)://(?:([^:/?#]*)(?::[^/?#]*)?@)?(\[[0-9a-f:.]+\]|[^:/?#@\s]*)(?::(\d{1,5}|\x00\d+\x00))?(/[^?#@]*)?(?:\?([^#]*))?$`)

// The parameters of the plugins' URIs.
var parameters = []string{
	"heartbeat", "connection_timeout", "channel_max", "frame_max", "auth_mechanism", "cacertfile", "certfile", "keyfile",
	"password", "verify", "fail_if_no_peer_cert", "server_name_indication", "depth", "versions",
	"sasl", "hostname", "container_id", "idle_time_out", "max_frame_size", "transfer_limit_margin",
}

// errNotAMQP is for a URI of which no part can be trusted not to be a password.
var errNotAMQP = errors.New("not an AMQP URI that can be read")

func (c *conversion) parseURI(raw string) (uri, error) {
	raw = strings.TrimSpace(raw)
	if raw != "" && placeholder.FindString(raw) == raw || wordForURI.MatchString(raw) {
		return uri{whole: c.variableFor(raw, "a whole URI, as amqp://user:password@host/vhost")}, nil
	}
	// Placeholders are set aside first, since they may hold any character.
	var aside []string
	raw = placeholder.ReplaceAllStringFunc(raw, func(found string) string {
		aside = append(aside, "\x00"+strconv.Itoa(len(aside))+"\x00", found)
		return aside[len(aside)-2]
	})
	restore := strings.NewReplacer(aside...)
	part := func(escaped string) string {
		if plain, err := url.PathUnescape(escaped); err == nil {
			escaped = plain
		}
		return c.replacePlaceholders(restore.Replace(escaped))
	}
	m := uriParts.FindStringSubmatch(raw)
	if m == nil {
		return uri{}, errNotAMQP
	}
	query := url.Values{}
	for pair := range strings.SplitSeq(m[6], "&") {
		switch name, value, _ := strings.Cut(pair, "="); {
		case pair == "":
		case strings.Contains(m[6], "@") && !slices.Contains(parameters, name):
			return uri{}, errNotAMQP // a password with an unescaped ?, so the host may be a part of it
		case name == "password" || !slices.Contains(parameters, name):
			query.Add(name, "")
		default:
			query.Add(name, part(value))
		}
	}
	host := part(strings.ToLower(m[3]))
	if wordForHost.MatchString(m[3]) {
		host = c.variableFor(m[3], "a placeholder in the export")
	}
	return uri{
		tls: m[1] != "", user: part(m[2]), host: host, port: part(m[4]),
		vhost: part(strings.TrimPrefix(m[5], "/")), hasPath: m[5] != "", query: query,
	}, nil
}

// key is the same for all URIs of one node. The two standard ports are taken for one node's.
func (u uri) key() string {
	if u.standardPort() {
		return u.whole + u.host
	}
	return u.host + ":" + u.port
}

func (u uri) standardPort() bool { return u.port == "" || u.port == "5672" || u.port == "5671" }

// isOwnBroker reports whether the URI means the broker on which the plugin runs.
func (u uri) isOwnBroker() bool {
	return u.whole == "" && (u.host == "" || u.standardPort() && slices.Contains([]string{"localhost", "127.0.0.1", "[::1]"}, u.host))
}

// address is the URI without login, vhost and query.
func (u uri) address() string {
	if u.whole != "" {
		return u.whole
	}
	scheme := "amqp://"
	if u.tls {
		scheme = "amqps://"
	}
	return scheme + strings.TrimSuffix(u.host+":"+u.port, ":")
}

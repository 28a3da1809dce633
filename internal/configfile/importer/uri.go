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
var placeholder = regexp.MustCompile(`\$\{[^{}]+\}|\{\{[^{}]+\}\}|\$\([\w.]+\)|<%=[^%]+%>|<[\w .-]+>|%\([\w.]+\)s|\$[A-Z][A-Z0-9_]+|__[A-Z][A-Z0-9_]*__`)

var identifier = regexp.MustCompile(`[A-Za-z][\w.-]*`)

// replacePlaceholders replaces each placeholder in text by a variable named after it.
func (c *conversion) replacePlaceholders(text string) string {
	return placeholder.ReplaceAllStringFunc(text, func(found string) string {
		word := strings.TrimPrefix(cmp.Or(identifier.FindString(found), "value"), "Values.")
		name := variableName(word)
		c.variables[name] = cmp.Or(c.variables[name], "a placeholder in the export")
		return render.Variable(name)
	})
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

// The parameters of the plugins' AMQP 0-9-1 URIs.
var parameters = []string{
	"heartbeat", "connection_timeout", "channel_max", "frame_max", "auth_mechanism", "cacertfile", "certfile", "keyfile",
	"password", "verify", "fail_if_no_peer_cert", "server_name_indication", "depth", "versions",
}

// errNotAMQP is for a URI of which no part can be trusted not to be a password.
var errNotAMQP = errors.New("not an AMQP URI that can be read")

func (c *conversion) parseURI(raw string) (uri, error) {
	raw = strings.TrimSpace(raw)
	if raw != "" && placeholder.FindString(raw) == raw {
		return uri{whole: c.replacePlaceholders(raw)}, nil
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
	return uri{
		tls: m[1] != "", user: part(m[2]), host: part(strings.ToLower(m[3])), port: part(m[4]),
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

package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// protocol is a pair of URI schemes with their standard ports.
type protocol struct{ scheme, port, tlsScheme, tlsPort string }

var (
	amqpProtocol   = protocol{"amqp", "5672", "amqps", "5671"}
	streamProtocol = protocol{"rabbitmq-stream", "5552", "rabbitmq-stream+tls", "5551"}
	httpProtocol   = protocol{"http", "80", "https", "443"}
)

func (p protocol) address(host, port string, secure bool) Address {
	standard := p.port
	if secure {
		standard = p.tlsPort
	}
	return Address{HostPort: net.JoinHostPort(host, cmp.Or(port, standard)), TLS: secure}
}

// uri is what a URI says. Its errors never quote it, since it may hold a password anywhere.
type uri struct {
	at        *yamldoc.Value
	address   Address
	vhost     string // empty if it has no path
	login     Login
	tls       TLS
	heartbeat time.Duration
}

var errBrokenByPassword = errors.New("not a valid URI, probably because of a character in its password; " +
	"escape it (/ is %2F, # is %23, ? is %3F, % is %25), or use password_file")

func (p protocol) parse(text string) (uri, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(text), "://")
	scheme = strings.ToLower(scheme)
	if scheme != p.scheme && scheme != p.tlsScheme || rest == "" {
		return uri{}, fmt.Errorf("not a URI of this kind; write %s://host or %s://host", p.scheme, p.tlsScheme)
	}
	if strings.Contains(rest, "://") && strings.ContainsAny(rest, ",; ") {
		return uri{}, errors.New("holds several URIs; write them as a list")
	}
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		// amqp://u:12/34@h would otherwise parse, as the host u.
		if _, err := url.Parse("//" + rest[:at] + "@host"); err != nil || strings.ContainsAny(rest[:at], "/?#") {
			return uri{}, errBrokenByPassword
		}
	}
	parsed, err := url.Parse(scheme + "://" + rest)
	if err != nil || strings.Contains(parsed.Host, ",") || parsed.Fragment != "" && p != httpProtocol {
		return uri{}, fmt.Errorf("not a valid URI; write %s://user:password@host:port/path, with special characters escaped", scheme)
	}
	if parsed.Hostname() == "" {
		return uri{}, errors.New("has no host; a sidecar is outside the broker, so give the broker's address and a user")
	}
	if port := parsed.Port(); port != "" && !validPort(port) {
		return uri{}, errors.New("the port is out of range; write one from 1 to 65535")
	}
	u := uri{address: p.address(parsed.Hostname(), parsed.Port(), scheme == p.tlsScheme)}
	u.login.Username = parsed.User.Username()
	if password, ok := parsed.User.Password(); ok {
		u.login.Password = NewSecret(password)
	}
	if p == httpProtocol {
		u.address.Path = strings.TrimSuffix(strings.TrimRight(parsed.Path, "/"), "/api")
	} else {
		u.vhost = strings.TrimPrefix(parsed.Path, "/")
	}
	if p != amqpProtocol && parsed.RawQuery != "" {
		return uri{}, errors.New("takes no query; use the keys beside it, such as tls")
	}
	if err := u.readQuery(parsed.RawQuery); err != nil {
		return uri{}, err
	}
	if !u.address.TLS && (u.tls != TLS{} || parsed.Query().Has("verify")) {
		return uri{}, errors.New("its TLS parameters have no effect, and connections are not encrypted; write amqps://, or remove them")
	}
	return u, nil
}

func validPort(port string) bool {
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n > 0
}

// readQuery honours the parameters of the plugins' URIs that have a meaning here, and refuses the others.
func (u *uri) readQuery(raw string) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return errors.New("the query is not valid; write name=value pairs joined by &, with special characters escaped")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch value := query.Get(name); name {
		case "cacertfile":
			u.tls.CAFile = value
		case "certfile":
			u.tls.CertFile = value
		case "keyfile":
			u.tls.KeyFile = value
		case "server_name_indication":
			if value == "disable" {
				return errors.New("server_name_indication cannot be disabled; set tls.server_name to a name in the broker's certificate")
			}
			u.tls.ServerName = value
		case "verify":
			if value != "verify_peer" && value != "verify_none" {
				return errors.New("verify has an unknown value; write verify_peer or verify_none")
			}
			u.tls.InsecureSkipVerify = value == "verify_none"
		case "heartbeat":
			seconds, err := strconv.ParseUint(value, 10, 16)
			if err != nil || seconds == 0 {
				return errors.New("heartbeats are how a dead line is noticed; give heartbeat as 1 to 65535 seconds, or remove it")
			}
			u.heartbeat = time.Duration(seconds) * time.Second
		case "auth_mechanism":
			if !slices.Contains([]string{"plain", "amqplain", "external"}, strings.ToLower(value)) {
				return errors.New("auth_mechanism has an unknown value; write plain or external")
			}
			u.login.External = strings.EqualFold(value, "external")
		default:
			return fmt.Errorf("the parameter %s is not supported; %s", yamldoc.Quote(name), cmp.Or(queryHints[name], "remove it"))
		}
	}
	return nil
}

// uriText joins the parts of a URI, escaping the variables that stand for its user or password,
// so that those may hold any character.
func uriText(parts []yamldoc.Part) string {
	opens := slices.IndexFunc(parts, func(p yamldoc.Part) bool { return strings.Contains(p.Text, "://") })
	closes := -1
	for i, p := range parts {
		if !p.Variable && strings.Contains(p.Text, "@") {
			closes = i
		}
	}
	var text strings.Builder
	for i, p := range parts {
		if p.Variable && opens < i && i < closes {
			// The colon stays: the first one ends the user, and any other is fine in a password.
			p.Text = strings.NewReplacer("+", "%20", "%3A", ":").Replace(url.QueryEscape(p.Text))
		}
		text.WriteString(p.Text)
	}
	return text.String()
}

// ParseCluster returns the cluster that a file would describe with this uri alone.
func ParseCluster(name, amqpURI string) (Cluster, error) {
	return Protocol("").ParseCluster(name, amqpURI)
}

// ParseCluster is for a cluster with this protocol. For AMQP10, a path is taken for a vhost of RabbitMQ.
func (p Protocol) ParseCluster(name, amqpURI string) (Cluster, error) {
	u, err := amqpProtocol.parse(amqpURI)
	if err != nil {
		return Cluster{}, err
	}
	a := access{protocol: p, amqp: []uri{u}, vhost: u.vhost, login: u.login, tls: u.tls, heartbeat: u.heartbeat}
	if p == AMQP10 && u.vhost != "" {
		a.hostname, a.vhost = "vhost:"+u.vhost, ""
	}
	return a.cluster(name), nil
}

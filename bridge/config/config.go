// Package config loads and checks wanbridge's YAML file.
//
// The types here are the file as resolved for one site: defaults applied, meshes expanded, paths
// absolute. They are plain data, so two links are the same exactly when they are deeply equal.
package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"time"
)

// Config is a loaded file.
type Config struct {
	Path     string
	Hash     string // hex SHA-256 of the file
	Site     string // empty when one process runs every link
	Clusters map[string]Cluster
	Links    []Link // every link in the file, wherever it runs
	Warnings []Problem

	Definitions []Definitions

	loaded string // the digest of what Parse returned
}

// Checked reports whether c is as Load or Parse returned it, and so has passed their checks.
func (c *Config) Checked() bool { return c.loaded != "" && c.loaded == c.digest() }

// digest covers what runs at the site. It is empty for a value that no file could give, such as NaN.
func (c *Config) digest() string {
	sum := sha256.New()
	encoder := json.NewEncoder(sum)
	for _, link := range c.Links {
		if c.runs(link) && encoder.Encode(link) != nil {
			return ""
		}
	}
	return string(sum.Sum([]byte(c.Site)))
}

// Runs returns the links that run at the configured site, or all of them if there is none.
func (c *Config) Runs() []Link {
	var links []Link
	for _, l := range c.Links {
		if c.runs(l) {
			links = append(links, l)
		}
	}
	return links
}

func (c *Config) runs(l Link) bool { return c.Site == "" || l.Site() == c.Site }

// Cluster says how to reach a cluster from the configured site.
type Cluster struct {
	Name       string
	Protocol   Protocol
	Hostname   string // what an AMQP 1.0 connection asks for; empty is the host dialled
	AMQP       Service
	Stream     Service
	Management Service // has no addresses unless the file gives them
	VHost      string
	Heartbeat  time.Duration
	TCP        TCP
	Proxy      Proxy
	Relay      Relay
	Reports    *bool // whether sidecars exchange reports there; nil is yes, unless no link may declare anything there
	Events     Events
}

// Events says where links that follow a cluster's bindings find its event exchange.
type Events struct {
	VHost string // empty unless the file names it, and so counts on the events
	Off   bool
}

// VHostOrDefault returns the vhost in which to look.
func (e Events) VHostOrDefault() string { return cmp.Or(e.VHost, "/") }

// Service is one protocol of a cluster.
type Service struct {
	Addresses []Address // tried in turn
	TLS       TLS       // for the addresses that use TLS
	Login     Login
}

// Address is one way to a service.
type Address struct {
	HostPort string
	TLS      bool
	Path     string // prefix of a management API
}

// Login holds credentials, or the files to read them from at each dial. The zero value is anonymous.
type Login struct {
	Username     string
	UsernameFile string
	Password     Secret
	PasswordFile string
	TokenFile    string // an OAuth 2 token, refreshed on open connections
	External     bool   // the client certificate is the identity
}

// TLS names the files of a TLS configuration. They are read at each dial.
type TLS struct {
	CAFile             string
	CertFile           string
	KeyFile            string
	ServerName         string
	InsecureSkipVerify bool
}

// TCP has the options of a cluster's sockets.
type TCP struct {
	SendBuffer    int    // 0 leaves it to the kernel
	ReceiveBuffer int    // 0 leaves it to the kernel
	Congestion    string // the name of a congestion control, or one of the two below; empty means CongestionAuto
}

// The choices of congestion control that are not the name of one.
const (
	CongestionAuto   = "auto" // BBR on a long line, if the kernel allows it
	CongestionSystem = "system"
)

// Proxy is the way to all of a cluster's addresses. The zero value is none.
type Proxy struct {
	Address     Address
	SOCKS       bool // it speaks SOCKS 5, and not HTTP
	Login       Login
	TLS         TLS  // of the proxy itself
	Environment bool // HTTPS_PROXY and NO_PROXY take the place of the other fields
}

// Relay is a cluster's relay as the configured site sees it: other sites dial it, its own site
// serves it, and without a site it is unused.
type Relay struct {
	Addresses []string // dialled in place of the cluster's own AMQP and stream addresses
	Listen    string
	Allow     []string
	TLS       TLS

	MaxConnections int           // of one session; 0 means DefaultRelayConnections
	ResumeTimeout  time.Duration // 0 means DefaultResumeTimeout
}

// The defaults of a relay's sessions.
const (
	DefaultRelayConnections = 16
	DefaultResumeTimeout    = time.Minute
)

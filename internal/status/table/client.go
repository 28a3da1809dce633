// Package table is what `wanbridge status` shows: it asks running sidecars for their links, lays those out
// as a table, and says whether they pass.
package table

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/loopback"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

const maxReply = 64 << 20 // about 80,000 links; whatever sends more is not a sidecar

// Options say how to reach sidecars that have a web config file.
type Options struct {
	TLS     config.TLS
	Login   config.Login
	Timeout time.Duration
	Fleet   bool // ask for every link that concerns a sidecar's site, wherever it runs
}

// maxRedirects is the standard library's limit, which a CheckRedirect replaces.
const maxRedirects = 10

// Client asks a set of sidecars for their status.
type Client struct {
	sidecars []*url.URL
	http     *http.Client
	fleet    bool
}

// Answer is what one sidecar said, or why it said nothing.
type Answer struct {
	Address string `json:"address"`
	Error   string `json:"error,omitempty"`
	*bridge.Status
	// Fleet is set if that was asked for. Status then has the same links, in the same order.
	Fleet *bridge.Fleet `json:"-"`
}

// MarshalJSON gives the sidecar's reply as it came, with the address.
func (a Answer) MarshalJSON() ([]byte, error) {
	if a.Fleet != nil {
		return json.Marshal(struct {
			Address string `json:"address"`
			*bridge.Fleet
		}{a.Address, a.Fleet})
	}
	type plain Answer
	return json.Marshal(plain(a))
}

// NewClient takes each address as host:port or as a URL. A login in a URL wins over that of the options.
func NewClient(addresses []string, o Options) (*Client, error) {
	tlsConfig, err := dial.TLSConfig(o.TLS, "")
	if err != nil {
		return nil, err
	}
	username, password, err := dial.Credentials(o.Login)
	if err != nil {
		return nil, err
	}

	c := &Client{fleet: o.Fleet, http: &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig},
		Timeout:   o.Timeout,
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if via[0].URL.Scheme == "https" && next.URL.Scheme != "https" || len(via) >= maxRedirects {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}}
	for i, address := range addresses {
		sidecar, err := sidecarURL(address, o)
		if err != nil {
			return nil, fmt.Errorf("address %d %w", i+1, err) // not the address itself, which may hold a password
		}
		if sidecar.User == nil && username != "" {
			sidecar.User = url.UserPassword(username, password.Reveal())
		}
		c.sidecars = append(c.sidecars, sidecar)
	}
	return c, nil
}

// sidecarURL completes an address. A password is sent unencrypted only to this machine, or where the address says http://.
func sidecarURL(address string, o Options) (*url.URL, error) {
	bare, wantsTLS := !strings.Contains(address, "://"), o.TLS != config.TLS{}
	if bare && wantsTLS {
		address = "https://" + address
	} else if bare {
		address = "http://" + address
	}
	sidecar, err := url.Parse(address)
	switch {
	case err != nil || sidecar.Host == "" || sidecar.Scheme != "http" && sidecar.Scheme != "https":
		return nil, errors.New("is neither host:port nor an http or https URL")
	case bare && !wantsTLS && (o.Login.Username != "" || sidecar.User != nil) && !loopback.Is(sidecar.Host):
		return nil, errors.New("would get the password in clear; start it with https://, or with http:// if that is meant")
	}
	return sidecar, nil
}

// Ask asks every sidecar at once. The answers are in the order of the addresses.
func (c *Client) Ask(ctx context.Context) []Answer {
	answers := make([]Answer, len(c.sidecars))
	var group sync.WaitGroup
	for i, sidecar := range c.sidecars {
		group.Go(func() {
			answer := Answer{Address: sidecar.Host + strings.TrimSuffix(sidecar.Path, "/")}
			if reply, err := c.ask(ctx, sidecar); err != nil {
				answer.Error = err.Error()
			} else if answer.Status = statusOf(reply); c.fleet {
				answer.Fleet = reply
			}
			answers[i] = answer
		})
	}
	group.Wait()
	return answers
}

func statusOf(reply *bridge.Fleet) *bridge.Status {
	status := &bridge.Status{Site: reply.Site, Time: reply.Time, ConfigHash: reply.ConfigHash, ConfigError: reply.ConfigError, Links: []bridge.LinkStatus{}}
	for _, link := range reply.Links {
		fillInHealth(reply.Time, &link.LinkStatus)
		status.Links = append(status.Links, link.LinkStatus)
	}
	return status
}

// ask reads either reply as a fleet, which has every field of a status.
func (c *Client) ask(ctx context.Context, sidecar *url.URL) (*bridge.Fleet, error) {
	path := "api/links"
	if c.fleet {
		path = "api/fleet"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, sidecar.JoinPath(path).String(), nil)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer func() { _ = response.Body.Close() }()

	switch {
	case response.StatusCode == http.StatusUnauthorized:
		return nil, errors.New("the login was refused; give --username and --password-file")
	case response.StatusCode == http.StatusBadRequest && sidecar.Scheme == "http":
		return nil, errors.New("HTTP 400; if the sidecar serves TLS, start the address with https://")
	case response.StatusCode == http.StatusMisdirectedRequest:
		return nil, errors.New("the sidecar does not answer to this host name; start it with --allow-host")
	case response.StatusCode == http.StatusNotFound && c.fleet:
		return nil, errors.New("HTTP 404; the sidecar may be of a version that has no fleet view, so ask without --fleet")
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("HTTP %s", response.Status)
	}
	var status bridge.Fleet
	if err := json.NewDecoder(http.MaxBytesReader(nil, response.Body, maxReply)).Decode(&status); err != nil {
		return nil, fmt.Errorf("not a sidecar's reply: %w", err)
	}
	if status.Time.IsZero() { // any other service's JSON would pass for a healthy sidecar with no links
		return nil, errors.New("not a sidecar's reply")
	}
	return &status, nil
}

package management

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/build"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

const (
	// A broker builds the whole of a reply before it sends any, and a long list takes it seconds.
	answerTimeout = 15 * time.Second
	replyTimeout  = time.Minute
	idleTimeout   = 30 * time.Second
	// maxReply holds several hundred thousand bindings.
	maxReply = 64 << 20
)

// node is one address of the API. A bare transport follows no redirect and this one knows no proxy,
// so the login goes to the address in the file and nowhere else.
type node struct {
	root      string
	transport *http.Transport
}

func newNodes(dialer *dial.Dialer, cluster config.Cluster) (nodes []node) {
	for turn, address := range cluster.Management.Addresses {
		connect := func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.Dial(ctx, cluster, dial.Management, turn)
		}
		scheme := "http://"
		if address.TLS {
			scheme = "https://"
		}
		nodes = append(nodes, node{
			root: scheme + address.HostPort + strings.TrimSuffix(address.Path, "/"),
			transport: &http.Transport{
				DialContext:            connect,
				DialTLSContext:         connect,
				ResponseHeaderTimeout:  answerTimeout,
				MaxIdleConnsPerHost:    maxConnections,
				IdleConnTimeout:        idleTimeout,
				MaxResponseHeaderBytes: 64 << 10,
			},
		})
	}
	return nodes
}

// call is a request to any node.
type call struct {
	method, target string
	body           []byte // JSON
}

// request asks each address in turn, starting with the one that answered last.
func (s *shared) request(ctx context.Context, c call, decode func(body []byte) error) (worst error) {
	worst = fault.With(errors.New("it has no address in the file"), "Add management: http://host:15672 to the cluster.")
	first := int(s.current.Load())
	for i := range s.nodes {
		turn := (first + i) % len(s.nodes)
		err := s.nodes[turn].send(ctx, s.cluster.Management.Login, c, decode)
		if err == nil {
			s.current.Store(int64(turn))
			return nil
		}
		// A node that refuses us says more than one that is away.
		if _, away := errors.AsType[*dial.Error](worst); i == 0 || away {
			worst = err
		}
		if ctx.Err() != nil {
			break
		}
	}
	return worst
}

func (n node) send(ctx context.Context, login config.Login, c call, decode func(body []byte) error) error {
	user, password, err := dial.Credentials(login)
	if err != nil {
		return err
	}
	limit := rateLimitOf(n.root)
	if limit.paused(time.Now()) {
		return fault.With(fmt.Errorf("%s answered 429 Too Many Requests, and is left alone for now", n.root), rateRemedy)
	}
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, c.method, n.root+c.target, bytes.NewReader(c.body))
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", "wanbridge/"+build.Version())
	if c.body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if login.TokenFile != "" {
		request.Header.Set("Authorization", "Bearer "+password.Reveal())
	} else {
		request.SetBasicAuth(user, password.Reveal())
	}
	response, err := n.transport.RoundTrip(request)
	if err != nil {
		n.transport.CloseIdleConnections() // they may be as dead, and each would cost another request its timeout
		return n.transportError(err)
	}
	defer func() { _ = response.Body.Close() }()
	limit.observe(time.Now(), response)
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	switch {
	case err != nil:
		return n.transportError(err)
	case c.body != nil && (response.StatusCode == http.StatusCreated || response.StatusCode == http.StatusNoContent):
	case response.StatusCode != http.StatusOK:
		return n.statusError(response.StatusCode, body, user)
	case len(body) > maxReply:
		return fault.With(fmt.Errorf("%s sent more than %d MiB", n.root, maxReply>>20), "Spread so many objects over several vhosts or exchanges.")
	case decode(body) != nil:
		return fault.With(fmt.Errorf("%s sent something other than the API's JSON", n.root), urlRemedy)
	}
	return nil
}

// No error quotes a reply, but for the broker's verdict on a policy: a server that is not the broker might echo the request, login and all.
const policyVerdict = "Validation failed"

const urlRemedy = "Check that the cluster's management is the URL of RabbitMQ's management plugin, with the right scheme, port and path prefix."

// transportError explains a request that got no whole response.
func (n node) transportError(err error) error {
	if _, dialling := errors.AsType[*dial.Error](err); dialling || fault.Remedy(err) != "" || errors.Is(err, context.Canceled) {
		return err
	}
	if network, ok := errors.AsType[net.Error](err); ok && network.Timeout() {
		return timeoutError(n.root)
	}
	return fault.With(fmt.Errorf("%s hung up, or does not speak HTTP", n.root), urlRemedy)
}

func timeoutError(who string) error {
	return fault.With(fmt.Errorf("%s did not answer in time", who), "Check the broker's load, and the routes and firewalls on the way to it.")
}

// statusError explains a response other than 200.
func (n node) statusError(status int, body []byte, user string) error {
	answer := fmt.Errorf("%s answered %d %s", n.root, status, http.StatusText(status))
	// Three things answer 404, and only this field tells them apart: a closed vhost, a missing object, and a proxy, which sends none.
	var reply struct {
		Code   string `json:"error"`
		Reason string `json:"reason"`
	}
	_ = json.Unmarshal(body, &reply)
	switch {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fault.With(fmt.Errorf("%w for user %q", answer, user),
			"Check the password or token, and that the user has the management tag and permissions in the vhost.")
	case status == http.StatusNotFound && reply.Code == "not_found": // from 4.2.9 and 4.3.3, in place of 401
		return fault.With(fmt.Errorf("%w for user %q, who may not enter the vhost", answer, user),
			"Give the user permissions in the vhost, or correct its name.")
	case status == http.StatusNotFound && (reply.Code == "Object Not Found" || reply.Code == "Not Found"): // Erlang's phrase, or HTTP's
		return fault.With(ErrNotFound, "Correct the name or the vhost, or create it.")
	case status == http.StatusBadRequest && strings.HasPrefix(reply.Reason, policyVerdict):
		return fault.With(fmt.Errorf("%w: %.300s", answer, strings.Join(strings.Fields(reply.Reason), " ")),
			"Enable the plugin that the key belongs to, or take the key out of the policy.")
	case status == http.StatusTooManyRequests:
		return fault.With(answer, rateRemedy)
	case status >= http.StatusInternalServerError:
		return fault.With(answer, "Look in the log of the broker, and of any proxy in front of it.")
	case status >= http.StatusMultipleChoices && status < http.StatusBadRequest:
		return fault.With(answer, "Put the final URL in the file: a redirect is not followed, since it would take the login along.")
	}
	return fault.With(answer, urlRemedy)
}

package management

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

// No error here quotes a reply: a server that is not the broker might echo the request, login and all.

const urlRemedy = "Check that the cluster's management is the URL of RabbitMQ's management plugin, with the right scheme, port and path prefix."

// transportError explains a request that got no whole response.
func (n node) transportError(err error) error {
	if _, dialling := errors.AsType[*dial.Error](err); dialling || fault.Remedy(err) != "" || errors.Is(err, context.Canceled) {
		return err
	}
	if network, ok := errors.AsType[net.Error](err); ok && network.Timeout() {
		return fault.With(fmt.Errorf("%s did not answer in time", n.root), "Check the broker's load, and the routes and firewalls on the way to it.")
	}
	return fault.With(fmt.Errorf("%s hung up, or does not speak HTTP", n.root), urlRemedy)
}

// statusError explains a response other than 200.
func (n node) statusError(status int, body []byte, user string) error {
	answer := fmt.Errorf("%s answered %d %s", n.root, status, http.StatusText(status))
	// Three things answer 404, and only this field tells them apart: a closed vhost, a missing object, and a proxy, which sends none.
	var reply struct {
		Code string `json:"error"`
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
	case status == http.StatusTooManyRequests:
		return fault.With(answer, rateRemedy)
	case status >= http.StatusInternalServerError:
		return fault.With(answer, "Look in the log of the broker, and of any proxy in front of it.")
	case status >= http.StatusMultipleChoices && status < http.StatusBadRequest:
		return fault.With(answer, "Put the final URL in the file: a redirect is not followed, since it would take the login along.")
	}
	return fault.With(answer, urlRemedy)
}

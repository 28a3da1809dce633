package amqp091

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/fault"
)

// The texts are those of rabbit_reader.erl, rabbit_queue_type.erl and rabbit_exchange.erl, and of CloudAMQP's help pages.
func TestEachLimitIsNamedAsItself(t *testing.T) {
	for reason, want := range map[string]string{
		"number of channels opened for user 'u' has reached the maximum allowed user limit of (7)": "the user's max-channels",
		"number of channels opened for user 'u' has reached the maximum allowed user limit of 7":   "the user's max-channels",
		"number of channels opened on node 'n' has reached the maximum allowed limit of (7)":       "the node's channel_max_per_node",
		"number of channels opened on node 'n' has reached the maximum allowed limit of 7":         "the node's channel_max_per_node",
		"number of channels opened (8) has reached the negotiated channel_max (7)":                 "the broker's channel_max",
		"access to vhost 'v' refused for user 'u': connection limit (7) is reached":                "the vhost's max-connections",
		"connection refused for user 'u': user connection limit (7) is reached":                    "the user's max-connections",
		"connection refused: node connection limit (7) is reached":                                 "the node's connection_max",
		"cannot declare queue 'q': queue limit in vhost 'v' (7) is reached":                        "the vhost's max-queues",
		"cannot declare queue 'q': queue limit in cluster (7) is reached":                          "the cluster's cluster_queue_limit",
		"cannot declare exchange 'x' in vhost 'v': exchange limit of 7 is reached":                 "the cluster's cluster_exchange_limit",
		"Too many unacked messages (max 7)":                                                        "the broker's limit on a connection's unacked messages",
		"no queue 'queue limit in cluster (7) is reached' in vhost 'v'":                            "",
	} {
		reply := &amqp.Error{Code: amqp.NotAllowed, Reason: "NOT_ALLOWED - " + reason, Server: true}
		err := nameLimit(reply)
		if want == "" && Limited(err) != 0 || want != "" && (err.Error() != want+" (7) is reached" || fault.Remedy(err) == "" || Code(err) != amqp.ResourceError) {
			t.Errorf("%s: got %v, want %q", reason, err, want)
		}
	}
}

package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

const portRemedy = "Check that the rabbitmq_stream plugin is enabled, and that stream_uri names its port and says whether that uses TLS."

// The actions that several errors name.
const (
	readPosition  = "read the link's position in"
	storePosition = "store the link's position in"
	readOffsets   = "read consumers' offsets in"
	findLinks     = "look for other links in"
)

// errNotKept is the only sign that storing an offset was refused.
var errNotKept = errors.New("the broker did not keep an offset that was stored")

var errTooManyNames = fmt.Errorf("it has over %d consumers, or its newest segment is too large to search for their names", maxConsumers)

var remedies = []struct {
	cause  error
	remedy string
}{
	{streamwire.ErrNoStream, "Create it, or correct its name and vhost in the file."},
	{streamwire.ErrUnavailable, "Check that the stream exists and that most of the nodes that hold it are running."},
	{streamwire.ErrLogin, "Check the user name and the password."},
	{streamwire.ErrMechanism, "Enable the mechanism in the broker's auth_mechanisms, or log in with a password."},
	{streamwire.ErrLoopback, "Use a user that the broker's loopback_users does not list."},
	{streamwire.ErrAccess, "Give the user read and write permission on the stream; read alone does for a source on RabbitMQ 3.13 or later."},
	{errNotKept, "Give the user write permission on the stream, which storing an offset takes before RabbitMQ 3.13."},
	{streamwire.ErrPrecondition, "Clear the broker's disk alarm."},
	{streamwire.ErrChunkTooLarge, "Raise max_inflight_bytes above the size of the chunk."},
}

// explain names the action and the stream in an error, and adds a remedy. It passes nil through.
func (e *endpoint) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s %s: %w", action, e, err)
	if errors.Is(err, streamwire.ErrNoStream) && e.Declare == config.DeclareByDefinitions {
		return fault.With(err, "Run `wanbridge definitions apply`, or set `declare: true` under `to`.")
	}
	for _, known := range remedies {
		if errors.Is(err, known.cause) {
			return fault.With(err, known.remedy)
		}
	}
	return err
}

// accepts says that from.accept_recreated lets the link carry on with the source stream that has an id.
func accepts(link config.Link, id streamID) bool {
	return slices.Contains(link.From.AcceptRecreated, id.String())
}

// keepApartRemedy is the other choice that a link between streams has. Deleting the destination is never
// advised: it may be the only copy of the earlier stream.
const keepApartRemedy = "; to keep the two apart, give the link another destination stream. The destination may hold the only copy of the earlier stream: a link back copies it home"

// recreatedError is for a link whose source is not the stream that it was reading.
func recreatedError(source *endpoint, now streamID, alternative string) error {
	return fault.With(fmt.Errorf("%s was deleted and created again, or restored, so its offsets are not those that were copied", source),
		fmt.Sprintf("To carry on with the new stream at from.start, set from.accept_recreated: %s%s.", now, alternative))
}

// limitTimeout bounds the wait for an AMQP port that a firewall hides, as it may at a mirror's destination.
const limitTimeout = 5 * time.Second

// limitError returns the limit that caused a refusal, or nil if it finds none. The stream protocol has one
// code for a connection limit and a missing vhost, and one for a queue limit and a bad argument. AMQP says which.
func (e *endpoint) limitError(ctx context.Context, refusal error) error {
	atLogin := errors.Is(refusal, streamwire.ErrVHost)
	if !atLogin && !errors.Is(refusal, streamwire.ErrPrecondition) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, limitTimeout)
	defer cancel()
	conn, err := e.network.Connector(e.Cluster, e.VHost, e.link, "limits").Connect(ctx)
	if err != nil {
		if atLogin && amqp091.Limited(err) != 0 {
			return fmt.Errorf("log in for %s: %w", e, err)
		}
		return nil
	}
	defer conn.Close()
	if atLogin && e.Cluster.Stream.Login.Username == e.Cluster.AMQP.Login.Username {
		return fault.With(fmt.Errorf("log in for %s: the node's stream.max_connections is reached, since the same user can enter the vhost over AMQP", e),
			"Raise it in rabbitmq.conf, or list more nodes in stream_uri.")
	}
	if err := probe.CheckQueueLimit(ctx, conn, e.Name); err != nil && !atLogin {
		return fmt.Errorf("create %s: %w", e, err)
	}
	return nil
}

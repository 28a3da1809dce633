package stream

import (
	"errors"
	"fmt"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

const portRemedy = "Check that the rabbitmq_stream plugin is enabled, and that stream_uri names its port and says whether that uses TLS."

// errNotKept is the only sign that storing an offset was refused.
var errNotKept = errors.New("the broker did not keep an offset that was stored")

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
	{streamwire.ErrCondition, "Clear the broker's disk alarm."},
	{streamwire.ErrChunkTooLarge, "Raise max_inflight_bytes above the size of the chunk."},
}

// explain names the action and the stream in an error, and adds a remedy. It passes nil through.
func (e *endpoint) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s %s: %w", action, e, err)
	for _, known := range remedies {
		if errors.Is(err, known.cause) {
			return fault.With(err, known.remedy)
		}
	}
	return err
}

// accepts says that the operator has chosen to carry on with this incarnation of the source.
func accepts(link config.Link, m mark) bool {
	return slices.Contains(link.From.AcceptRecreated, m.String())
}

// elsewhere is the other choice that a link between streams has. Deleting the destination is never
// advised: it may be the only copy of the earlier stream.
const elsewhere = "; to keep the two apart, give the link another destination stream. The destination may hold the only copy of the earlier stream: a link back copies it home"

// recreated is the error of a link whose source is not the stream that it was reading.
func recreated(source *endpoint, now mark, alternative string) error {
	return fault.With(fmt.Errorf("%s was deleted and created again, or restored, so its offsets are not those that were copied", source),
		fmt.Sprintf("To carry on with the new stream at from.start, set from.accept_recreated: %s%s.", now, alternative))
}

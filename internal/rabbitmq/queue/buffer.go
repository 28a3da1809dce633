package queue

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/bindings"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// buffer is an exchange link's queue at the source. Only prune deletes it, or the link that has taken
// it over and emptied it.
type buffer struct {
	control  *control.ControlQueues
	name     string
	binder   *bindings.Binder
	compared bool        // ensure has succeeded once, and has compared its arguments with the file's
	provided atomic.Bool // the broker's owner declares it, and it has been seen since it was last missing
}

// ensure declares the buffer if it is missing.
func (b *buffer) ensure(ctx context.Context, conn *amqp091.Conn) error {
	err := probe.FindQueue(ctx, conn, b.name)
	switch {
	case !b.control.MayDeclare():
		return b.checkProvided(err)
	case amqp091.IsNotFound(err):
		err = b.create(ctx, conn)
	case err == nil && !b.compared:
		b.compareArguments(ctx, conn)
	}
	if err == nil && !b.compared {
		err = amqp091.IgnoreChannelError(control.SetMarker(ctx, conn, b.name))
	}
	if err != nil {
		return err
	}
	b.compared = true
	return nil
}

// checkProvided takes the result of looking up a buffer that only the broker's owner may declare.
func (b *buffer) checkProvided(lookUp error) error {
	switch {
	case lookUp == nil:
		b.provided.Store(true)
	case amqp091.IsNotFound(lookUp):
		b.reportIfDeleted(lookUp)
		return fault.With(lookUp, "Ask the broker's owner to create it and bind it to the exchange, or remove `declare: false`.")
	}
	return lookUp
}

// reportIfDeleted reports a gap, once, if a look-up shows that the owner's buffer was deleted. The buffer may be nil.
func (b *buffer) reportIfDeleted(lookUp error) {
	if b != nil && amqp091.IsQueueAbsent(lookUp) && b.provided.Swap(false) {
		b.control.Reporter.Gap(fmt.Sprintf("the buffer %q was deleted; what it held, and what is published until it is bound again, is not forwarded", b.name), 0)
	}
}

// create declares a missing buffer, and reports a gap if there has been one before.
func (b *buffer) create(ctx context.Context, conn *amqp091.Conn) error {
	// The marker and the record of bindings are declared after the buffer, so they show that there has been one.
	marked, err := control.HasMarker(ctx, conn, b.name)
	if err != nil {
		return err
	}
	_, noRecord := conn.Queue(ctx, control.BindingsQueue(b.control.Link.Name))
	if _, err := conn.Queue(ctx, b.name); err == nil && !b.compared {
		return nil // another replica has just made all three
	}
	if err := control.Declare(ctx, conn, b.name, control.BufferArguments(b.control.Link)); err != nil {
		return err
	}
	b.binder.BindAgain()
	if noRecord == nil || b.compared || marked {
		b.control.Reporter.Gap(fmt.Sprintf("the buffer %q was deleted, by hand or by a policy's `expires`, and has been declared again; "+
			"what it held and what was published in between is not forwarded", b.name), 0)
	}
	return nil
}

// compareArguments reports limits in the file that the existing buffer does not have as arguments.
func (b *buffer) compareArguments(ctx context.Context, conn *amqp091.Conn) {
	if amqp091.Code(control.Declare(ctx, conn, b.name, control.BufferArguments(b.control.Link))) != amqp.PreconditionFailed {
		return
	}
	text := fmt.Sprintf("the buffer %q was created with other settings than the file's, and is kept as it is.", b.name)
	limits := control.BufferPolicy(b.control.Link)
	if definition, err := json.Marshal(limits); err == nil && len(limits) > 0 {
		text += fmt.Sprintf(" To apply the limits: rabbitmqctl set_policy -p %s --apply-to queues --priority %d %s %s %s .",
			shellQuote(b.control.Link.From.VHost), policy.ShieldPriority+1, b.name, shellQuote("^"+regexp.QuoteMeta(b.name)+"$"), shellQuote(string(definition)))
	}
	b.control.Reporter.Notice(text + " A policy can add or lower a limit; for any other change, drain the link and prune the buffer.")
}

func shellQuote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

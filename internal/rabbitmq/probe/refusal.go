package probe

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// AMQP has no call that returns a queue's settings, so they are read from the text of refusals.

// queueType offers an argument that only a stream's consumer may have, with a value that a stream refuses.
func queueType(ctx context.Context, conn *amqp091.Conn, name string) string {
	arguments := amqp.Table{"x-stream-offset": "0s"} // a value that starts with no digit would close the connection
	refusal := func() string { return replyText(conn.Ask(ctx, name, consumeWith(name, arguments))) }
	switch first := refusal(); {
	case strings.HasSuffix(first, "of queue type rabbit_classic_queue"):
		return amqp.QueueTypeClassic
	case strings.HasSuffix(first, "of queue type rabbit_quorum_queue"):
		return amqp.QueueTypeQuorum
	}
	// With a long name, the type is cut off the end of the refusal. A stream can still be told: the other types
	// refuse an invalid x-priority before they refuse the offset.
	if arguments["x-priority"] = invalid; strings.HasPrefix(refusal(), "PRECONDITION_FAILED - invalid arg 'x-stream-offset'") {
		return amqp.QueueTypeStream
	}
	return ""
}

// readDeclaration declares a queue again with an argument that no broker accepts. The refusal names the
// first setting that differs, and its value, so each try gets one setting further.
func readDeclaration(ctx context.Context, conn *amqp091.Conn, queue *management.Queue) (permitted bool) {
	durable, arguments := true, amqp.Table{"x-queue-leader-locator": invalid} // the broker compares it last
	if queue.Type != "" {
		arguments[amqp.QueueTypeArg] = queue.Type
	}
	for {
		err := conn.Ask(ctx, queue.Name, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(queue.Name, durable, false, false, false, arguments)
			return err
		})
		setting, value := InequivalentArg(err)
		switch {
		case setting == "durable" && durable:
			durable = false
		case setting == "auto_delete":
			queue.AutoDelete = true
			return true
		case queue.Type == "" || value == "" || arguments[setting] != nil:
			return err == nil || amqp091.Code(err) == amqp.PreconditionFailed
		default:
			arguments[setting] = parseArgument(value)
			queue.Arguments[setting] = arguments[setting]
		}
	}
}

var inequivalent = regexp.MustCompile(`^PRECONDITION_FAILED - inequivalent arg '([^']+)'(?s:.*current is (?:the value '([^']*)'|'+([^']+)'))?`)

// InequivalentArg returns the setting for which a broker refused a declaration, and its present value if that is shown.
func InequivalentArg(err error) (setting, value string) {
	if match := inequivalent.FindStringSubmatch(replyText(err)); match != nil {
		return match[1], match[2] + match[3]
	}
	return "", ""
}

// parseArgument turns a value that a broker has printed back into an argument.
func parseArgument(value string) any {
	if n, err := strconv.ParseInt(value, 10, 64); err == nil {
		return n
	}
	if value == "true" || value == "false" {
		return value == "true"
	}
	return value
}

// replyText is the text of a broker's refusal, with every byte as it came, since values are read from it.
func replyText(err error) string {
	reply, _ := errors.AsType[*amqp.Error](err)
	return cmp.Or(reply, &amqp.Error{}).Reason
}

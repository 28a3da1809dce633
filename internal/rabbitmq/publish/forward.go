package publish

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	"github.com/wanbridge/wanbridge/loopguard"
)

// The headers that a link adds to a message, apart from the loop guard's and the engine's.
const (
	ResentHeader = "x-wanbridge-resent"
	CCHeader     = "x-wanbridge-cc"
)

var errDecimal = errors.New("a header holds a decimal, which a stream cannot store")

// RabbitMQ 3 keeps the encoded sections of an AMQP 1.0 message in these headers. Converting back, for a
// stream or an AMQP 1.0 consumer, a broker takes them in place of the message's other headers.
const (
	encodedAnnotationsHeader = "x-amqp-1.0-message-annotations"
	encodedPropertiesHeader  = "x-amqp-1.0-app-properties"
)

// forwardComposer composes messages for a link's destination.
type forwardComposer struct {
	trustUserID  bool
	keepCC       bool
	toStream     bool
	fixed        config.Properties // set_properties
	fixedRouting bool              // set_headers has CC or BCC
}

func newForwardComposer(link config.Link, options Options) forwardComposer {
	return forwardComposer{
		trustUserID:  link.TrustUserID,
		keepCC:       options.KeepCC,
		toStream:     options.ToStream,
		fixed:        link.SetProperties,
		fixedRouting: link.SetHeaders["CC"] != nil || link.SetHeaders["BCC"] != nil,
	}
}

func (f forwardComposer) settingsError(words string, refusal error) error {
	switch {
	case strings.HasPrefix(words, "user_id property"):
		setting := "trust_user_id"
		if f.fixed.UserID != nil {
			setting = "user_id in set_properties"
		}
		// A broker reads a user's tags at login, and the link logs in again for each try.
		return fault.With(fmt.Errorf("%w: %w", ErrNotImpersonator, refusal),
			"Give the user the impersonator tag, or do without "+setting+"; messages wait until then.")
	case strings.HasPrefix(words, "fast reply consumer") && f.fixed.ReplyTo != nil:
		return fault.With(refusal, "Correct reply_to in set_properties; messages wait until then.")
	case strings.HasPrefix(words, "invalid expiration") && f.fixed.Expiration != nil:
		return fault.With(refusal, "Correct expiration in set_properties; messages wait until then.")
	case strings.HasPrefix(words, "invalid message") && f.fixedRouting:
		return fault.With(refusal, "Make CC and BCC in set_headers lists of keys; messages wait until then.")
	}
	return nil
}

func (f forwardComposer) compose(d *composed, o engine.Outgoing, frameSize int) error {
	if err := d.load(o); err != nil {
		return err
	}
	if !f.keepCC {
		d.renameHeader("CC", CCHeader)
	}
	d.setHeaders(o.Edit.Headers)
	removeEncodedSections(d.Headers, f.toStream)
	if !f.trustUserID {
		d.propertyToHeader(&d.UserId, engine.UserIDHeader)
	}
	if o.Resent || o.Edit.Resent {
		d.Headers[ResentHeader] = true
	}
	if o.Edit.Properties != nil {
		setProperties(&d.Publishing, o.Edit.Properties)
		if priority := o.Edit.Properties.Priority; priority != nil {
			d.ZeroPriority = *priority == 0
		}
	}
	// The checksum also ties a user id to its message, so that a reply which copies the headers does not get the user id too.
	if o.Edit.Checksum || d.Headers[engine.UserIDHeader] != nil {
		trail, _ := d.Headers[loopguard.Header].(string)
		d.Headers[loopguard.Header] = loopguard.WithChecksum(cmp.Or(trail, loopguard.NoHops), amqp10.Checksum(&d.Publishing))
	}
	if f.toStream && hasDecimal(d.Headers) {
		return errDecimal // the broker would close the connection
	}
	return d.Validate(frameSize)
}

// removeEncodedSections removes the encoded sections that would replace the link's own headers.
func removeEncodedSections(headers amqp.Table, toAMQP10 bool) {
	const ours = "x-wanbridge-"
	for _, name := range [...]string{encodedAnnotationsHeader, encodedPropertiesHeader} {
		text, _ := headers[name].(string)
		raw, _ := headers[name].([]byte)
		if strings.Contains(text, ours) || bytes.Contains(raw, []byte(ours)) {
			delete(headers, name)
		}
	}
	if toAMQP10 {
		delete(headers, encodedAnnotationsHeader) // the x- annotations are headers as well
	}
}

func setProperties(p *amqp.Publishing, set *config.Properties) {
	override(&p.ContentType, set.ContentType)
	override(&p.ContentEncoding, set.ContentEncoding)
	override(&p.DeliveryMode, set.DeliveryMode)
	override(&p.Priority, set.Priority)
	override(&p.CorrelationId, set.CorrelationID)
	override(&p.ReplyTo, set.ReplyTo)
	override(&p.Expiration, set.Expiration)
	override(&p.MessageId, set.MessageID)
	override(&p.Timestamp, set.Timestamp)
	override(&p.Type, set.Type)
	override(&p.UserId, set.UserID)
	override(&p.AppId, set.AppID)
}

func override[T comparable](property, value *T) {
	if value != nil {
		*property = *value
	}
}

func hasDecimal(value any) bool {
	switch v := value.(type) {
	case amqp.Decimal:
		return true
	case []any:
		return slices.ContainsFunc(v, hasDecimal)
	case amqp.Table:
		for _, element := range v {
			if hasDecimal(element) {
				return true
			}
		}
	}
	return false
}

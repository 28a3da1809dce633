package engine

import (
	"slices"
	"time"
)

// ForwardedAtHeader holds the time at which a link first sent the message, in milliseconds since 1970.
// AMQP's own timestamps have only seconds.
const ForwardedAtHeader = "x-wanbridge-forwarded-at"

// Stamped returns a copy of an edit that also sets ForwardedAtHeader.
func (e *Edit) Stamped(now time.Time) *Edit {
	stamped := *e
	stamped.Headers = append(slices.Clip(e.Headers), Header{ForwardedAtHeader, now.UnixMilli()})
	return &stamped
}

// stamper lets messages that shared an edit, and leave in the same millisecond, share the stamped one.
type stamper struct {
	plain, stamped *Edit
	at             int64
}

// stamp acts on a message only once: a return is matched by content, so every copy must carry the same time.
func (s *stamper) stamp(now time.Time, e *entry) {
	if e.stamped {
		return
	}
	if at := now.UnixMilli(); e.edit != s.plain || at != s.at {
		*s = stamper{e.edit, e.edit.Stamped(now), at}
	}
	e.edit, e.stamped = s.stamped, true
}

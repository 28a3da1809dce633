package health

import (
	"cmp"
	"time"
)

// PauseNote says who paused a link, when and why. It is zero if the pause has none, as when a message was
// put in the pause queue by hand. Whoever pauses writes it, so it is a courtesy and no proof.
type PauseNote struct {
	By     string
	Reason string // may be empty
	Time   time.Time
}

// Concern describes the pause of a link.
func (n PauseNote) Concern(link string) Concern {
	reason := "paused by " + cmp.Or(n.By, "an operator")
	if n.Reason != "" {
		reason += ": " + n.Reason
	}
	return Concern{Paused, reason, "Run `wanbridge resume " + link + "` to continue."}
}

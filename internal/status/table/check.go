package table

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/health"
)

// fillInHealth fills in the health of a link whose sidecar is too old to report one, from the figures that it does report.
func fillInHealth(now time.Time, link *bridge.LinkStatus) {
	if link.Health != "" {
		return
	}
	known := health.Link{
		Name: link.Name, State: health.State(link.State), Lag: time.Duration(link.LagSeconds * float64(time.Second)), Parked: link.ParkedDepth,
	}
	for _, notice := range link.Notices {
		if reason, ok := strings.CutPrefix(notice.Text, health.GapNotice); ok {
			known.Events = append(known.Events, health.NewGap(notice.Time, reason))
		}
	}
	verdict := health.Assess(now, known)
	link.Health, link.Severity = string(verdict.Health), verdict.Severity(known.State)
	link.Attention = make([]bridge.Attention, len(verdict.Attention))
	for i, found := range verdict.Attention {
		link.Attention[i] = bridge.Attention{Cause: string(found.Cause), Reason: found.Reason, Remedy: found.Remedy, Time: found.Time}
	}
}

// Limits say what else fails Check, apart from a failing link, an unreachable sidecar and a refused config file.
type Limits struct {
	MaxLag time.Duration // zero allows any lag
	Strict bool          // any link that is not ok
}

// Check returns an error that counts what is wrong, or nil.
func Check(answers []Answer, limits Limits) error {
	var unreached, refused, failing, late, needAttention, unknown int
	for _, answer := range answers {
		if answer.Status == nil {
			unreached++
			continue
		}
		if answer.ConfigError != "" {
			refused++
		}
		for _, link := range answer.Links {
			switch {
			case link.Health == string(health.Failing):
				failing++
			case limits.MaxLag > 0 && link.LagSeconds > limits.MaxLag.Seconds():
				late++
			case limits.Strict && link.Health == string(health.Unknown):
				unknown++
			case limits.Strict && link.Health != string(health.OK):
				needAttention++
			}
		}
	}

	var findings []string
	add := func(n int, noun, finding string) {
		if n > 0 {
			findings = append(findings, fmt.Sprintf("%s %s", english.Plural(n, noun, ""), finding))
		}
	}
	add(unreached, "sidecar", "not reached")
	add(refused, "config file", "refused")
	add(failing, "link", "unhealthy")
	add(late, "link", fmt.Sprintf("more than %s behind", limits.MaxLag))
	add(needAttention, "link", "in need of attention")
	add(unknown, "link", "not heard of")
	if len(findings) == 0 {
		return nil
	}
	return errors.New(strings.Join(findings, ", "))
}

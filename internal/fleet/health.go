package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/wanbridge/wanbridge/bridge"
)

// states are in the dashboard's order, worst first.
var states = []string{"down", "stalled", "blocked", "connecting", "paused", "throttled", "running", "standby"}

// unhealthy counts a state that only a newer sidecar knows as unhealthy too.
func unhealthy(link bridge.LinkStatus) bool {
	return slices.Index(states, link.State) <= slices.Index(states, "connecting")
}

func worstFirst(a, b bridge.LinkStatus) int {
	return cmp.Or(
		cmp.Compare(slices.Index(states, a.State), slices.Index(states, b.State)),
		cmp.Compare(int(b.LagSeconds), int(a.LagSeconds)), // whole seconds, so that a watched table keeps still
		cmp.Compare(a.Name, b.Name),
	)
}

// Verdict returns an error that counts what is wrong, or nil. A maxLag of zero allows any lag.
func Verdict(answers []Answer, maxLag time.Duration) error {
	var silent, refused, broken, late int
	for _, answer := range answers {
		if answer.Status == nil {
			silent++
			continue
		}
		if answer.ConfigError != "" {
			refused++
		}
		for _, link := range answer.Links {
			if unhealthy(link) {
				broken++
			} else if maxLag > 0 && link.LagSeconds > maxLag.Seconds() {
				late++
			}
		}
	}

	var findings []string
	add := func(n int, noun, finding string) {
		if n > 0 {
			findings = append(findings, fmt.Sprintf("%s %s", english.Plural(n, noun, ""), finding))
		}
	}
	add(silent, "sidecar", "not reached")
	add(refused, "config file", "refused")
	add(broken, "link", "unhealthy")
	add(late, "link", fmt.Sprintf("more than %s behind", maxLag))
	if len(findings) == 0 {
		return nil
	}
	return errors.New(strings.Join(findings, ", "))
}

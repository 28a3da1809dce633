package engine

import (
	"errors"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

var errLineCut = errors.New("the line is cut")

func (s fakeSource) Cut() (cause error) {
	s.with(func() { cause = s.sourceCut })
	return cause
}

func (p *fakePublisher) Cut() (cause error) {
	p.with(func() { cause = p.destinationCut })
	return cause
}

func TestCutIsNoStall(t *testing.T) {
	onFakeClock(t, &ends{ready: 200, deaf: true}, asIs, func(r rig) {
		r.after(7*time.Second, Running, "")
		r.with(func() { r.destinationCut = errLineCut })
		r.after(10*time.Minute, Down, "the line is cut")
		r.with(func() { r.destinationCut = nil })
		r.after(20*time.Second, Running, "")
		r.expect("destination connections", &r.publishers, 1, 1)
	})
}

// A path that drops large packets lets each handshake through, and then goes silent.
func TestConnectionThatKeepsResumingAndConfirmsNothingStalls(t *testing.T) {
	onFakeClock(t, &ends{ready: 200, deaf: true}, asIs, func(r rig) {
		for range 6 {
			time.Sleep(7 * time.Second)
			r.with(func() { r.destinationCut = errLineCut })
			time.Sleep(2 * time.Second)
			r.with(func() { r.destinationCut = nil })
		}
		r.after(time.Second, Stalled, "no confirm")
	})
}

func TestNothingIsSentWhileTheConnectionWithTheLeaseIsCut(t *testing.T) {
	limited := func(link *config.Link) { link.RateLimit.Messages = 2 }
	onFakeClock(t, &ends{ready: 40}, limited, func(r rig) {
		time.Sleep(3250 * time.Millisecond)
		r.with(func() { r.sourceCut, r.sends = errLineCut, 0 })
		time.Sleep(5 * time.Second)
		r.expect("sends", &r.sends, 0, 0)
		r.after(0, Down, "the line is cut")
		r.with(func() { r.sourceCut = nil })
		r.after(time.Minute, Running, "")
		r.expect("acked", &r.acked, 40, 40)
		r.expect("source connections", &r.feeds, 1, 1)
	})
}

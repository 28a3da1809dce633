package stream_test

import (
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
)

func (s *sites) promote(link string) {
	s.t.Helper()
	for _, want := range []bool{true, false} {
		if changed, err := s.copyOf(link).Promote(s.t.Context(), time.Now()); changed != want || err != nil {
			s.t.Fatalf("promote: changed is %t, want %t; %v", changed, want, err)
		}
	}
}

func TestFencedLinkIsPausedUntilTheFenceIsLifted(t *testing.T) {
	for name, comesBack := range map[string]bool{"a link that comes back under a new name": true, "a running link": false} {
		t.Run(name, func(t *testing.T) {
			s := newSites(t)
			crossed := s.send(10)
			s.eu.StoreOffset("out", "app", 2)
			car := s.run(carrying)
			s.wantPassed(s.us, "in", "app", 2)
			if car.forwards(10); comesBack {
				car.stop()
			}
			if s.promote(carrying); !comesBack {
				car.await("paused", func(l bridge.LinkStatus) bool { return l.State == "paused" })
			}
			s.send(3)
			if s.eu.StoreOffset("out", "app", 13); comesBack {
				car = s.run(with(renamed(carrying), "renamed_from: l"))
			}
			if link := car.says("us has taken over, and 3 messages never crossed"); link.State != "paused" || link.Health != "attention" {
				t.Errorf("the link is %s, with the health %s", link.State, link.Health)
			}
			s.wantStream(s.us, "in", crossed)
			s.wantPassed(s.us, "in", "app", 2)

			if lifted, err := s.copyOf(carrying).LiftFence(t.Context()); !lifted || err != nil {
				t.Fatalf("lifted is %t; %v", lifted, err)
			}
			s.wantStream(s.us, "in", s.sent)
			s.wantPassed(s.us, "in", "app", 13)
		})
	}
}

package test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestFaultOneRefusedMessageIsParked(t *testing.T) {
	t.Parallel()
	t.Run("too large", func(t *testing.T) {
		t.Parallel()
		destination := spares.Take(t, 1)[0]
		const setting = "application:set_env(rabbit, max_message_size, %[1]d), persistent_term:put(max_message_size, %[1]d)."
		destination.Ctl(t, "eval", fmt.Sprintf(setting, 100_000))
		t.Cleanup(func() { destination.Ctl(t, "eval", fmt.Sprintf(setting, lab.MaxMessageSize)) })
		parkOneAmongMany(t, sitesOn(t, atSource, euNode, destination), lab.Traffic{Key: "ok", Size: 200_000}, "refused", "larger than")
	})
	t.Run("bad expiration", func(t *testing.T) {
		t.Parallel()
		// A broker takes no such message over this protocol, so it is spoilt as it is delivered.
		s := newSites(t, atSource)
		s.eu.meddle(t).Edit(func(f lab.Frame) bool {
			copy(f, bytes.Replace(f, []byte("86400000"), []byte("tomorrow"), 1))
			return true
		})
		parkOneAmongMany(t, s, lab.Traffic{Key: "ok", Edit: func(_ int, m *amqp.Publishing) { m.Expiration = "86400000" }},
			"refused", "invalid expiration", "x-wanbridge-parked-expiration:tomorrow")
	})
	t.Run("oversized headers", func(t *testing.T) {
		t.Parallel()
		const justFits = 128<<10 - 64 // in a frame, until the hop is added
		parkOneAmongMany(t, newSites(t, atSource), withHeader(strings.Repeat("h", justFits)), "refused", "frame_max")
	})
	t.Run("topic permission", func(t *testing.T) {
		t.Parallel()
		s := newSites(t, atSource)
		s.us.Put("topic-permissions", s.us.logInAs(t, "secret", ""), lab.Object{"exchange": "routed", "write": "^ok$", "read": ".*"})
		parkOneAmongMany(t, s, lab.Traffic{Key: "forbidden"}, "refused", "access to topic")
	})
}

func TestFaultUndecodableMessageIsParked(t *testing.T) {
	t.Parallel()
	// The client library writes arrays longer than it will read.
	parkOneAmongMany(t, newSites(t, atSource), withHeader(slices.Repeat([]any{true}, 9000)), "undecodable")
}

func withHeader(value any) lab.Traffic {
	return lab.Traffic{Key: "ok", Edit: func(_ int, m *amqp.Publishing) { m.Headers = amqp.Table{"odd": value} }}
}

func parkOneAmongMany(t *testing.T, s *sites, traffic lab.Traffic, reason string, words ...string) {
	good, odd := lab.NewLedger(), lab.NewLedger()
	s.routeOK()
	s.sendAmong(good, odd, traffic)
	running := s.start(routedLink)

	link := s.drain(running, "move", good)
	good.WantInOrder(t)
	if link.ParkedMessages[reason] != 1 || link.ResentMessages > 1000 || link.Reconnects > 0 {
		t.Errorf("want one message parked as %s, with no reconnect and at most 1000 resent, got %+v", reason, link)
	}
	parked := s.eu.TakeParked("move", odd, 1)[0]
	wantText(t, fmt.Sprint(parked.Headers), append(words, "x-wanbridge-parked-reason:"+reason)...)
	odd.WantExactlyOnce(t)
	s.eu.WaitDepth("wanbridge.move.parked", 0)
}

func TestFaultOfTheWholeLinkParksNothing(t *testing.T) {
	t.Parallel()
	for name, breakLink := range map[string]func(t *testing.T, s *sites) (reason string, mend func()){
		"no permission": func(t *testing.T, s *sites) (string, func()) {
			user := s.us.logInAs(t, "secret", "")
			s.us.Permit(user, "", "", "")
			return "ACCESS_REFUSED", func() { s.us.Permit(user, "", "routed", "") }
		},
		"missing exchange": func(_ *testing.T, s *sites) (string, func()) {
			s.us.Delete("exchanges", "routed")
			return "no exchange", s.routeOK
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, ledger := newSites(t, atSource), lab.NewLedger()
			s.routeOK()
			reason, mend := breakLink(t, s)
			s.eu.Publish(ledger, lab.Traffic{Exchange: "any", Key: "ok", Count: 1000})
			running := s.start(routedLink)
			waitReason(t, running, "move", "down", "destination us", reason)
			lab.Throughout(t, 3*time.Second, func() error { return stateIs(running.Link("move"), "down") })

			s.line.Cut() // so that the link sees no half-done repair
			mend()
			s.line.Heal()
			wantNothingSetAside(t, s.drain(running, "move", ledger))
			ledger.WantExactlyOnce(t)
		})
	}
}

func TestFaultForeignUserIDAndCCAreDeliveredOnce(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		link, tags       string
		property, header any
	}{
		"by default":    {link: moveLink, property: "", header: lab.User},
		"trust_user_id": {link: withKeys(moveLink, "trust_user_id: true"), tags: "impersonator", property: lab.User},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSites(t, atSource)
			s.us.logInAs(t, "secret", c.tags)
			s.eu.Queue("out", lab.Classic)
			s.us.Queue("bystander", lab.Classic)
			s.eu.Post("", "out", amqp.Publishing{UserId: lab.User, Headers: amqp.Table{"CC": []any{"bystander", "in"}}})
			running := s.run(c.link)

			got := s.us.Take("in", 1)[0]
			if got.UserId != c.property || got.Headers["x-wanbridge-user-id"] != c.header {
				t.Errorf("want the user id %q and the header %v, got %q and %v", c.property, c.header, got.UserId, got.Headers)
			}
			wantText(t, fmt.Sprint(got.Headers), "x-wanbridge-cc:[bystander in]")
			running.WaitIdle("move")
			if copies := s.us.Depth("in") + s.us.Depth("bystander"); copies > 0 {
				t.Errorf("CC made %d more copies", copies)
			}
		})
	}
}

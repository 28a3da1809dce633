package test

import (
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// Clients that we did not write call across links in test/clients.

var replyLink = withKeys(moveLink, "replies: true")

// call sends a request, and returns the reply_to with which it arrives.
func (s *sites) call(replyTo, id string) string {
	s.t.Helper()
	s.eu.Post("", "out", amqp.Publishing{ReplyTo: replyTo, CorrelationId: id})
	request := s.us.Take("in", 1)[0]
	if request.CorrelationId != id {
		s.t.Errorf("the correlation id is %q, want %q", request.CorrelationId, id)
	}
	return request.ReplyTo
}

func callerSites(s *sites) *sites {
	s.eu.Queue("out", lab.Classic)
	s.eu.Queue("caller", lab.Classic)
	return s
}

func waitReplies(running *sidecar.Sidecar, outcome string, count float64) {
	running.WaitMetric(count, "wanbridge_replies_total", "outcome="+outcome)
}

func waitQueueGone(t *testing.T, v *lab.VHost, queue string) {
	t.Helper()
	lab.Eventually(t, queue+" to be deleted", func() bool {
		_, err := v.Inspect(queue)
		return err != nil
	})
}

func TestReplySentDuringACutArrivesOnce(t *testing.T) {
	t.Parallel()
	inEachPlacement(t, func(t *testing.T, s *sites) {
		running := callerSites(s).run(replyLink)
		address := s.call("caller", "1")
		s.us.Post("", address, amqp.Publishing{CorrelationId: "1"})
		waitReplies(running, "returned", 1)
		s.call("caller", "2")
		running.WaitIdle("move")

		s.line.Cut()
		waitConcern(running, "move", "replies", "replies cannot be returned")
		s.us.Post("", address, amqp.Publishing{CorrelationId: "2"})
		s.line.Heal()
		waitReplies(running, "returned", 2)
		if got := s.eu.Take("caller", 2); got[0].CorrelationId != "1" || got[1].CorrelationId != "2" {
			t.Errorf("the caller got %+v", got)
		}
		running.Stop()
		waitQueueGone(t, s.us.VHost, address)
		if extra := s.eu.Depth("caller"); extra > 0 {
			t.Errorf("%d replies were repeated", extra)
		}
	})
}

func TestReplyReachesOnlyItsCallerAndNoReplyStopsAnother(t *testing.T) {
	t.Parallel()
	s := callerSites(newSites(t, atSource))
	s.eu.Queue("other", lab.Classic)
	running := s.run(withKeys(replyLink, "set_headers: {for: requests}"))
	if got := s.call("wanbridge.move.pause", "0"); got != "wanbridge.move.pause" {
		t.Errorf("the link's own queue can be reached through %q", got)
	}
	s.us.Post("", s.call("caller", "1"),
		amqp.Publishing{Headers: amqp.Table{"undecodable": slices.Repeat([]any{true}, 9000)}},
		amqp.Publishing{CorrelationId: "1", Body: []byte("answer"), UserId: lab.User, Headers: amqp.Table{"CC": []any{"other"}, "n": int16(7)}})

	got := s.eu.Take("caller", 1)[0]
	if string(got.Body) != "answer" || got.UserId != "" || got.Headers["n"] != int16(7) || got.Headers["for"] != nil || s.eu.Depth("other") > 0 {
		t.Errorf("the caller got %+v, and another queue %d messages", got, s.eu.Depth("other"))
	}
	waitReplies(running, "refused", 1)
	waitHealth(running, "move", "attention", "replies")
}

func TestCallerThatHasGoneIsCountedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	s := callerSites(newSites(t, atSource))
	running := s.run(replyLink)
	direct := s.eu.Channel()
	_, err := direct.Consume("amq.rabbitmq.reply-to", "", true, false, false, false, nil)
	lab.Must(t, err)
	lab.Must(t, direct.Publish("", "out", false, false, amqp.Publishing{ReplyTo: "amq.rabbitmq.reply-to"}))
	addresses := []string{s.us.Take("in", 1)[0].ReplyTo, s.call("missing", "")}
	lab.Must(t, direct.Close())
	for _, address := range addresses {
		s.us.Post("", address, amqp.Publishing{})
		waitQueueGone(t, s.us.VHost, address)
	}
	waitReplies(running, "gone", 2)

	running.Reload(s.file(withKeys(replyLink, "reply_timeout: 1s")))
	unanswered := s.call("caller", "1")
	waitReplies(running, "expired", 1)
	waitQueueGone(t, s.us.VHost, unanswered)
	running.WaitMetric(0, "wanbridge_reply_addresses")
	waitHealth(running, "move", "ok")
}

func TestRequestWaitsUntilItsReplyQueueMayBeDeclared(t *testing.T) {
	t.Parallel()
	s := callerSites(newSites(t, atSource))
	user := s.us.logInAs(t, "secret", "")
	s.us.Permit(user, "^in$", ".*", "^$")
	running := s.run(replyLink)
	if checked := running.Run("check", "--online"); !strings.Contains(checked.Stderr, "wanbridge.move.reply.*") {
		t.Errorf("check says: %+v", checked)
	}
	s.eu.Post("", "out", amqp.Publishing{ReplyTo: "caller"})
	waitReason(t, running, "move", "down", "declare a reply queue")

	s.us.Permit(user, ".*", ".*", ".*")
	s.us.Post("", s.us.Take("in", 1)[0].ReplyTo, amqp.Publishing{})
	s.eu.Take("caller", 1)
	wantNothingSetAside(t, waitHealth(running, "move", "ok"))
}

// A return is matched by content, which includes the reply_to that the link has replaced.
func TestUnroutableRequestIsToldFromItsTwin(t *testing.T) {
	t.Parallel()
	s := callerSites(newSites(t, atSource))
	s.us.Exchange("rpc", "headers")
	s.us.Queue("in", lab.Classic)
	lab.Must(t, s.us.Do(func(ch *amqp.Channel) error { return ch.QueueBind("in", "", "rpc", false, amqp.Table{"served": true}) }))
	s.eu.Post("", "out", amqp.Publishing{ReplyTo: "caller", Headers: amqp.Table{"served": true}},
		amqp.Publishing{ReplyTo: "caller", Headers: amqp.Table{"served": true}}, amqp.Publishing{ReplyTo: "caller"})
	running := s.run("{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, exchange: rpc}, replies: true}")
	if link := running.WaitIdle("move"); link.ForwardedMessages != 2 || link.ParkedMessages["unroutable"] != 1 {
		t.Errorf("forwarded %d and parked %v", link.ForwardedMessages, link.ParkedMessages)
	}
	if parked := s.eu.Take("wanbridge.move.parked", 1)[0]; parked.ReplyTo != "caller" {
		t.Errorf("it was parked with the reply_to %q", parked.ReplyTo)
	}
}

package reply

import (
	"strconv"
	"testing"
	"time"
)

var start = time.Unix(1000, 0)

func newAddresses() *addresses {
	return &addresses{timeout: time.Minute, byName: map[string]*address{}}
}

func TestFullTableGivesUpAnsweredCallersFirstAndOthersOnlyAfterAWait(t *testing.T) {
	table := newAddresses()
	for i := range maxAddresses {
		table.request(start, strconv.Itoa(i), "id")
	}
	if a, _ := table.request(start.Add(evictAfter/2), "new", "id"); a != nil {
		t.Error("a caller that has only just called made room")
	}
	answered := table.byName["500"]
	table.reply(start, answered, "id", nil, false)
	if a, lost := table.request(start, "new", "id"); a == nil || lost != 0 || answered.place != nil {
		t.Errorf("got %v, and lost %d", a, lost)
	}
	a, lost := table.request(start.Add(evictAfter), "500", "id")
	if a == nil || a.queue == answered.queue || lost != 1 || table.byName["0"] != nil || len(table.byName) != maxAddresses {
		t.Errorf("got %v, lost %d and kept %d", a, lost, len(table.byName))
	}
}

func TestExpiryCountsTheRequestsThatHadNoReply(t *testing.T) {
	for name, c := range map[string]struct {
		requests, replies []string
		unanswered        int
	}{
		"one of two answered":  {[]string{"a", "b"}, []string{"b"}, 1},
		"a request sent again": {[]string{"a", "a"}, []string{"a"}, 0},
		"two servers answer":   {[]string{"a", "b"}, []string{"a", "a"}, 1},
		"a reply with no id":   {[]string{"a", "b"}, []string{""}, 0},
		"a request with no id": {[]string{""}, []string{"x"}, 0},
	} {
		table := newAddresses()
		var a *address
		for _, id := range c.requests {
			a, _ = table.request(start, "caller", id)
		}
		for _, id := range c.replies {
			table.reply(start.Add(time.Second), a, id, nil, false)
		}
		if table.expire(start.Add(time.Minute)); a.place == nil {
			t.Errorf("%s: a reply did not keep the address", name)
		}
		if got := table.expire(start.Add(time.Minute + time.Second)); got != c.unanswered || len(table.byName) > 0 {
			t.Errorf("%s: %d unanswered and %d kept, want %d and none", name, got, len(table.byName), c.unanswered)
		}
	}
}

func TestRedeliveredReplyIsSentOnlyIfItNeverWas(t *testing.T) {
	table := newAddresses()
	a, _ := table.request(start, "caller", "id")
	for i, step := range []struct {
		body                  string
		redelivered, repeated bool
	}{{"first", false, false}, {"first", true, true}, {"second", true, false}, {"first", false, false}} {
		if got := table.reply(start, a, "id", []byte(step.body), step.redelivered); got != step.repeated {
			t.Errorf("step %d: repeated is %v", i, got)
		}
	}
}

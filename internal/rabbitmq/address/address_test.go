package address

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
)

func TestCumulativeAckSettlesEachEarlierDeliveryOnce(t *testing.T) {
	var u unsettled
	now := time.Now()
	for range 5 {
		u.add(amqp10.Delivery{}, now, now.Add(time.Minute)) // the count of those ahead tells them apart
	}
	u.settle(2, engine.RejectOne)
	u.settle(5, engine.AckOne)
	u.settle(3, engine.AckThrough)
	var got []int
	for _, h := range u.takeDue() {
		if got = append(got, h.lock.ahead+1); h.reject != (h.lock.ahead == 1) {
			t.Errorf("delivery %d has reject=%t", h.lock.ahead+1, h.reject)
		}
	}
	if count, _, oldest := u.state(); !slices.Equal(got, []int{2, 5, 1, 3}) || count != 1 || oldest.ahead != 3 {
		t.Errorf("settled %v, and %d are left from delivery %d on", got, count, oldest.ahead+1)
	}
}

func TestWindowShrinksToWhatCrossesInHalfALock(t *testing.T) {
	var l locks
	start := time.Now()
	hundredth := newLock(start, start.Add(time.Minute), 99)
	if got := l.limit(start.Add(40*time.Second), 1000, hundredth); got != 1000 {
		t.Errorf("with time to spare the limit is %d", got)
	}
	if got := l.limit(start.Add(50*time.Second), 1000, hundredth); got != 0 {
		t.Errorf("just before a lock ends the limit is %d, which would bring its message again", got)
	}
	if expired := l.onSettle(start.Add(2*time.Minute), hundredth); !expired || l.limit(start, 1000, lock{}) != 25 {
		t.Errorf("after 100 messages in two locks: expired=%t, limit %d, want 25", expired, l.limit(start, 1000, lock{}))
	}
	if expired := l.onSettle(start.Add(time.Second), hundredth); expired || l.limit(start, 1000, lock{}) != 1000 {
		t.Errorf("after 100 messages in a second: expired=%t, limit %d", expired, l.limit(start, 1000, lock{}))
	}
	if skewed := newLock(start, start.Add(-time.Second), 0); l.limit(start.Add(time.Hour), 1000, skewed) != 1000 {
		t.Error("a clock that runs ahead stops the link")
	}
}

func TestMessagesAreInDoubtOnlyAfterALoss(t *testing.T) {
	const other = 1 << 48
	for name, c := range map[string]struct {
		before, after []int64
		want          []bool
	}{
		"unnumbered":  {[]int64{0, 0, 0}, []int64{0, 0, 0}, []bool{true, true, false}},
		"late return": {[]int64{1, 2}, []int64{3, 4, 5, 1, 2}, []bool{false, false, false, true, true}},
		"partitioned": {[]int64{other + 7, 1}, []int64{2, other + 7, 1, other + 8}, []bool{false, true, true, false}},
	} {
		var d doubt
		if slices.ContainsFunc(c.before, d.onDelivery) {
			t.Errorf("%s: a first delivery is in doubt", name)
		}
		d.onLoss(2)
		for i, sequence := range c.after {
			if got := d.onDelivery(sequence); got != c.want[i] {
				t.Errorf("%s: delivery %d is in doubt: %t", name, i, got)
			}
		}
	}
}

func TestRejectionParksOnlyAMessageThatIsToBlame(t *testing.T) {
	d := &Destination{reporter: engine.DiscardLog()}
	rejected := func(condition string) (engine.Outcome, error) {
		return d.outcome(amqp10.Rejected, &amqp10.Error{Scope: amqp10.Transfer, Condition: condition}, nil)
	}
	for condition, want := range map[string]engine.Result{
		"amqp:decode-error": engine.Refused, "failed": engine.Refused,
		"amqp:resource-limit-exceeded": engine.Nacked, "amqp:unauthorized-access": engine.Nacked, "vendor:unknown": engine.Nacked,
	} {
		if got, err := rejected(condition); got.Result != want || err != nil {
			t.Errorf("%s gives %+v, %v", condition, got, err)
		}
	}
	_, err := rejected("amqp:not-allowed")
	if suspicion, ok := errors.AsType[*engine.SuspectedPoison](blame(err)); !ok || suspicion.Corroborated {
		t.Errorf("a condition that may be the broker's own fault gives %#v, want a suspicion that needs proof", blame(err))
	}
}

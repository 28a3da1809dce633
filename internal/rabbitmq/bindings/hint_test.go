package bindings

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/eventexchange"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// No round adopts anything while the source is down, or another replica binds.
func TestEventsDoNotPileUpWithoutRounds(t *testing.T) {
	for pipelined, want := range map[bool]int{false: 0, true: maxPipelined} {
		f, now := newFollower(link(), nil, "A", nil), time.Now()
		for i := range 4 * maxPipelined {
			now = now.Add(time.Second)
			f.update(now, nil, nil)
			if b, isNew := f.hint(now, eventexchange.Event{Key: strconv.Itoa(i), PlainCreated: true}); !isNew {
				t.Fatalf("event %d adds no binding", i)
			} else if pipelined {
				f.notePipelined(b)
			}
		}
		if len(f.hinted) != want {
			t.Errorf("%d bindings wait for a round, want %d", len(f.hinted), want)
		}
	}
}

func TestForbiddenKeyThatOnlyAnEventToldOfIsForgotten(t *testing.T) {
	r := &reconciler{follower: newFollower(link(), nil, "A", nil), set: bindingSet{}}
	b := amqp091.NewBinding("x", "forbidden", nil)
	r.follower.notePipelined(b)
	r.adoptHinted()
	r.set.want(nil)
	if done := r.set.noteRefusals(time.Now(), amqp091.Outcomes{b: errors.New("access to topic refused")}); len(done) != 1 {
		t.Error("the link would be blocked until it may unbind what it never bound")
	}
}

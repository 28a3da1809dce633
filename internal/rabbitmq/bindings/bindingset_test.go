package bindings

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

func key(name string) amqp091.Binding { return amqp091.NewBinding("x", name, nil) }

var errRefused = errors.New("refused")

func TestNewBindingsComeFirstAndRefusedOnesLastAfterAPause(t *testing.T) {
	now, set := time.Now(), bindingSet{key("inherited"): {inherited: true}}
	want := []amqp091.Binding{key("new"), key("inherited"), key("refused")}
	set.want(want)
	set.noteRefusals(now, amqp091.Outcomes{key("refused"): errRefused})
	if due := set.due(now, 10, (*bindingState).toBind); !slices.Equal(due, want[:2]) {
		t.Errorf("at once, %q are due", due)
	}
	if due := set.due(now.Add(rebindPeriod), 10, (*bindingState).toBind); !slices.Equal(due, want) {
		t.Errorf("after the pause, %q are due", due)
	}
}

func TestOnlyABindingThatNeverExistedIsForgottenWhenUnbindingIsRefused(t *testing.T) {
	now, set := time.Now(), bindingSet{key("inherited"): {inherited: true}, key("bound"): {boundAt: time.Now()}}
	refusals := amqp091.Outcomes{key("new"): errRefused, key("inherited"): errRefused, key("bound"): errRefused}
	set.want([]amqp091.Binding{key("new"), key("inherited"), key("bound")})
	set.noteRefusals(now, refusals)
	set.want(nil)
	if gone := set.noteRefusals(now, refusals); !slices.Equal(gone, []amqp091.Binding{key("new")}) {
		t.Errorf("%q count as unbound", gone)
	}
}

func TestBindingCountsAsDeletedOnlyOnceAListingShowsItRestored(t *testing.T) {
	start := time.Now()
	set := bindingSet{key("a"): {wanted: true, boundAt: start}}
	if restored := set.compare(start.Add(-time.Second), nil); restored != nil || set[key("a")].toBind() {
		t.Error("a listing from before the binding was made counts against it")
	}
	if restored := set.compare(start.Add(time.Second), nil); restored != nil || !set[key("a")].toBind() {
		t.Error("a missing binding is reported at once, or is not bound again")
	}
	for i, want := range []int{1, 0} {
		if restored := set.compare(start.Add(2*time.Second), map[amqp091.Binding]bool{key("a"): true}); len(restored) != want {
			t.Errorf("listing %d with the binding restores %q", i+1, restored)
		}
	}
}

package loopguard

import (
	"slices"
	"testing"
)

func TestMessageReturnsOnlyToAStreamThatWasReplaced(t *testing.T) {
	out, on, home := link("eu s A", "us s A"), link("us s A", "ap s A"), link("ap s A", "eu s A")
	m, _ := cross(out, Message{Key: "A", StreamMark: 0xD0D})
	m.StreamMark = 0
	m, _ = cross(on, m)
	if got := Departures(m.Trail, home.To); !slices.Equal(got, []Departure{{Mark: 0xD0D}}) {
		t.Errorf("it left eu by %v", got)
	}
	if got := Departures(m.Trail, out.To); !slices.Equal(got, []Departure{{Last: true}}) {
		t.Errorf("it left us by %v", got)
	}
	if hop := parseTrail(m.Trail).hops[0]; hop.onDemand {
		t.Errorf("%s is read as a hop on demand", hop.text)
	}
	if _, v := cross(home, m); v.Reason != Cycle {
		t.Errorf("an echo got %+v", v)
	}
	m.Replaced = true
	m, v := cross(home, m)
	if v.Action != Forward || v.MayRepeat {
		t.Errorf("the way home got %+v", v)
	}
	if _, v := cross(link("eu s A", "eu s A other"), Message{Key: "A", Trail: m.Trail}); v.Action != Forward || !v.MayRepeat {
		t.Errorf("a stream that may have had it from the earlier one got %+v", v)
	}
	// It has been in the new stream since, and no hop out of that shows its mark.
	if _, v := cross(link("sa s A", "eu s A"), m); v.Reason != Cycle {
		t.Errorf("a second way home got %+v", v)
	}

	m, _ = cross(link("sa s A", "eu s A"), Message{Key: "A"})
	m, _ = cross(out, m)
	m.Replaced = true
	if _, v := cross(link("us s A", "eu s A"), m); v.Action != Forward || !v.MayRepeat {
		t.Errorf("a message that a third site sends again got %+v", v)
	}
}

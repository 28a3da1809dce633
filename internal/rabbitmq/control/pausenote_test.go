package control

import (
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/lab"
)

func (r *replica) pauseWith(by string) health.PauseNote {
	r.t.Helper()
	note := health.PauseNote{By: by, Reason: "the night's migration", Time: time.Unix(1_800_000_000, 0).UTC()}
	s := NewPauseSwitch(r.Link, r.Network, r.connect()).WithNote(note)
	_, err := s.Pause(r.t.Context())
	lab.Must(r.t, err)
	lab.Must(r.t, s.StoreNote(r.t.Context()))
	return note
}

func (r *replica) wantNote(want health.PauseNote, afterLooks int) {
	r.t.Helper()
	if got := r.look(afterLooks); !got.Paused || got.PauseNote != want {
		r.t.Fatalf("paused is %v with the note %+v, want %+v", got.Paused, got.PauseNote, want)
	}
}

func TestNoteOutlastsAPolicyAndReachesTheNextReplica(t *testing.T) {
	r := newReplica(t, newBroker(t), queueLink)
	r.look(3)
	note := r.pauseWith("ana")
	r.wantNote(note, 1)
	r.purge(NoteQueue("l"), WitnessQueue("l"), PauseQueue("l"))
	r.wantNote(note, 10)
	newReplica(t, r.broker, queueLink).wantNote(note, 1)
}

func TestNoteIsNotShownWithALaterPause(t *testing.T) {
	r := newReplica(t, newBroker(t), queueLink)
	r.wantNote(r.pauseWith("ana"), 1)
	r.flip(PauseSwitch.Resume, true)
	r.wantNote(r.pauseWith("ben"), 6) // with no look in between

	r.purge(PauseQueue("l")) // as the release resumes, which knows of no note
	lab.Must(t, ClearMarkers(t.Context(), r.connect(), PausedMarker("l")))
	r.wantPaused(false, 1)
	r.flip(PauseSwitch.Pause, true)
	r.wantNote(health.PauseNote{}, 5)
}

func TestForeignNoteIsCutToValidText(t *testing.T) {
	got := noteIn(map[string]any{pausedByField: "\xff", pausedReasonField: strings.Repeat("x", 1<<16), pausedAtField: 7})
	if got.By != "\uFFFD" || len(got.Reason) != MaxNoteLength || !got.Time.IsZero() {
		t.Errorf("got %.600v", got)
	}
}

func TestForeignNoteIsOneLineWithATimeThatJSONTakes(t *testing.T) {
	got := noteIn(map[string]any{pausedByField: "ana", pausedReasonField: "a\nRun `b`\x1b", pausedAtField: "2030-01-01T00:00:00+24:00"})
	if _, err := got.Time.MarshalJSON(); err != nil || got.Reason != "a\uFFFDRun `b`\uFFFD" {
		t.Errorf("got %q at %v: %v", got.Reason, got.Time, err)
	}
}

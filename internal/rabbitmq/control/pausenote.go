package control

import (
	"context"
	"errors"
	"strings"
	"time"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// A pause's note is the one message of a classic queue of its own. Reading it from the pause's queues would count
// toward their delivery limit and restart their `expires`, and so could end the pause.
//
// A policy can discard that message. The replicas then write it again from memory, and if none was running, the
// marker's arguments have it too, which only the management API shows.

// MaxNoteLength bounds, in bytes, each text of a note.
const MaxNoteLength = 500

// The names under which a note is stored, as headers and as arguments.
const (
	pausedByField     = "x-wanbridge-paused-by"
	pausedReasonField = "x-wanbridge-paused-reason"
	pausedAtField     = "x-wanbridge-paused-at"
)

const (
	// notePeriod is the time between looks at a note, which changes only if one pause follows another at once.
	notePeriod = 5 * time.Second
	// noteTries is how many looks in a row are made for a note, which is stored just after its pause.
	noteTries = 3
	// noteTimeout keeps a slow broker's answer about a note from holding up anything that matters.
	noteTimeout = 3 * time.Second
)

func noteFields(note health.PauseNote) amqp.Table {
	if note.By == "" {
		return nil
	}
	return amqp.Table{pausedByField: note.By, pausedReasonField: note.Reason, pausedAtField: note.Time.UTC().Format(time.RFC3339)}
}

// noteIn trusts nothing, since anybody who may publish to the queue can write a note.
func noteIn(fields map[string]any) health.PauseNote {
	text := func(name string) string {
		s, _ := fields[name].(string)
		return strings.Map(func(r rune) rune { // which also replaces bytes that are not UTF-8
			if unicode.IsControl(r) {
				return unicode.ReplacementChar
			}
			return r
		}, s[:min(len(s), MaxNoteLength)])
	}
	at, _ := time.Parse(time.RFC3339, text(pausedAtField))
	if _, err := at.MarshalJSON(); err != nil { // one in the zone +24:00 would fail the status of every link
		at = time.Time{}
	}
	return health.PauseNote{By: text(pausedByField), Reason: text(pausedReasonField), Time: at}
}

// WithNote returns a switch whose Pause and StoreNote record who pauses, and why.
func (s PauseSwitch) WithNote(note health.PauseNote) PauseSwitch {
	s.note = note
	return s
}

// StoreNote follows a Pause. It is a step of its own because the pause must neither wait for it nor fail with it.
func (s PauseSwitch) StoreNote(ctx context.Context) error {
	switch {
	case s.note.By == "":
		return nil
	case !s.mayDeclare():
		return errors.New("the link has `from.declare: false`")
	}
	ctx, cancel := context.WithTimeout(ctx, publish.StoreTimeout)
	defer cancel()
	conn, err := s.connector.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	queue, arguments := NoteQueue(s.link.Name), ClassicArguments()
	arguments[amqp.QueueMaxLenArg] = int64(1) // a new note replaces the last
	if err := Declare(ctx, conn, queue, arguments); err != nil {
		return err
	}
	return conn.Call(ctx, func(ch *amqp.Channel) error {
		return amqp091.PublishAndConfirm(ch, "", queue, amqp.Publishing{Headers: noteFields(s.note), DeliveryMode: amqp.Persistent})
	})
}

// Note returns the note of a link that is paused, or zero if there is none to be had.
func (s PauseSwitch) Note(ctx context.Context) health.PauseNote {
	if note := s.queuedNote(ctx); note.By != "" {
		return note
	}
	return s.markerNote(ctx)
}

func (s PauseSwitch) queuedNote(ctx context.Context) health.PauseNote {
	if !s.mayDeclare() {
		return health.PauseNote{}
	}
	message, _, _ := Peek(ctx, s.conn, NoteQueue(s.link.Name)) // the next call finds a lost connection
	return noteIn(message.Headers)
}

func (s PauseSwitch) markerNote(ctx context.Context) health.PauseNote {
	from := s.link.ControlEnd()
	if !s.mayDeclare() || !management.Available(from.Cluster) {
		return health.PauseNote{}
	}
	ctx, cancel := context.WithTimeout(ctx, noteTimeout)
	defer cancel()
	api := management.New(s.network.Dialer, from.Cluster)
	defer api.Close()
	marker, _ := api.Exchange(ctx, from.VHost, PausedMarker(s.link.Name))
	return noteIn(marker.Arguments)
}

// deleteNote keeps a note from being shown with a later pause that has none.
func (s PauseSwitch) deleteNote(ctx context.Context) error {
	return amqp091.IgnoreChannelError(DeleteQueues(ctx, s.conn, NoteQueue(s.link.Name)))
}

// noteWatch follows the note of a pause, and repairs it.
type noteWatch struct {
	note   health.PauseNote
	misses int // looks in a row that found no note
	due    time.Time
}

func (w *noteWatch) look(ctx context.Context, s PauseSwitch, now time.Time, paused bool) error {
	if !paused {
		ended := w.note.By != ""
		if *w = (noteWatch{}); ended {
			return s.deleteNote(ctx) // a purge, or an earlier release's `resume`, leaves it
		}
		return nil
	}
	if now.Before(w.due) {
		return nil
	}
	if note := s.queuedNote(ctx); note.By != "" {
		w.note, w.misses, w.due = note, 0, now.Add(notePeriod)
		return nil
	}
	if w.note.By == "" {
		w.note = s.markerNote(ctx)
	}
	if w.misses++; w.misses >= noteTries {
		w.due = now.Add(MissingQueuePeriod)
		_ = s.WithNote(w.note).StoreNote(ctx) // this replica still shows it, and tries again
	}
	return nil
}

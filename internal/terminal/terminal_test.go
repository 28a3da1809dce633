package terminal

import (
	"context"
	"encoding/json"
	"io"
	"strings"
	"testing"
)

func TestOnlyYesConfirms(t *testing.T) {
	for answer, want := range map[string]bool{"y\n": true, "YES \r\n": true, "\n": false, "": false, "n\n": false, "yep\n": false} {
		if got := Confirm(t.Context(), strings.NewReader(answer), io.Discard, "Sure?"); got != want {
			t.Errorf("the answer %q gives %t", answer, got)
		}
	}
}

func TestInterruptIsNo(t *testing.T) {
	silence, keyboard := io.Pipe()
	defer keyboard.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if Confirm(ctx, silence, io.Discard, "Sure?") {
		t.Error("no answer was taken for yes")
	}
}

func TestTextCannotActOnTheScreen(t *testing.T) {
	for _, text := range []string{"\x1b[2J", "a\tb\r", "\u009b2J", "\u202eevil", "\x7f", "\U000e0001"} {
		var table, line strings.Builder
		if err := Table(&table, [][]string{{text, "\x9b"}}); err != nil {
			t.Fatal(err)
		}
		if err := JSONLine(&line, text); err != nil {
			t.Fatal(err)
		}
		for _, out := range []string{table.String(), line.String()} {
			if strings.ContainsFunc(strings.TrimSuffix(out, "\n"), func(r rune) bool { return r < ' ' || r > '~' }) {
				t.Errorf("%q is shown as %q", text, out)
			}
		}
		var back string
		if err := json.Unmarshal([]byte(line.String()), &back); err != nil || back != text {
			t.Errorf("%q came back from JSON as %q, %v", text, back, err)
		}
	}
}

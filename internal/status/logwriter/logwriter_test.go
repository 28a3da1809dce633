package logwriter

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus/testutil"
)

func TestBlockedLogHoldsNobodyUpAndCountsWhatItLoses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, pipe := io.Pipe()
		defer reader.Close()
		w := New(pipe)
		flush := w.Start()
		fmt.Fprintln(w, "the line that blocks")
		synctest.Wait()
		for n := range backlog + 7 {
			fmt.Fprintln(w, n)
		}
		flush() // gives up
		if lost := testutil.ToFloat64(w.Collector()); lost != 7 {
			t.Errorf("%v lines are counted as lost, want 7", lost)
		}

		go func() {
			flush()
			pipe.Close()
		}()
		text, _ := io.ReadAll(reader)
		if !strings.HasPrefix(string(text), "the line that blocks\n0\n1\n") || !strings.HasSuffix(string(text), fmt.Sprintln(backlog-1)) {
			t.Errorf("once it was read, the log began %.30q and had %d bytes", text, len(text))
		}
	})
}

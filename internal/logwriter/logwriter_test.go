package logwriter

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
)

func TestBlockedLogHoldsNobodyUpAndCountsWhatItLoses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lines = 3000
		reader, pipe := io.Pipe()
		defer reader.Close()
		w := New(pipe, lines*len("0000\n"))
		flush := w.Start()
		want := bytes.NewBufferString("the line that blocks\n")
		fmt.Fprint(w, want)
		synctest.Wait()
		for n := range lines + 7 {
			if fmt.Fprintf(w, "%04d\n", n); n < lines {
				fmt.Fprintf(want, "%04d\n", n)
			}
		}
		if unwritten, lost := flush(), w.Loss().Lines; unwritten != lines+1 || lost != 7 {
			t.Errorf("%d lines are counted as unwritten and %d as lost, want %d and 7", unwritten, lost, lines+1)
		}

		go func() {
			flush()
			pipe.Close()
		}()
		if text, _ := io.ReadAll(reader); !bytes.Equal(text, want.Bytes()) {
			t.Errorf("once it was read, the log began %.30q and had %d bytes", text, len(text))
		}
	})
}

// disk takes so many more bytes.
type disk struct {
	strings.Builder
	room int
}

func (d *disk) Write(text []byte) (int, error) {
	n, _ := d.Builder.Write(text[:min(len(text), d.room)])
	if d.room -= n; n < len(text) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func TestFullDiskSpoilsOnlyTheLinesThatItCounts(t *testing.T) {
	out := &disk{room: len("one\ntw")}
	w := New(out, 100)
	for _, line := range []string{"one", "two", "three"} {
		fmt.Fprintln(w, line)
	}
	w.Start()()
	out.room = 100
	fmt.Fprintln(w, "four")
	w.Start()()
	if loss := w.Loss(); out.String() != "one\ntw\nfour\n" || loss.Lines != 2 || !errors.Is(loss.Err, syscall.ENOSPC) {
		t.Errorf("the log is %q, with a loss of %+v", out.String(), loss)
	}
}

func TestReopeningLosesNoLine(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "log")
	file, err := OpenFile(path)
	if err != nil {
		t.Fatal(err)
	}
	w := New(file, 1<<20)
	flush := w.Start()
	const rotations, each = 20, 200
	for n := range rotations * each {
		if fmt.Fprintln(w, n); n%each == 0 {
			if err := errors.Join(os.Rename(path, fmt.Sprint(path, n)), file.Reopen()); err != nil {
				t.Fatal(err)
			}
		}
	}
	flush()
	var lines int64
	names, _ := filepath.Glob(path + "*")
	for _, name := range names {
		text, _ := os.ReadFile(name)
		lines += countLines(text)
	}
	if lines != rotations*each {
		t.Errorf("%d files hold %d lines, want %d; the loss is %+v", len(names), lines, rotations*each, w.Loss())
	}
}

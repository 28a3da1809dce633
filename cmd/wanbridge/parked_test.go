package main

import (
	"errors"
	"os"
	"testing"

	"github.com/wanbridge/wanbridge/internal/ops/parked"
	"github.com/wanbridge/wanbridge/internal/terminal"
)

func TestClosedPipeEndsAListInEitherForm(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	reader.Close()
	out := &pipe{Writer: writer}
	for _, err := range []error{terminal.JSONLine(out, "a"), terminal.Table(out, [][]string{{"a"}})} {
		if !errors.Is(err, parked.ErrEnough) || !out.closed {
			t.Errorf("the write ended with %v", err)
		}
	}
}

package main

import (
	"bytes"
	"os"
	"testing"
)

func TestTheCommittedDashboardIsCurrent(t *testing.T) {
	want, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(file); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s is stale (%v): run `go generate ./...` in deploy/", file, err)
	}
}

package test

import (
	"errors"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestLogThatNobodyReadsStopsNeitherMessagesNorTheAPI(t *testing.T) {
	t.Parallel()
	reader, log, err := os.Pipe()
	lab.Must(t, err)
	defer reader.Close()
	defer log.Close()
	lab.Must(t, log.SetWriteDeadline(time.Now().Add(time.Second)))
	if _, err := log.Write(make([]byte, 4<<20)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the pipe did not fill: %v", err)
	}

	d, ledger, address := newDesk(t), lab.NewLedger(), lab.FreeAddress()
	d.eu.Queue("out", lab.Classic)
	d.eu.Send(ledger, "out", 100)
	cmd := exec.Command(sidecar.Current.Binary(t), "run", "--config", d.write(deskQueueLink), "--listen", address)
	cmd.Stderr = log
	process, err := lab.StartProcess(cmd)
	lab.Must(t, err)
	defer process.Kill()

	d.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	answer, err := (&http.Client{Timeout: lab.Patience}).Get("http://" + address + "/api/links")
	lab.Must(t, err)
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		t.Errorf("the API answered %s", answer.Status)
	}
}

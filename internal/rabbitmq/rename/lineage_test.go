package rename

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
)

// A link under its interim name goes on retrying after its former names are cleaned up. The attempt has
// no connection, so a try at writing would fail the test too.
func TestRefusedLineageIsNotRetriedOnceTheFormerNamesAreGone(t *testing.T) {
	a := &attempt{takeover: &Takeover{}, phase: phase{interim: true}, own: "b.interim", unrecorded: true}
	a.takeover.lineage.Store(&control.Lineage{Names: []string{"a", "b.interim"}})
	if !a.cleanUp(t.Context()) {
		t.Fatal("with no former queue left, the cleanup is not done")
	}
	if a.retryRefused(t.Context()) || a.stored != nil {
		t.Errorf("the retry ended the phase, or stored %v", a.stored)
	}
}

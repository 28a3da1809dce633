package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

const deskQueueLink = "name: a, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in}"

// desk is what the operator's commands are tested on: a vhost at each site, and no WAN between them.
type desk struct {
	t                  *testing.T
	eu, us             *lab.VHost
	euAccess, usAccess string // each cluster's entry in the file
}

func newDesk(t *testing.T) *desk { return deskOn(t, euNode, usNode) }

func deskOn(t *testing.T, eu, us *lab.Node) *desk {
	t.Helper()
	access := func(v *lab.VHost) string {
		return fmt.Sprintf("%s, management: %q", streamAccess(v.URI(), v.StreamURI()), v.Node.ManagementURL())
	}
	d := &desk{t: t, eu: eu.VHost(t), us: us.VHost(t)}
	d.euAccess, d.usAccess = access(d.eu), access(d.us)
	return d
}

func (d *desk) file(links ...string) string {
	return (&streamSites{euAccess: d.euAccess, usAccess: d.usAccess}).file(links...)
}

func (d *desk) write(links ...string) (path string) {
	return sidecar.WriteConfig(d.t, d.file(links...))
}

// userWith adds a user with these permissions in a vhost, and returns a URI with that login.
func (d *desk) userWith(v *lab.VHost, configure, write, read string) (uri string) {
	user := v.Node.AddUser(d.t, "secret", "")
	v.Permit(user, configure, write, read)
	return fmt.Sprintf("amqp://%s:secret@%s/%s", user, v.Node.AMQP, v.Name)
}

// wantObjects waits until a vhost has exactly these "queues" or "exchanges", apart from the broker's own and a sidecar process's.
func (d *desk) wantObjects(v *lab.VHost, kind string, want ...string) {
	d.t.Helper()
	lab.Until(d.t, fmt.Sprintf("the %s at %s to be %q", kind, v.Node.Name, want), func() error {
		var objects []struct{ Name string }
		v.Node.Get(d.t, kind+"/"+v.Name+"?disable_stats=true", &objects)
		var names []string
		for _, object := range objects {
			if object.Name != "" && !strings.HasPrefix(object.Name, "amq.") && !ofTheProcess(object.Name) {
				names = append(names, object.Name)
			}
		}
		if slices.Sort(names); !slices.Equal(names, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("they are %q", names)
		}
		return nil
	})
}

func wantSuccess(t *testing.T, result sidecar.Result, texts ...string) {
	t.Helper()
	wantResult(t, result, 0, texts)
}

func wantFailure(t *testing.T, result sidecar.Result, texts ...string) {
	t.Helper()
	wantResult(t, result, 1, texts)
}

func wantResult(t *testing.T, result sidecar.Result, code int, texts []string) {
	t.Helper()
	output := result.Stdout + result.Stderr
	if result.Code != code {
		t.Fatalf("exit status %d, want %d:\n%s", result.Code, code, output)
	}
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("the output lacks %q:\n%s", text, output)
		}
	}
}

// ofTheProcess reports whether a queue or an exchange serves a sidecar as a whole, and so belongs to no link.
func ofTheProcess(name string) bool {
	return strings.HasPrefix(name, "wanbridge.@status") || strings.HasPrefix(name, "wanbridge.@replicas.")
}

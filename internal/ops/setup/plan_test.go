package setup

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dlclark/regexp2"
)

func planFor(t *testing.T, file string, opts Options) (*Plan, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "wanbridge.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	return New(path, opts)
}

func mustPlan(t *testing.T, file string, opts Options) *Plan {
	t.Helper()
	p, err := planFor(t, file, opts)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func wantMatches(t *testing.T, pattern string, in, out []string) {
	t.Helper()
	for _, name := range slices.Concat(in, out) {
		if matched, _ := regexp2.MustCompile(pattern, 0).MatchString(name); matched != slices.Contains(in, name) {
			t.Errorf("%s matches %q: %v", pattern, name, matched)
		}
	}
}

const hub = `
clusters:
  hub: {uri: "amqp://spokes:${UNSET_PASSWORD}@hub/v", local: {username: hub, password: c4nary}, management: "http://hub"}
  a: {uri: "${UNSET_URI}"}
  b: {uri: "amqp://u:c4nary@b"}
links:
  - {name: up, from: {cluster: a, queue: out}, to: {cluster: hub, queue: in}}
  - {name: down, from: {cluster: hub, exchange: x.y, bindings: ["#"]}, to: {cluster: b, queue: in}, run_at: destination, buffer: {max_length: 5}}
  - {name: own, from: {cluster: hub, exchange: z, bindings: ["#"]}, to: {cluster: b, queue: in}}
  - {name: all, from: {cluster: hub, queue_pattern: "^jobs|r$", except: [skip]}, to: {cluster: a}}
`

func TestEachUserGetsWhatAllItsSitesNeedAndNoMore(t *testing.T) {
	p := mustPlan(t, hub, Options{Site: "hub"})
	if len(p.Permissions) != 2 || p.Permissions[0].User != "hub" || p.Permissions[1].User != "spokes" {
		t.Fatalf("%+v", p.Permissions)
	}
	own, spokes := p.Permissions[0], p.Permissions[1]
	wantMatches(t, spokes.Configure, []string{"in", "wanbridge.down", "wanbridge.down.parked"}, []string{"x.y", "inn", "wanbridge.down2", "wanbridge.own"})
	wantMatches(t, spokes.Read, []string{"x.y"}, []string{"xzy", "z", "in"})
	wantMatches(t, own.Read, []string{"jobs.1", "timer", "wanbridge.all_jobs-1_0123456789ab.parked"}, []string{"my.jobs", "jobs.skip", "wanbridge.other", "wanbridge.all_of_them"})
	if script, _ := p.Script(); strings.Contains(script, "c4nary") {
		t.Errorf("a password is shown:\n%s", script)
	}
}

func TestShieldsLeaveOutABufferWithAPolicyOfItsOwn(t *testing.T) {
	p := mustPlan(t, hub, Options{Site: "hub", OwnPolicy: []string{"own"}})
	if len(p.Policies) != 3 || p.Policies[0].Definition["max-length"] != int64(5) || !p.Policies[2].Operator {
		t.Fatalf("%+v", p.Policies)
	}
	wantMatches(t, p.Policies[0].Pattern, []string{"wanbridge.down"}, []string{"wanbridge.down.parked"})
	wantMatches(t, p.Policies[1].Pattern, []string{"wanbridge.down.parked", "wanbridge.own.parked", "wanbridge.own2"}, []string{"wanbridge.down", "wanbridge.own", "in"})
	wantMatches(t, p.Policies[2].Pattern, []string{"wanbridge.down"}, []string{"wanbridge.own"})
}

func TestWhatAVariableOrAFileHidesIsNeverGuessed(t *testing.T) {
	const rest = "  b: {uri: 'amqp://u:p@b'}\nlinks: [{name: l, from: {cluster: a, queue: %s}, to: {cluster: b, queue: in}}]"
	for _, c := range []struct{ cluster, queue, want string }{
		{`uri: "${UNSET}"`, "out", "not set"},
		{`uri: "amqp://u:p@a", local: {uri: "${UNSET}"}`, "out", "not set"},
		{`uri: "amqp://u:p@a", management: "${UNSET}"`, "out", "not set"},
		{`uri: "amqp://u:p@a"`, `out, declare: "${UNSET}"`, "not set"},
		{`uri: "amqp://u:p@a/${UNSET}"`, "out", "not set"},
		{`uri: "amqp://u:p@a"`, `"${UNSET}"`, "not set"},
		{`uri: "amqp://${UNSET}:p@a"`, "out", "does not show the user"},
		{`uri: "amqp://a", username: "${UNSET}", password: p`, "out", "does not show the user"},
		{`uri: "amqp://a", username_file: missing, password: p`, "out", "does not show the user"},
	} {
		file := "clusters:\n  a: {" + c.cluster + "}\n" + strings.Replace(rest, "%s", c.queue, 1)
		if p, err := planFor(t, file, Options{Site: "a"}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s, %s: %+v, %v", c.cluster, c.queue, p, err)
		}
		if strings.Contains(c.want, "user") {
			if p := mustPlan(t, file, Options{Site: "a", Users: map[string]string{"a": "given"}}); p.Permissions[0].User != "given" {
				t.Errorf("%+v", p.Permissions)
			}
		}
	}
}

func TestNamesStayTextInTheScript(t *testing.T) {
	const user, vhost, queue = "-n '$(echo no)\n`echo no`", "a'b; echo no", "(q|.*)\n{username}"
	p := mustPlan(t, `
clusters:
  a: {uri: "amqp://a", username: "-n '$(echo no)\n`+"`echo no`"+`", password: p}
  b: {uri: "amqp://u:p@b"}
links: [{name: l, from: {cluster: b, queue: out}, to: {cluster: a, vhost: "a'b; echo no", queue: "(q|.*)\n{username}"}}]`, Options{Site: "a"})
	script, _ := p.Script()
	output, err := exec.Command("sh", "-c", "rabbitmqctl() { printf '[%s]' \"$@\"; }\n"+script).CombinedOutput()
	g := p.Permissions[0]
	if want := "[" + strings.Join([]string{"set_permissions", "--vhost=" + vhost, "--", user, g.Configure, g.Write, "^$"}, "][") + "]"; err != nil || string(output) != want {
		t.Errorf("got %s (%v), want %s", output, err, want)
	}
	wantMatches(t, g.Configure, []string{queue}, []string{"q", "other"})
}

func TestReplicasMayCountEachOtherOnlyAtTheirOwnBroker(t *testing.T) {
	const pulls = `
clusters: {eu: {uri: "amqp://u:p@eu"}, us: {uri: "amqp://u:p@us"}}
defaults: {run_at: destination}
links:
  - {name: a, from: {cluster: eu, queue: a}, to: {cluster: us, queue: a}}
  - {name: b, from: {cluster: eu, queue: b}, to: {cluster: us, queue: b}}
`
	queue := []string{"wanbridge.@replicas.0123456789abcdef"}
	own, far := mustPlan(t, pulls, Options{Site: "us"}).Permissions[0], mustPlan(t, pulls, Options{Site: "eu"}).Permissions[0]
	wantMatches(t, own.Configure, queue, nil)
	wantMatches(t, own.Read, queue, nil)
	wantMatches(t, far.Configure, nil, queue)
}

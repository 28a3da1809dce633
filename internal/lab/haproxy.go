package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// HAProxy balances TCP connections over backends, round robin, and returns its address.
func HAProxy(t T, backends ...string) string {
	t.Helper()
	address := FreeAddress()
	var config strings.Builder
	fmt.Fprintf(&config, `global
  maxconn 256
listen brokers
  bind %s
  mode tcp
  balance roundrobin
  option redispatch
  timeout connect 5s
  timeout client 1h
  timeout server 1h
`, address)
	for i, backend := range backends {
		fmt.Fprintf(&config, "  server node%d %s check inter 1s fall 1 rise 1\n", i+1, backend)
	}
	path := filepath.Join(TempDir(t), "haproxy.cfg")
	Must(t, os.WriteFile(path, []byte(config.String()), 0o600))

	program := "haproxy"
	if dirOf(program) == "" {
		program = "/usr/sbin/haproxy" // not on an ordinary user's PATH
	}
	process, err := StartProcess(exec.Command(program, "-db", "-f", path))
	if err != nil {
		t.Fatalf("%v: install HAProxy, for example with `sudo apt-get install haproxy`", err)
	}
	t.Cleanup(process.Kill)
	Until(t, "HAProxy to listen", func() error { return listening(address) })
	return address
}

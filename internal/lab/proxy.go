package lab

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

// Proxy is a running proxy that asks for a login.
type Proxy struct {
	Address string
	logPath string
}

// HTTPProxy starts Tinyproxy.
func HTTPProxy(t T, user, password string) Proxy {
	t.Helper()
	address, path := FreeAddress(), filepath.Join(TempDir(t), "tinyproxy.conf")
	host, port, _ := net.SplitHostPort(address)
	Must(t, os.WriteFile(path, fmt.Appendf(nil, "Listen %s\nPort %s\nTimeout 600\nBasicAuth %s %s\n", host, port, user, password), 0o600))
	return startProxy(t, address, exec.Command("tinyproxy", "-d", "-c", path))
}

// SOCKSProxy starts MicroSocks.
func SOCKSProxy(t T, user, password string) Proxy {
	t.Helper()
	address := FreeAddress()
	host, port, _ := net.SplitHostPort(address)
	return startProxy(t, address, exec.Command("microsocks", "-i", host, "-p", port, "-u", user, "-P", password))
}

func startProxy(t T, address string, cmd *exec.Cmd) Proxy {
	t.Helper()
	p := Proxy{Address: address, logPath: filepath.Join(TempDir(t), "log")}
	log, err := os.Create(p.logPath)
	Must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	process, err := StartProcess(cmd)
	if err != nil {
		t.Fatalf("%v: install the proxies, for example with `sudo apt-get install tinyproxy-bin microsocks`", err)
	}
	t.Cleanup(process.Kill)
	Until(t, "the proxy to listen", func() error { return listening(address) })
	return p
}

// Log returns what the proxy has logged, which names the address of each connection that it was asked for.
func (p Proxy) Log() string {
	log, _ := os.ReadFile(p.logPath)
	return string(log)
}

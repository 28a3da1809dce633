//go:build line

package line

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

const proxyUser, proxyPassword = "bridge", "canary-4711"

// behindTLS returns the address of a TLS server that passes its connections on to a proxy, and the authority to trust.
func behindTLS(t *testing.T, proxy lab.Proxy) (address, caFile string) {
	pki := lab.NewPKI(t)
	files := pki.Issue(t, lab.Certificate{Name: "proxy"})
	pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	lab.Must(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
	lab.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if server, err := net.Dial("tcp", proxy.Address); err == nil {
				go pass(server, client)
				go pass(client, server)
			}
		}
	}()
	return listener.Addr().String(), pki.CAFile
}

func wantAskedFor(t *testing.T, proxy lab.Proxy, addresses ...string) {
	t.Helper()
	for _, address := range addresses {
		lab.Eventually(t, "the proxy to log "+address, func() bool { return strings.Contains(proxy.Log(), address) })
	}
}

func TestProxyCarriesEveryConnectionWithTLSFromEndToEnd(t *testing.T) {
	t.Parallel()
	for scheme, start := range map[string]func(lab.T, string, string) lab.Proxy{"http": lab.HTTPProxy, "https": lab.HTTPProxy, "socks5": lab.SOCKSProxy} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			s, proxy, ledger := newSites(t, shape(0, false)), start(t, proxyUser, proxyPassword), lab.NewLedger()
			address, more := proxy.Address, ""
			if scheme == "https" {
				var caFile string
				address, caFile = behindTLS(t, proxy)
				more = fmt.Sprintf("tls: {ca_file: %q}", caFile)
			}
			passwordFile := filepath.Join(t.TempDir(), "password")
			lab.Must(t, os.WriteFile(passwordFile, []byte("canary-wrong"), 0o600))
			broker, api := s.line.Route(usNode.AMQPS), s.line.Route(strings.TrimPrefix(usNode.Management, "http://"))
			running := sidecar.Start(t, fmt.Sprintf(`
clusters:
  eu: {uri: %q}
  us:
    uri: amqps://guest:guest@%s/%s
    tls: {ca_file: %q, server_name: localhost}
    management: http://guest:guest@%s
    proxy: {url: "%s://%s", username: %s, password_file: %q, %s}
links: [{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in}}]
`, s.eu.URI(), broker, s.us.Name, usNode.PKI.CAFile, api, scheme, address, proxyUser, passwordFile, more))

			if link := running.WaitState("move", "down"); !strings.Contains(link.Reason, "proxy") || !strings.Contains(link.Remedy, "proxy's login") {
				t.Errorf("with a wrong password for the proxy, the link says %q and %q", link.Reason, link.Remedy)
			}
			lab.Must(t, os.WriteFile(passwordFile, []byte(proxyPassword), 0o600))
			s.eu.Send(ledger, "out", 200)
			s.us.Receive("in", ledger)
			ledger.WantExactlyOnce(t)

			check := running.Run("check", "--online")
			if check.Code != 0 {
				t.Errorf("check --online: %+v", check)
			}
			wantAskedFor(t, proxy, broker, api)
			if all := running.Log() + running.Get("/api/links") + check.Stdout + check.Stderr; strings.Contains(all, "canary") {
				t.Errorf("the proxy's password is shown:\n%s", all)
			}
		})
	}
}

func TestProxyFromTheEnvironmentObeysNoProxy(t *testing.T) {
	s, proxy := newSites(t, shape(0, false)), lab.HTTPProxy(t, proxyUser, proxyPassword)
	broker, file := s.line.Route(usNode.AMQP), s.file("proxy: environment")
	host, _, _ := net.SplitHostPort(broker)
	t.Setenv("HTTPS_PROXY", "http://"+proxyUser+":"+proxyPassword+"@"+proxy.Address)

	t.Setenv("NO_PROXY", host)
	direct := sidecar.Start(t, file)
	direct.WaitRunning()
	direct.Stop()
	if strings.Contains(proxy.Log(), broker) {
		t.Error("a host in NO_PROXY was reached through the proxy")
	}

	t.Setenv("NO_PROXY", "other.example")
	sidecar.Start(t, file).WaitRunning()
	wantAskedFor(t, proxy, broker)
}

package dial

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/lab"
)

// serve hands each connection to handle, and keeps it open until the test ends.
func serve(t *testing.T, handle func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	lab.Must(t, err)
	context.AfterFunc(t.Context(), func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			go handle(conn)
		}
	}()
	return listener.Addr().String()
}

func says(text string) func(net.Conn) {
	return func(conn net.Conn) { _, _ = io.WriteString(conn, text) }
}

func filesOf(t *testing.T, pki lab.PKI, certificate lab.Certificate) config.TLS {
	pair := pki.Issue(t, certificate)
	return config.TLS{CAFile: pki.CAFile, CertFile: pair.CertFile, KeyFile: pair.KeyFile}
}

// serveTLS demands a client certificate, says hello and never reads.
func serveTLS(t *testing.T, files config.TLS, protocols ...string) string {
	secure, err := TLSConfig(files, "")
	lab.Must(t, err)
	secure.ClientAuth, secure.ClientCAs, secure.NextProtos = tls.RequireAndVerifyClientCert, secure.RootCAs, protocols
	return serve(t, func(conn net.Conn) { says("hello")(tls.Server(conn, secure)) })
}

func overTLS(address string, files config.TLS) config.Cluster {
	return config.Cluster{AMQP: config.Service{Addresses: []config.Address{{HostPort: address, TLS: true}}, TLS: files}}
}

func overRelay(address string, files config.TLS) config.Cluster {
	return config.Cluster{Relay: config.Relay{Addresses: []string{address}, TLS: files}}
}

// greeting dials and returns the first words of the server.
func greeting(t *testing.T, d *Dialer, cluster config.Cluster, p Protocol, turn int) (string, error) {
	conn, err := d.Dial(t.Context(), cluster, p, turn)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	words := make([]byte, 16)
	n, err := conn.Read(words)
	return string(words[:n]), err
}

func TestAddressesTakeTurns(t *testing.T) {
	cluster := config.Cluster{
		AMQP:   config.Service{Addresses: []config.Address{{HostPort: serve(t, says("a"))}, {HostPort: serve(t, says("b"))}}},
		Stream: config.Service{Addresses: []config.Address{{HostPort: serve(t, says("s"))}}},
	}
	for p, want := range map[Protocol]string{AMQP: "abab", Stream: "ss"} {
		var got string
		for turn := range 2 * Addresses(cluster, p) {
			word, err := greeting(t, New(nil), cluster, p, turn)
			lab.Must(t, err)
			got += word
		}
		if got != want {
			t.Errorf("reached %q, want %q", got, want)
		}
	}
}

func TestEachFailureHasItsCauseAndARemedy(t *testing.T) {
	pki, stranger := lab.NewPKI(t), lab.NewPKI(t)
	good, yesterday := filesOf(t, pki, lab.Certificate{}), time.Now().AddDate(0, 0, -1)
	untrusted := filesOf(t, stranger, lab.Certificate{})
	unverified := untrusted
	unverified.InsecureSkipVerify = true
	foreign := untrusted
	foreign.CAFile = pki.CAFile
	server := serveTLS(t, good)

	for name, c := range map[string]struct {
		want    Cause
		cluster config.Cluster
	}{
		"closed port":             {Refused, overTLS(lab.FreeAddress(), good)},
		"silent port":             {Timeout, overTLS(serve(t, func(net.Conn) {}), good)},
		"plain port":              {NotTLS, overTLS(serve(t, says("AMQP\x00\x00\x09\x01")), good)},
		"hangs up":                {HungUp, overTLS(serve(t, func(c net.Conn) { _ = c.Close() }), good)},
		"another authority":       {UnknownCA, overTLS(server, untrusted)},
		"the system's authority":  {UnknownCA, overTLS(server, config.TLS{})},
		"another name":            {WrongName, overTLS(serveTLS(t, filesOf(t, pki, lab.Certificate{Hosts: []string{"other"}})), good)},
		"expired server":          {Expired, overTLS(serveTLS(t, filesOf(t, pki, lab.Certificate{NotAfter: yesterday})), good)},
		"no client certificate":   {CertificateRefused, overTLS(server, config.TLS{CAFile: pki.CAFile})},
		"foreign client":          {CertificateRefused, overTLS(server, foreign)},
		"expired client":          {CertificateRefused, overTLS(server, filesOf(t, pki, lab.Certificate{NotAfter: yesterday}))},
		"relay, never unverified": {UnknownCA, overRelay(server, unverified)},
		"a broker for a relay":    {RelayVersion, overRelay(server, good)},
		"a relay of the future":   {RelayVersion, overRelay(serveTLS(t, good, "wanbridge-relay/2"), good)},
		"a relay that stops":      {Timeout, overRelay(serveTLS(t, good, "wanbridge-relay/1"), good)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := New(nil)
			if c.want == Timeout {
				d.timeout = 100 * time.Millisecond
			}
			_, err := greeting(t, d, c.cluster, AMQP, 0)
			if got, ok := errors.AsType[*Error](err); !ok || got.Cause != c.want || fault.Remedy(err) == "" {
				t.Errorf("got %v (%s), want %q and a remedy", err, fault.Remedy(err), c.want)
			}
		})
	}
}

func TestAFailedLookUpIsNoTimeout(t *testing.T) {
	if got := causeOf(&net.OpError{Op: "dial", Err: &net.DNSError{IsTimeout: true}}, Unreachable); got != UnknownHost {
		t.Errorf("got %q", got)
	}
}

func TestFilesAreReadAtEachDial(t *testing.T) {
	pki, d := lab.NewPKI(t), New(nil)
	files := filesOf(t, pki, lab.Certificate{})
	files.CAFile, files.ServerName = filepath.Join(t.TempDir(), "ca.pem"), "broker"
	cluster := overTLS(serveTLS(t, filesOf(t, pki, lab.Certificate{Hosts: []string{"broker"}})), files)
	if _, err := greeting(t, d, cluster, AMQP, 0); !errors.Is(err, os.ErrNotExist) || fault.Remedy(err) == "" {
		t.Errorf("with no CA file: %v", err)
	}
	lab.Must(t, os.Link(pki.CAFile, files.CAFile))
	_, err := greeting(t, d, cluster, AMQP, 0)
	lab.Must(t, err)
}

func TestCloseReleasesAWriteToAStuckPeer(t *testing.T) {
	files := filesOf(t, lab.NewPKI(t), lab.Certificate{})
	cluster := overTLS(serveTLS(t, files), files)
	cluster.TCP = config.TCP{SendBuffer: 32 << 10, ReceiveBuffer: 32 << 10}
	ctx, cancel := context.WithCancel(t.Context())
	conn, err := New(nil).Dial(ctx, cluster, AMQP, 0)
	lab.Must(t, err)
	cancel() // which must not touch the connection

	written := make(chan error)
	go func() {
		_, err := conn.Write(make([]byte, 32<<20))
		written <- err
	}()
	if runtime.GOOS == "linux" {
		lab.Eventually(t, "unsent bytes", func() bool { return conn.unsent() > 16<<10 })
		if unsent := conn.unsent(); unsent > 256<<10 {
			t.Errorf("%d bytes are in a send buffer of 32 KiB", unsent)
		}
	}
	lab.Must(t, conn.Close())
	if err := <-written; !errors.Is(err, net.ErrClosed) {
		t.Errorf("the write ended with %v", err)
	}
}

func TestNothingMoreIsSentOnceASilentPeerIsGivenUp(t *testing.T) {
	accepted := make(chan net.Conn)
	address := serve(t, func(conn net.Conn) { accepted <- conn })
	conn, err := New(nil).Dial(t.Context(), config.Cluster{AMQP: config.Service{Addresses: []config.Address{{HostPort: address}}}}, AMQP, 0)
	lab.Must(t, err)
	peer := <-accepted
	lab.Must(t, conn.SetDeadline(time.Now().Add(200*time.Millisecond)))
	written, _ := conn.Write(make([]byte, 32<<20)) // until the buffers are full
	if sent := conn.Sent(); sent <= 0 || sent > int64(written) || runtime.GOOS == "linux" && sent == int64(written) {
		t.Errorf("%d bytes count as sent, of %d that were written and are partly still in the kernel", sent, written)
	}
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the read ended with %v", err)
	}
	lab.Must(t, conn.Close())
	if arrived, err := io.Copy(io.Discard, peer); err == nil {
		t.Errorf("%d of %d bytes arrived, and no reset", arrived, written)
	}
}

func write(t *testing.T, content string) string {
	file := filepath.Join(t.TempDir(), "file")
	lab.Must(t, os.WriteFile(file, []byte(content), 0o600))
	return file
}

func TestCredentials(t *testing.T) {
	for want, login := range map[string]config.Login{
		"u:inline":  {Username: "u", Password: config.NewSecret("inline")},
		"v: spaced": {Username: "u", UsernameFile: write(t, "v\n"), PasswordFile: write(t, " spaced\r\n")},
		":token":    {Password: config.NewSecret("inline"), TokenFile: write(t, "token")},
	} {
		if username, password, err := Credentials(login); username+":"+password.Reveal() != want || err != nil {
			t.Errorf("got %q, %q, %v; want %q", username, password.Reveal(), err, want)
		}
	}
	for _, file := range []string{write(t, "\n"), filepath.Join(t.TempDir(), "missing")} {
		if _, _, err := Credentials(config.Login{PasswordFile: file}); fault.Remedy(err) == "" || !strings.Contains(err.Error(), file) {
			t.Errorf("got %v, want the file's name and a remedy", err)
		}
	}
}

func TestExpiryIsTheEarliestInEachFile(t *testing.T) {
	pki, soon := lab.NewPKI(t), time.Now().Add(time.Hour).Truncate(time.Second)
	var chain []byte
	for _, file := range []string{pki.CAFile, pki.CAKeyFile, pki.Issue(t, lab.Certificate{NotAfter: soon}).CertFile} {
		content, err := os.ReadFile(file)
		lab.Must(t, err)
		chain = slices.Concat(chain, content)
	}
	files := config.TLS{CAFile: write(t, "not PEM"), CertFile: write(t, string(chain))}
	if expiry, err := Expiry(files); err == nil || len(expiry) != 1 || !expiry[files.CertFile].Equal(soon) {
		t.Errorf("got %v and %v, want %v and an error for the CA file", expiry, err, soon)
	}
}

package dial

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
	socks "golang.org/x/net/proxy"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
)

// proxyFor returns the proxy that leads to an address. One with no address of its own stands for none.
func proxyFor(proxy config.Proxy, address string) (config.Proxy, error) {
	if !proxy.Environment {
		return proxy, nil
	}
	environment := httpproxy.FromEnvironment()
	proxyURL := environment.HTTPSProxy
	if proxyURL == "" || exempt(address, environment.NoProxy) {
		return config.Proxy{}, nil
	}
	if !strings.Contains(proxyURL, "://") {
		proxyURL = "http://" + proxyURL
	}
	// httpproxy would take a URL that it cannot parse for no proxy at all.
	proxy, err := config.ParseProxy(proxyURL)
	if err != nil { // not passed on, in case it quotes a part of the password
		return config.Proxy{}, fault.With(errors.New("HTTPS_PROXY is not the URL of a proxy"),
			"Set it to a URL such as http://user:password@proxy.example:3128, with special characters escaped.")
	}
	return proxy, nil
}

// exempt reports whether an address is loopback, or matches noProxy, the value of NO_PROXY.
func exempt(address, noProxy string) bool {
	rules := httpproxy.Config{HTTPSProxy: "any", NoProxy: noProxy}
	chosen, err := rules.ProxyFunc()(&url.URL{Scheme: "https", Host: address})
	return chosen == nil && err == nil
}

// throughProxy has a proxy connect to an address, whose name the proxy resolves.
func (d *Dialer) throughProxy(ctx context.Context, proxy config.Proxy, address string, options config.TCP) (*directConn, error) {
	user, password, err := Credentials(proxy.Login)
	if err != nil {
		return nil, err
	}
	conn, err := d.reachProxy(ctx, proxy, options)
	if err != nil {
		return nil, fmt.Errorf("reach the proxy: %w", err)
	}
	// A proxy's own connect may take as long as ours.
	err = within(ctx, 2*d.timeout, conn, func() error {
		if proxy.SOCKS {
			return askSOCKS(conn.Conn, address, user, password)
		}
		return askHTTP(conn.Conn, address, user, password)
	})
	if err != nil {
		_ = conn.Close()
		return nil, failure(address, ProxyDeclined, fmt.Errorf("proxy %s: %w", proxy.Address.HostPort, err))
	}
	conn.address = address
	return conn, nil
}

func (d *Dialer) reachProxy(ctx context.Context, proxy config.Proxy, options config.TCP) (*directConn, error) {
	if !proxy.Address.TLS {
		return d.openSocket(ctx, proxy.Address.HostPort, options)
	}
	secure, err := TLSConfig(proxy.TLS, hostOf(proxy.Address.HostPort))
	if err != nil {
		return nil, err
	}
	conn, err := d.openSocket(ctx, proxy.Address.HostPort, options)
	if err != nil {
		return nil, err
	}
	return conn, d.handshake(ctx, conn, secure)
}

// maxProxyAnswer bounds the head of an HTTP proxy's answer.
const maxProxyAnswer = 64 << 10

// askHTTP may read ahead, since no broker, relay or management API speaks before its client does.
func askHTTP(conn net.Conn, address, user string, password config.Secret) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user != "" {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"+password.Reveal())))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	answer, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxProxyAnswer)), request) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return err
	}
	if answer.StatusCode/100 != 2 {
		return fmt.Errorf("%d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
	}
	return nil
}

func askSOCKS(conn net.Conn, address, user string, password config.Secret) error {
	var login *socks.Auth
	if user != "" {
		login = &socks.Auth{User: user, Password: password.Reveal()}
	}
	client, err := socks.SOCKS5("tcp", conn.RemoteAddr().String(), login, connected{conn})
	if err != nil {
		return err
	}
	_, err = client.Dial("tcp", address)
	return err
}

// connected gives the SOCKS client the connection that is already open.
type connected struct{ conn net.Conn }

func (c connected) Dial(_, _ string) (net.Conn, error) { return c.conn, nil }

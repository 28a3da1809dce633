package dashboard

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestALoopbackListenerAnswersOnlyToItsOwnNames(t *testing.T) {
	t.Parallel()
	o := options()
	o.AllowedHosts = []string{"Proxy.example"}
	address := serve(t, o)
	for host, code := range map[string]int{
		"localhost:9720": 200, "LOCALHOST.": 200, "127.0.0.1": 200, "[::1]:9720": 200, "192.0.2.7:9720": 200, "proxy.example:443": 200,
		"other.example": 421, "localhost.other.example:9720": 421, "127.0.0.1.other.example": 421,
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/api/links", nil)
		if err != nil {
			t.Fatal(err)
		}
		request.Host = host
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		if _ = response.Body.Close(); response.StatusCode != code {
			t.Errorf("Host: %s gets %d, want %d", host, response.StatusCode, code)
		}
	}
}

func TestAnOpenListenerAnswersToAnyNameUntilSomeAreAllowed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		ip      net.IP
		allowed []string
		code    int
	}{{net.IPv4zero, nil, 404}, {net.IPv4zero, []string{"proxy.example"}, 421}, {net.IPv6loopback, nil, 421}} {
		answer := httptest.NewRecorder()
		checkHost(Options{AllowedHosts: c.allowed}, &net.TCPAddr{IP: c.ip}, http.NotFoundHandler()).
			ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://wanbridge-eu:9720/metrics", nil))
		if answer.Code != c.code {
			t.Errorf("%+v: got %d", c, answer.Code)
		}
	}
}

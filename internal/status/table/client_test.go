package table

import (
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func TestAPasswordGoesInClearOnlyWhereTheAddressSaysSo(t *testing.T) {
	login := Options{Login: config.Login{Username: "ops"}}
	for _, c := range []struct {
		address string
		options Options
		scheme  string // none if it is refused
	}{
		{"bridge.example:9720", Options{}, "http"},
		{"bridge.example:9720", login, ""},
		{"ops:secret@bridge.example:9720", Options{}, ""},
		{"http://bridge.example:9720", login, "http"},
		{"127.0.0.1:9720", login, "http"},
		{"bridge.example:9720", Options{Login: login.Login, TLS: config.TLS{CAFile: "ca.pem"}}, "https"},
	} {
		if got, err := sidecarURL(c.address, c.options); (err != nil) != (c.scheme == "") || err == nil && got.Scheme != c.scheme {
			t.Errorf("%s: got %v, %v; want the scheme %q", c.address, got, err, c.scheme)
		}
	}
}

package relay

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
)

// reason says why a connection was refused. It is a metric label.
type reason string

const (
	reasonCertificate reason = "certificate"
	reasonNotAllowed  reason = "not_allowed"
	reasonVersion     reason = "version"
	reasonHandshake   reason = "handshake"
	reasonBusy        reason = "busy"
	reasonBroker      reason = "broker"
	reasonProbe       reason = "" // a load balancer's health check, which is neither counted nor logged
)

var remedies = map[reason]string{
	reasonCertificate: "Give both sites current certificates from an authority in relay_tls.ca_file.",
	reasonNotAllowed:  "Add the name to relay.allow if the peer is one of yours.",
	reasonVersion:     "If the peer is a sidecar, upgrade the older of the two.",
	reasonHandshake:   "Check that only sidecars dial this port, and as relay.address.",
	reasonBusy:        "Run more replicas of this sidecar, and let only your sites reach the port.",
	reasonBroker:      "Check this site's broker, and its address in the file.",
}

type refusal struct {
	reason reason
	err    error
}

func (r *refusal) Error() string { return r.err.Error() }

func handshakeRefusal(reached reason, err error) *refusal {
	if known, ok := errors.AsType[*refusal](err); ok {
		return known
	}
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)
	switch {
	case reached == reasonProbe && hungUp:
	case reached == reasonProbe, hungUp, errors.Is(err, os.ErrDeadlineExceeded):
		reached = reasonHandshake
	}
	return &refusal{reached, err}
}

// refusalLog counts every refusal and logs one a minute for each reason, since anyone can cause them.
type refusalLog struct {
	log     *slog.Logger
	counter *prometheus.CounterVec
	logged  map[reason]*rate.Sometimes
}

func newRefusalLog(log *slog.Logger, reg prometheus.Registerer) *refusalLog {
	r := &refusalLog{log: log, logged: map[reason]*rate.Sometimes{}}
	r.counter = promauto.With(reg).NewCounterVec(prometheus.CounterOpts{
		Name: "wanbridge_relay_refused_connections_total",
		Help: "Connections that this site's relay did not pipe to its cluster.",
	}, []string{"reason"})
	for reason := range remedies {
		r.counter.WithLabelValues(string(reason))
		r.logged[reason] = &rate.Sometimes{Interval: time.Minute}
	}
	return r
}

func (r *refusalLog) record(peer net.Addr, refused *refusal) {
	if refused.reason == reasonProbe {
		return
	}
	r.counter.WithLabelValues(string(refused.reason)).Inc()
	r.logged[refused.reason].Do(func() {
		r.log.Warn("Relay refused a connection", "peer", peer.String(), "reason", refused.reason,
			"error", refused.err, "remedy", remedies[refused.reason])
	})
}

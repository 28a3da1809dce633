package tunnel

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Meters counts a process's relayed bytes, at either end of a tunnel.
type Meters struct {
	bytes *prometheus.CounterVec
}

// NewMeters registers the counters with reg, which may be nil.
func NewMeters(reg prometheus.Registerer) Meters {
	return Meters{promauto.With(reg).NewCounterVec(prometheus.CounterOpts{
		Name: "wanbridge_relay_bytes_total",
		Help: "Bytes to and from a cluster's relay, before and after compression.",
	}, []string{"cluster", "direction", "form"})}
}

// Meter counts the bytes of the tunnels to one cluster.
type Meter struct {
	sent, received byteCounters
}

// For returns the meter of a cluster.
func (m Meters) For(cluster string) Meter {
	direction := func(name string) byteCounters {
		return byteCounters{m.bytes.WithLabelValues(cluster, name, "plain"), m.bytes.WithLabelValues(cluster, name, "compressed")}
	}
	return Meter{sent: direction("sent"), received: direction("received")}
}

type byteCounters struct {
	plain, compressed prometheus.Counter
}

func (f byteCounters) add(plain, compressed int) {
	f.plain.Add(float64(plain))
	f.compressed.Add(float64(compressed))
}

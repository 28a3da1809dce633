package amqp091

import (
	"sync"
	"time"
)

// slowBeats is how many times longer the heartbeat interval of a connection for calls is. A broker sends no heartbeat
// while it answers a call in each half of the interval, as it does for an idle link.
const slowBeats = 5

// pinger lets a connection that only makes calls do with slow heartbeats, since each fast one costs a broker about as
// much as an idle quorum queue does. While a call waits, the broker may be silent only as long as on any other
// connection. To tell a slow answer from a dead line, the pinger asks for something that the broker answers at once.
type pinger struct {
	conn     *Conn
	interval time.Duration // the cluster's heartbeat interval

	mu      sync.Mutex
	waiting int           // calls
	idle    time.Duration // the silence that is allowed while there is none
	timer   *time.Timer
}

func newPinger(conn *Conn, interval time.Duration) *pinger {
	p := &pinger{conn: conn, interval: interval, idle: silenceFor(slowBeats * interval)}
	p.timer = time.AfterFunc(interval, p.ping)
	p.add(0)
	return p
}

// add counts the calls that begin or end. The pinger may be nil.
func (p *pinger) add(calls int) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch p.waiting += calls; p.waiting {
	case 0:
		p.timer.Stop()
		p.conn.socket.allowSilence(p.idle)
	case calls:
		p.timer.Reset(p.interval)
		p.conn.socket.allowSilence(silenceFor(p.interval))
	}
}

// ping opens and closes a channel, since the call's own channel is busy. Silence ends the connection, and so the wait.
func (p *pinger) ping() {
	ch, err := p.conn.client.Channel()
	if err != nil || ch.Close() != nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting > 0 {
		p.timer.Reset(p.interval)
	}
}

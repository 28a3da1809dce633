package session

import (
	"bufio"
	"bytes"
	"net"
	"slices"
	"testing"

	"github.com/wanbridge/wanbridge/internal/transport/tcp"
)

// twoPaths returns an end with two connections that nothing carries, so that a test decides what each takes.
func twoPaths() (c *Conn, kept, lost *path) {
	a, b := net.Pipe()
	first := Path{a, tcp.Socket{Conn: a}}
	c = newConn(first, Options{Memory: NewBudget(0)}, false)
	kept, lost = c.attach(first), c.attach(Path{b, tcp.Socket{Conn: b}})
	_, _ = c.frames(kept), c.frames(lost) // their first pings
	return c, kept, lost
}

// nextWrite returns the numbers of the segments in a connection's next write, and its ack, if any.
func nextWrite(c *Conn, p *path) (numbers []uint64, a ack) {
	for in := bufio.NewReader(bytes.NewReader(c.frames(p))); ; {
		switch f, err := readFrame(in); {
		case err != nil:
			return numbers, a
		case f.kind == kindAck:
			a = f.ack
		default:
			numbers = append(numbers, f.number)
		}
	}
}

func TestLastConnectionAtOnceResendsWhatALostOneCarried(t *testing.T) {
	c, kept, lost := twoPaths()
	c.sender.write(make([]byte, 4*maxPayload))
	for _, p := range []*path{kept, lost, kept, lost} {
		c.frames(p)
	}
	c.sender.resend(func(s *segment) bool { return s.path == kept }) // as if they were overdue
	c.drop(lost, errCut)
	if numbers, _ := nextWrite(c, kept); !slices.Equal(numbers, []uint64{1, 3}) {
		t.Errorf("it resent the segments %v", numbers)
	}
}

func TestAckIsRepeatedIfItsConnectionIsLost(t *testing.T) {
	c, kept, lost := twoPaths()
	c.receiver.add(0, []byte("x"))
	c.frames(lost)
	c.drop(lost, errCut)
	if _, a := nextWrite(c, kept); a.received != 1 {
		t.Errorf("the other connection says %+v", a)
	}
}

package lab

import (
	"encoding/json"
	"fmt"
	"os"
	"sync"
)

// AttachVariable names the environment variable that points to the file written by `make lab`.
const AttachVariable = "WANBRIDGE_LAB"

// Sites returns two nodes, named eu and us, that others may be using too: each user keeps to its
// own vhosts. They are those of a running `make lab` if AttachVariable is set, and new otherwise.
func Sites(t T) (eu, us *Node) {
	t.Helper()
	return SitesLike(t, Spec{})
}

// SitesLike is Sites with a spec for the nodes that it starts.
func SitesLike(t T, spec Spec) (eu, us *Node) {
	t.Helper()
	var nodes []*Node
	if path := os.Getenv(AttachVariable); path != "" {
		text, err := os.ReadFile(path)
		Must(t, err)
		Must(t, json.Unmarshal(text, &nodes))
	} else {
		specs := []Spec{spec, spec}
		specs[0].Name, specs[1].Name = "eu", "us"
		nodes = Start(t, specs...)
	}
	return nodes[0], nodes[1]
}

// Pool lends nodes to tests that kill them, raise alarms or change their settings.
type Pool struct {
	owner T
	turn  sync.Mutex // one borrower gathers nodes at a time, or two could each wait for the other's
	idle  chan *Node // nil stands for a node that has not been started
	named int
}

// NewPool returns a pool that starts up to size nodes, when they are first needed, and keeps them
// until owner ends.
func NewPool(owner T, size int) *Pool {
	p := &Pool{owner: owner, idle: make(chan *Node, size)}
	for range size {
		p.idle <- nil
	}
	return p
}

// Take returns count running nodes, each a cluster of its own, that only t uses until it ends.
// Call it once in a test, and undo any change of settings in a Cleanup.
func (p *Pool) Take(t T, count int) []*Node {
	t.Helper()
	nodes := make([]*Node, count)
	var missing []Spec
	p.turn.Lock()
	for i := range nodes {
		if nodes[i] = <-p.idle; nodes[i] == nil {
			p.named++
			missing = append(missing, Spec{Name: fmt.Sprintf("spare%d", p.named)})
		}
	}
	p.turn.Unlock()
	t.Cleanup(func() {
		for _, node := range nodes {
			p.idle <- node
		}
	})

	started := start(t, p.owner, missing...)
	for i, node := range nodes {
		if node == nil {
			nodes[i], started = started[0], started[1:]
		} else if !node.process.Running() {
			node.Restart(t)
		}
	}
	return nodes
}

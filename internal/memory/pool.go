package memory

import "slices"

// minStep keeps a link of small messages from asking again for each of its first few.
const minStep = 64 << 10

// Standing is how well a link has shown that it will give memory back.
type Standing int

// The standings.
const (
	Unproven Standing = iota // it has a destination, which has taken nothing lately
	Moving                   // its messages are getting through
	CutOff                   // it has no destination, or one that is blocked
)

// claim is a link as the pool sees it.
type claim struct {
	ceiling  int64 // its max_inflight_bytes
	granted  int64
	standing Standing
}

// pool is the policy by which links share memory. A link may have half of what the others leave, as the
// ports of a switch share its buffer. Busy links so converge on equal shares, and one more share stays free.
type pool struct {
	size    int64
	granted int64
	links   int
	holders int      // links that have been granted anything
	turn    *claim   // the link whose one message is outside the pool, if any
	line    []*claim // links that wait for that turn, the longest first
}

// left is what the other links leave for c.
func (p *pool) left(c *claim) int64 { return p.size - p.granted + c.granted }

// allowance is the most that c may have now. Links that are not moving may never give memory back, so they
// stay out of the last half of the pool, but for the little with which a link proves that it moves.
func (p *pool) allowance(c *claim) int64 {
	most := min(c.ceiling, p.left(c)/2)
	switch c.standing {
	case Unproven:
		most = min(most, max(p.spare(c), p.size/int64(4*p.links)))
	case CutOff:
		most = min(most, p.spare(c))
	case Moving:
	}
	return max(most, 0)
}

// spare is what c could have, and still leave half of the pool free.
func (p *pool) spare(c *claim) int64 { return p.left(c) - p.size/2 }

// meagre is the share below which a link that moves is being starved: a quarter of an even one.
func (p *pool) meagre() int64 { return p.size / int64(4*max(p.holders, 1)) }

// request reports whether a link that holds so much may take a message, and grants the room for it.
// A link whose only message does not fit joins the line, and must ask again or leave it.
func (p *pool) request(c *claim, held, size int64) bool {
	if p.turn == c {
		return held == 0
	}
	need, most := held+size, p.allowance(c)
	switch {
	case c.standing == CutOff && held == 0:
		most = max(most, min(need, p.spare(c)))
	case held == 0, c.standing == Unproven && held <= size: // a second message can show that the first is poison
		most = max(most, min(need, p.left(c)))
	}
	switch {
	case need <= most:
		p.grant(c, max(c.granted, min(most, max(2*need, minStep))))
	case held > 0 || c.standing == CutOff:
		p.leaveLine(c)
		return false
	case p.turn == nil && (len(p.line) == 0 || p.line[0] == c):
		p.turn = c
		p.grant(c, 0)
	default:
		if !p.waits(c) {
			p.line = append(p.line, c)
		}
		return false
	}
	p.leaveLine(c)
	return true
}

// overdraw grants room beyond the pool. A quarter more only makes the garbage collector work harder.
func (p *pool) overdraw(c *claim, need int64, atAnyCost bool) bool {
	if !atAnyCost && need > p.left(c)+p.size/4 {
		return false
	}
	p.grant(c, max(c.granted, need))
	p.leaveLine(c)
	return true
}

func (p *pool) grant(c *claim, bytes int64) {
	if c.granted == 0 && bytes > 0 {
		p.holders++
	} else if c.granted > 0 && bytes == 0 {
		p.holders--
	}
	p.granted += bytes - c.granted
	c.granted = bytes
}

func (p *pool) waits(c *claim) bool { return slices.Contains(p.line, c) }

func (p *pool) leaveLine(c *claim) {
	p.line = slices.DeleteFunc(p.line, func(other *claim) bool { return other == c })
}

func (p *pool) endTurn(c *claim) {
	if p.turn == c {
		p.turn = nil
	}
}

// next returns the link that may take the turn now, or nil.
func (p *pool) next() *claim {
	if p.turn != nil || len(p.line) == 0 {
		return nil
	}
	return p.line[0]
}

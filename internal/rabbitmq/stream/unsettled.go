package stream

import (
	"cmp"
	"slices"
	"time"
)

// unsettled is the deliveries that a link has yet to settle, oldest first. Their tags are their offsets
// plus one.
type unsettled struct {
	entries []delivered // the first is never settled
	holes   int         // entries that were settled out of turn; never more than half of them
}

type delivered struct {
	offset  uint64
	written int64 // in Unix milliseconds
	settled bool
}

func (u *unsettled) len() int { return len(u.entries) - u.holes }

func (u *unsettled) add(offset uint64, written time.Time) {
	u.entries = append(u.entries, delivered{offset: offset, written: written.UnixMilli()})
}

// oldest is false when everything is settled.
func (u *unsettled) oldest() (offset uint64, written time.Time, ok bool) {
	if len(u.entries) == 0 {
		return 0, time.Time{}, false
	}
	return u.entries[0].offset, time.UnixMilli(u.entries[0].written), true
}

func (u *unsettled) settleThrough(tag uint64) {
	for len(u.entries) > 0 && (u.entries[0].offset < tag || u.entries[0].settled) {
		if u.entries[0].settled {
			u.holes--
		}
		u.entries = u.entries[1:]
	}
	// Any number of messages can pass one that is waiting to be parked.
	if u.holes > len(u.entries)/2 {
		u.entries, u.holes = slices.DeleteFunc(u.entries, func(d delivered) bool { return d.settled }), 0
	}
}

func (u *unsettled) settleOne(tag uint64) {
	i, found := slices.BinarySearchFunc(u.entries, tag-1, func(d delivered, offset uint64) int { return cmp.Compare(d.offset, offset) })
	if !found || u.entries[i].settled {
		return
	}
	u.entries[i].settled = true
	u.holes++
	u.settleThrough(0) // settles no more, but drops what is settled
}

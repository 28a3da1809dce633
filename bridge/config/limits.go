package config

import (
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// Limits on what a file stands for. Those on its text are in yamldoc.
const (
	maxLinks = 50_000 // with between and lists of clusters written out
	// maxTable is far above any real set of headers or arguments, all of which must fit in one frame.
	maxTable = 1000
	// maxLinkBytes bounds the links together, each with its own copy of its clusters and of the defaults.
	// A usual link has 2 KiB.
	maxLinkBytes = 256 << 20
)

// admit reports whether the file has room for the links of an entry, and counts them.
func (ld *loader) admit(e *linkEntry) bool {
	count, size := len(e.sources)*len(e.destinations), e.at.Size()+ld.defaultsSize
	for _, list := range []*yamldoc.Value{e.at.Get("between"), e.at.Get("from").Get("cluster"), e.at.Get("to").Get("cluster")} {
		size -= list.Size() // a link has only two of them
	}
	ld.linkBytes += count * size
	for _, name := range e.sources {
		ld.linkBytes += len(e.destinations) * ld.clusters[name].size
	}
	for _, name := range e.destinations {
		ld.linkBytes += len(e.sources) * ld.clusters[name].size
	}
	switch links := ld.root.Get("links"); {
	case len(ld.links)+count > maxLinks:
		links.Errorf("more than %d links; use patterns, or split the file by site", maxLinks)
	case ld.linkBytes > maxLinkBytes:
		links.Errorf("written out for each link, the bindings, defaults and clusters take more than %d MiB; shorten the longest of them, or split the file by site", maxLinkBytes>>20)
	default:
		return true
	}
	ld.full = true
	return false
}

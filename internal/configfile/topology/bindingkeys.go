package topology

import (
	"slices"
	"strings"
)

// Keys are binding keys, read as a topic exchange would. The zero value takes every message.
type Keys struct {
	words [][]string
}

// NewKeys returns the messages that any of the keys selects.
func NewKeys(keys ...string) (k Keys) {
	for _, key := range keys {
		if key == "#" {
			return Keys{}
		}
		k.words = append(k.words, strings.Split(key, "."))
	}
	return k
}

// overlap reports whether some routing key matches both. It gives up when steps run out.
func (k Keys) overlap(other Keys, steps *int) bool {
	if k.words == nil || other.words == nil {
		return true
	}
	for _, a := range k.words {
		for _, b := range other.words {
			if *steps -= len(a) + len(b); *steps <= 0 {
				return false
			}
			if intersect(a, b) {
				return true
			}
		}
	}
	return false
}

// intersect reports whether two patterns match a common key.
func intersect(a, b []string) bool {
	// Words at either end must agree, until a # is met.
	for len(a) > 0 && len(b) > 0 && a[0] != "#" && b[0] != "#" {
		if !compatible(a[0], b[0]) {
			return false
		}
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] != "#" && b[len(b)-1] != "#" {
		if !compatible(a[len(a)-1], b[len(b)-1]) {
			return false
		}
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	switch openA, openB := slices.Contains(a, "#"), slices.Contains(b, "#"); {
	case openA && openB:
		return true // each # takes in the other's middle
	case openA:
		return containsInOrder(b, a)
	case openB:
		return containsInOrder(a, b)
	}
	return len(a) == len(b)
}

func compatible(a, b string) bool { return a == b || a == "*" || b == "*" }

// containsInOrder reports whether fixed has the runs of words that lie between the #s of open.
func containsInOrder(fixed, open []string) bool {
	for len(open) > 0 {
		n := slices.Index(open, "#")
		if n < 0 {
			n = len(open)
		}
		for len(fixed) >= n && !slices.EqualFunc(fixed[:n], open[:n], compatible) {
			fixed = fixed[1:]
		}
		if len(fixed) < n {
			return false
		}
		fixed, open = fixed[n:], open[min(n+1, len(open)):]
	}
	return true
}

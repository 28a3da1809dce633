package sidecar

import (
	"fmt"
	"slices"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// Replicas are sidecars with one file and site.
type Replicas []*Sidecar

// Split returns how many links each replica runs.
func (r Replicas) Split() []int {
	split := make([]int, len(r))
	for i, s := range r {
		for _, link := range s.Status().Links {
			if link.State == "running" {
				split[i]++
			}
		}
	}
	return split
}

// HandOvers counts the links that the replicas have given up since they started.
func (r Replicas) HandOvers() (count int64) {
	for _, s := range r {
		for _, link := range s.Status().Links {
			count += link.HandOvers
		}
	}
	return count
}

// WaitSplit waits until each replica runs as many links as given.
func (r Replicas) WaitSplit(want ...int) {
	r[0].t.Helper()
	lab.Until(r[0].t, fmt.Sprint("the links to be split ", want), func() error {
		if got := r.Split(); !slices.Equal(got, want) {
			return fmt.Errorf("they are split %v", got)
		}
		return nil
	})
}

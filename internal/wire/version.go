// Package wire holds what the protocol packages below it share.
package wire

import (
	"fmt"
	"slices"
)

// Version is the version that a broker reports, such as "4.2.5". One that cannot be read counts as 0.0.0.
type Version string

// AtLeast compares the version with a major, and perhaps a minor and a patch number.
func (v Version) AtLeast(numbers ...int) bool { return slices.Compare(v.numbers(), numbers) >= 0 }

// Is reports whether the version starts with these numbers: 3.13.7 is 3, and is 3.13.
func (v Version) Is(numbers ...int) bool { return slices.Equal(v.numbers()[:len(numbers)], numbers) }

func (v Version) numbers() []int {
	n := make([]int, 3)
	_, _ = fmt.Sscanf(string(v), "%d.%d.%d", &n[0], &n[1], &n[2]) // what is unreadable stays 0
	return n
}

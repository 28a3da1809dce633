package wire

import "testing"

func TestVersionsAreComparedByNumber(t *testing.T) {
	for _, c := range []struct {
		version     Version
		numbers     []int
		atLeast, is bool
	}{
		{"3.13.7", []int{3}, true, true},
		{"3.13.7", []int{3, 13}, true, true},
		{"3.13.7", []int{3, 1}, true, false},
		{"3.9.29", []int{3, 13}, false, false},
		{"4.2.10", []int{4, 2, 5}, true, false},
		{"4.2.4", []int{4, 2, 5}, false, false},
		{"4.3.0-rc.1", []int{4, 3, 0}, true, true},
		{"30.0.0", []int{3}, true, false},
		{"", []int{3}, false, false},
	} {
		if atLeast, is := c.version.AtLeast(c.numbers...), c.version.Is(c.numbers...); atLeast != c.atLeast || is != c.is {
			t.Errorf("%q against %v: AtLeast %t, Is %t", c.version, c.numbers, atLeast, is)
		}
	}
}

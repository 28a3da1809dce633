package limit

import (
	"errors"
	"fmt"
	"regexp/syntax"
)

const (
	maxPattern = 16 << 10 // bytes: room for a list of a thousand names
	// maxProgram bounds a pattern with its repetitions written out, which is how it is compiled. A name has 255 bytes at most.
	maxProgram = 2 * maxPattern
)

// ErrLargePattern is wrapped by the error for a regular expression that is past a limit.
var ErrLargePattern = errors.New("the pattern is too large")

// Pattern returns an error unless regexp.Compile accepts the pattern, and needs little memory for it.
func Pattern(pattern string) error {
	if len(pattern) > maxPattern {
		return fmt.Errorf("%w: it has more than %d bytes", ErrLargePattern, maxPattern)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err == nil && writtenOut(parsed) > maxProgram {
		return fmt.Errorf("%w: with its repetitions written out it has more than %d characters", ErrLargePattern, maxProgram)
	}
	return err
}

// writtenOut cannot overflow, since the parser allows nested repetitions only up to a product of 1000.
func writtenOut(re *syntax.Regexp) (size int) {
	if re.Op == syntax.OpLiteral {
		return len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += writtenOut(sub)
	}
	return max(size, 1) * max(re.Min, re.Max, 1)
}

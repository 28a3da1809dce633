package limit

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
)

func TestReadAllStopsJustPastItsLimit(t *testing.T) {
	const most = 12 << 10 // where a piece ends
	for _, size := range []int{0, 1, most - 1, most, most + 1} {
		text := strings.Repeat("abc", size)[:size]
		data, err := ReadAll(iotest.HalfReader(strings.NewReader(text)), most)
		if tooLarge := errors.Is(err, SizeError{most}); tooLarge != (size > most) || !tooLarge && string(data) != text {
			t.Errorf("of %d bytes: got %d, %v", size, len(data), err)
		}
	}
	if _, err := ReadAll(rand.NewChaCha8([32]byte{}), most); !errors.Is(err, SizeError{most}) {
		t.Errorf("of endless input: %v", err)
	}
}

//go:build slow

package test

import (
	"fmt"
	"testing"
)

func TestSlowManyGeneratedMessagesArriveOrAreParked(t *testing.T) {
	for seedNumber := 2; seedNumber <= 4; seedNumber++ {
		t.Run(fmt.Sprint("seed ", seedNumber), func(t *testing.T) { generatedMessages(t, seedNumber, 450) })
	}
}

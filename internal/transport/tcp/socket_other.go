//go:build !linux

package tcp

import (
	"errors"
	"time"
)

func (Socket) setCongestion(string) error { return errors.ErrUnsupported }

func (Socket) LimitUnsent(int) {}

func (Socket) Unsent() int { return 0 }

func (Socket) Stats() Stats { return Stats{} }

func (Socket) wakeFrom(int) bool { return false }

func (Socket) silence() time.Duration { return 0 }

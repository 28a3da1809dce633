//go:build !linux

package tcp

import "errors"

func (Socket) setCongestion(string) error { return errors.ErrUnsupported }

func (Socket) LimitUnsent(bool) {}

func (Socket) Unsent() int { return 0 }

func (Socket) Stats() Stats { return Stats{} }

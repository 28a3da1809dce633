// Package fault pairs an error with what an operator can do about it.
package fault

import "errors"

type remedied struct {
	error
	remedy string
}

func (r remedied) Unwrap() error { return r.error }

// With attaches a remedy to err: one imperative sentence.
func With(err error, remedy string) error { return remedied{err, remedy} }

// Remedy returns the outermost remedy attached to err, or "".
func Remedy(err error) string {
	r, _ := errors.AsType[remedied](err)
	return r.remedy
}

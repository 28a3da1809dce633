package config

import (
	"fmt"
	"io"
)

const redacted = "<secret>"

// Secret is a password. It cannot be printed, logged or marshalled; only Reveal gives it up.
type Secret struct {
	// A pointer, because fmt prints the unexported fields of an enclosing struct without asking them.
	value *string
}

// NewSecret wraps a password.
func NewSecret(value string) Secret { return Secret{&value} }

// Reveal returns the password.
func (s Secret) Reveal() string {
	if s.value == nil {
		return ""
	}
	return *s.value
}

// Format hides the password from every fmt verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText hides the password from JSON, YAML and slog.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }

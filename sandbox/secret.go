package sandbox

import (
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/cofferdam/cofferdam/internal/redact"
)

// Secret is a credential that cannot be printed, logged or marshalled.
// The zero Secret is empty.
type Secret struct {
	// A closure, because fmt reads unexported fields by reflection.
	reveal func() string
}

// NewSecret wraps value.
func NewSecret(value string) Secret {
	return Secret{func() string { return value }}
}

// Reveal returns the value.
func (s Secret) Reveal() string {
	if s.reveal == nil {
		return ""
	}
	return s.reveal()
}

// IsZero reports whether the secret is empty.
func (s Secret) IsZero() bool { return s.Reveal() == "" }

// Format prints a mask, whatever the verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redact.Mask) }

// LogValue logs a mask.
func (Secret) LogValue() slog.Value { return slog.StringValue(redact.Mask) }

// MarshalText always fails, so that a secret in a payload is a loud mistake.
func (Secret) MarshalText() ([]byte, error) {
	return nil, errors.New("a secret cannot be marshalled")
}

// UnmarshalText lets configuration loaders fill in a Secret.
func (s *Secret) UnmarshalText(text []byte) error {
	*s = NewSecret(string(text))
	return nil
}

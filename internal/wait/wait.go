// Package wait has the ways of waiting that end with a context.
package wait

import (
	"context"
	"sync"
	"time"
)

// Sleep returns after d, or with the cause of the context's end.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// Retry calls try again after a failure that may pass, three times in all and within a second. It returns the last error.
func Retry(ctx context.Context, try func() (passing bool, err error)) error {
	for _, pause := range []time.Duration{200 * time.Millisecond, 800 * time.Millisecond} {
		if passing, err := try(); err == nil || !passing || Sleep(ctx, pause) != nil {
			return err
		}
	}
	_, err := try()
	return err
}

// Slots has room for as many holders as its capacity.
type Slots chan struct{}

// Take waits for a slot, which the caller must give back. Doing so twice is harmless.
func (s Slots) Take(ctx context.Context) (giveBack func(), err error) {
	select {
	case s <- struct{}{}:
		return sync.OnceFunc(func() { <-s }), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

package wait

import (
	"context"
	"sync"
	"sync/atomic"
)

// Lazy is a value made on first use. Unlike [sync.OnceValues], it tries again
// after an error, which may only have been one caller's cancellation.
type Lazy[T any] struct {
	once     sync.Once
	building Slots
	value    atomic.Pointer[T]
}

// Get returns the value, calling build if there is none yet. It waits for another caller's build until ctx ends.
func (l *Lazy[T]) Get(ctx context.Context, build func() (*T, error)) (*T, error) {
	if value := l.value.Load(); value != nil {
		return value, nil
	}
	l.once.Do(func() { l.building = make(Slots, 1) })
	done, err := l.building.Take(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	if value := l.value.Load(); value != nil {
		return value, nil
	}
	value, err := build()
	if err != nil {
		return nil, err
	}
	l.value.Store(value)
	return value, nil
}

package remediation

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cofferdam/cofferdam/sandbox"
)

// spare is a work sandbox in which no code of the repository or its packages has run.
type spare struct {
	*sandbox.Sandbox
	ecosystem string
	// checkout is the commit in its workspace, if it has one.
	checkout string
	// until is the last moment at which a whole fix fits in its lifetime.
	until time.Time
}

// spares keeps such sandboxes for the fixes of one repository that are still
// to come, so that those do not download the same packages again.
type spares struct {
	mu      sync.Mutex
	idle    []spare
	coming  int
	closing errgroup.Group
}

// expect adds to the fixes that are to come, or takes from them. The sandboxes
// that are then too many close in the background, while their fixes are published.
func (s *spares) expect(ctx context.Context, fixes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.coming = max(0, s.coming+fixes); len(s.idle) > s.coming; s.idle = s.idle[1:] {
		box := s.idle[0]
		s.closing.Go(func() error { return box.Close(ctx) })
	}
}

func (s *spares) put(box spare) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, box)
}

// take returns a sandbox that can serve an ecosystem, if there is one. If not, it
// closes another, so that the caller's new one does not raise the number that are open.
func (s *spares) take(ctx context.Context, ecosystem string) (box spare, ok bool) {
	s.mu.Lock()
	at := slices.IndexFunc(s.idle, func(box spare) bool { return box.ecosystem == ecosystem && time.Now().Before(box.until) })
	if i := max(at, 0); i < len(s.idle) {
		box = s.idle[i]
		s.idle = slices.Delete(s.idle, i, i+1)
	}
	s.mu.Unlock()
	if at < 0 && box.Sandbox != nil {
		err := box.Close(ctx)
		s.closing.Go(func() error { return err })
	}
	return box, at >= 0
}

// close returns when all are gone, with the first fault of any teardown.
func (s *spares) close(ctx context.Context) error {
	s.expect(ctx, math.MinInt32)
	return s.closing.Wait()
}

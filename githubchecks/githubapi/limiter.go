package githubapi

import (
	"bytes"
	"context"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	// maxInFlight is well below the 100 at which GitHub's secondary limit starts.
	maxInFlight = 8
	// GitHub allows 80 new things a minute, and asks for a second between writes.
	writeInterval = time.Second
	minimumPause  = time.Minute
)

// limiter is the state of one rate limit, shared by all that spend it.
type limiter struct {
	clock    Clock
	inFlight chan struct{}
	writing  chan struct{}

	mu                sync.Mutex
	resume, nextWrite time.Time
}

func newLimiter(clock Clock) *limiter {
	return &limiter{clock: clock, inFlight: make(chan struct{}, maxInFlight), writing: make(chan struct{}, 1)}
}

// enter waits for a request's turn. The caller calls done after the reply.
func (l *limiter) enter(ctx context.Context, isWrite bool) (done func(), err error) {
	slots := l.inFlight
	if isWrite {
		slots = l.writing
	}
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	// Again after each sleep, because another caller may have been told to wait longer.
	for wait := l.wait(isWrite); wait > 0; wait = l.wait(isWrite) {
		if err := l.clock.Sleep(ctx, wait); err != nil {
			<-slots
			return nil, err
		}
	}
	return func() {
		if isWrite {
			l.mu.Lock()
			l.nextWrite = l.clock.Now().Add(writeInterval)
			l.mu.Unlock()
		}
		<-slots
	}, nil
}

func (l *limiter) wait(isWrite bool) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.clock.Now()
	if isWrite {
		return max(l.resume.Sub(now), l.nextWrite.Sub(now))
	}
	return l.resume.Sub(now)
}

// observe starts the pause that a reply asks for, and says whether the request
// was turned away by a limit. A 403 for want of permission is no limit.
func (l *limiter) observe(r reply, earlierPauses int) (pause time.Duration, refused bool) {
	now := l.clock.Now()
	retryAfter, retryErr := strconv.Atoi(r.header.Get("Retry-After"))
	reset, _ := strconv.ParseInt(r.header.Get("X-RateLimit-Reset"), 10, 64)
	exhausted := r.header.Get("X-RateLimit-Remaining") == "0" && time.Unix(reset, 0).After(now)
	saysSo := bytes.Contains(bytes.ToLower(r.body), []byte("rate limit")) || bytes.Contains(r.body, []byte("abuse detection"))
	refused = r.status == http.StatusTooManyRequests || r.status == http.StatusForbidden && (retryErr == nil || exhausted || saysSo)
	switch {
	case refused && retryErr == nil:
		pause = time.Duration(max(retryAfter, 1)) * time.Second
	case exhausted:
		pause = time.Unix(reset+1, 0).Sub(now)
	case refused:
		pause = minimumPause << earlierPauses
	default:
		return 0, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if resume := now.Add(pause); resume.After(l.resume) {
		l.resume = resume
	}
	return pause, refused
}

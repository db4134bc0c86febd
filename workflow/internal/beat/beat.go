// Package beat keeps an activity's heartbeat.
package beat

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/sdk/activity"
)

// Start beats until stop is called, through a cancel's teardown too. A heartbeat
// also learns of a cancel, which is why it beats far more often than it must.
func Start(ctx context.Context) (stop func()) {
	done := make(chan struct{})
	go func() {
		for tick := time.Tick(time.Second); ; {
			select {
			case <-done:
				return
			case <-tick:
				activity.RecordHeartbeat(ctx)
			}
		}
	}()
	return func() { close(done) }
}

// WhileHeard returns a context that ends with [ErrCutOff] some time before Temporal would give
// the activity to another worker. The SDK's own heartbeats fail silently, so this sends its own.
func WhileHeard(ctx context.Context) (context.Context, context.CancelFunc) {
	info := activity.GetInfo(ctx)
	patience := info.HeartbeatTimeout - min(30*time.Second, info.HeartbeatTimeout/2)
	ctx, cancel := context.WithCancelCause(ctx)
	silence := time.AfterFunc(patience, func() { cancel(ErrCutOff) })
	go func() {
		defer silence.Stop()
		for tick := time.Tick(patience / 8); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				if activity.GetClient(ctx).RecordActivityHeartbeat(ctx, info.TaskToken) == nil {
					silence.Reset(patience)
				}
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// ErrCutOff is the cause that [WhileHeard] gives.
var ErrCutOff = errors.New("the worker lost touch with Temporal")

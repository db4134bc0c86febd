// Package beat keeps an activity's heartbeat.
package beat

import (
	"context"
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

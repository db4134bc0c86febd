package main

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cofferdam/cofferdam/internal/testkit"
)

func TestALongStepShowsSignsOfLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := slog.New(newProgress(&out))
		log.Info("fetching")
		time.Sleep(10 * time.Second)
		log.With("package", "leaf").Info("upgrading")
		time.Sleep(time.Minute)
		synctest.Wait()
		const reminder = "still at work; Ctrl-C stops this command\n"
		testkit.Equal(t, out.String(), "  0.0s  fetching\n 10.0s  leaf: upgrading\n 25.0s  "+reminder+" 55.0s  "+reminder)
	})
}

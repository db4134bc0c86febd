package main

import (
	"context"
	"io"
	"log"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cofferdam/cofferdam/internal/plaintext"
)

// progress prints log records as short lines: the time, the subject and the news.
type progress struct {
	out   *log.Logger
	start time.Time
	attrs []slog.Attr
	// lines counts the records, so that a reminder knows when it is out of date.
	lines *atomic.Int64
}

const firstReminder, longestSilence = 15 * time.Second, 5 * time.Minute

func newProgress(w io.Writer) progress {
	return progress{out: log.New(w, "", 0), start: time.Now(), lines: new(atomic.Int64)}
}

func (progress) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (p progress) WithAttrs(attrs []slog.Attr) slog.Handler {
	p.attrs = slices.Concat(p.attrs, attrs)
	return p
}

func (p progress) WithGroup(string) slog.Handler { return p }

func (p progress) Handle(_ context.Context, record slog.Record) error {
	attrs := slices.Concat(p.attrs, slices.Collect(record.Attrs))
	subject, news := "", record.Message
	if record.Level >= slog.LevelWarn {
		news = "warning: " + news
	}
	for _, attr := range attrs {
		if attr.Key == "repo" || attr.Key == "package" {
			subject = attr.Value.String()
		} else {
			news += ": " + attr.Value.String()
		}
	}
	p.print(strings.TrimPrefix(subject+": "+news, ": "))
	p.remind(p.lines.Add(1), firstReminder)
	return nil
}

func (p progress) print(text string) {
	p.out.Printf("%5.1fs  %s", time.Since(p.start).Seconds(), plaintext.Clean(text))
}

// remind shows signs of life, ever more rarely, for as long as line is the last.
func (p progress) remind(line int64, after time.Duration) {
	time.AfterFunc(after, func() {
		if p.lines.Load() == line {
			p.print("still at work; Ctrl-C stops this command")
			p.remind(line, min(2*after, longestSilence))
		}
	})
}

package main

import (
	"context"
	"io"
	"log"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/internal/plaintext"
)

// progress prints log records as short lines: the time, the subject and the news.
type progress struct {
	out   *log.Logger
	start time.Time
	attrs []slog.Attr
}

func newProgress(w io.Writer) progress { return progress{out: log.New(w, "", 0), start: time.Now()} }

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
	p.out.Printf("%5.1fs  %s", time.Since(p.start).Seconds(), plaintext.Clean(strings.TrimPrefix(subject+": "+news, ": ")))
	return nil
}

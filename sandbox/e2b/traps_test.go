package e2b_test

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/e2btest"
	"github.com/cofferdam/cofferdam/sandbox"
)

// These are the ways in which E2B catches out the author of a client.

const start = "POST /process.Process/Start"

// answerOnce answers the next Start with frames. The one that is not an event is the last of its stream.
func answerOnce(s *e2btest.Server, hang bool, frames ...string) {
	var done atomic.Bool
	intercept(s, start, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if done.Swap(true) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/connect+json")
		for _, frame := range append([]string{`{"start":{"pid":14}}`}, frames...) {
			flag := byte(2)
			if frame != "{}" && !strings.HasPrefix(frame, `{"error"`) {
				flag, frame = 0, `{"event":`+frame+`}`
			}
			_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{flag}, uint32(len(frame))), frame...))
		}
		if _ = http.NewResponseController(w).Flush(); hang {
			<-r.Context().Done()
		}
	})
}

func TestOnlyAnEndEventIsSuccess(t *testing.T) {
	s := newServer(t)
	box := open(t, s.Driver(nil), sandbox.Spec{})
	const exitZero = `{"end":{"exited":true,"status":"exit status 0"}}`
	for _, c := range []struct {
		want   string
		frames []string
	}{
		{"", []string{`{"keepalive":{}}`, exitZero, "{}"}},
		{"exited with code 3", []string{`{"end":{"exitCode":3,"exited":true,"status":"exit status 3","error":"exit status 3"}}`, "{}"}},
		{"lost track", nil},
		{"lost track", []string{exitZero}},
		{"no exit status", []string{`{"data":{"stdout":"aGkK"}}`, "{}"}},
		{"signal: killed", []string{`{"end":{"exitCode":-1,"status":"signal: killed"}}`, "{}"}},
		{"lost track", []string{`{"end":{}}`, "{}"}},
		{"too late", []string{`{"error":{"code":"deadline_exceeded","message":"too late"}}`}},
	} {
		answerOnce(s, false, c.frames...)
		if _, err := box.Run(t.Context(), shell("true")); c.want == "" {
			testkit.Must(t, err)
		} else {
			testkit.ErrorSays(t, err, c.want)
		}
	}
}

// ticker leaves children that write for as long as they live: one that forgets its environment, and one in a session of its own.
const ticker = `echo >>runs; tick='while :; do echo >>$0; sleep 0.02; done'
env -i PATH="$PATH" sh -c "$tick" ticks1 & setsid sh -c "$tick" ticks2 &
until test -s ticks1 -a -s ticks2; do sleep 0.01; done; echo started`

func expectRanOnceAndEnded(t *testing.T, box *sandbox.Sandbox) {
	t.Helper()
	testkit.Equal(t, output(t, box, shell(`sleep 0.1; cat ticks? >seen; sleep 0.3; cat ticks? | cmp - seen; wc -l <runs`)), "1\n")
}

// cutAfter breaks a reply off once it has carried text.
type cutAfter struct {
	http.ResponseWriter
	text string
}

func (c cutAfter) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c cutAfter) Write(p []byte) (int, error) {
	if strings.Contains(string(p), c.text) {
		panic(http.ErrAbortHandler)
	}
	return c.ResponseWriter.Write(p)
}

func TestADroppedStreamEndsTheCommandAndIsNotRetried(t *testing.T) {
	s := newServer(t)
	box := open(t, s.Driver(nil), sandbox.Spec{})
	intercept(s, start, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if deadline := r.Header.Get("Connect-Timeout-Ms"); deadline != "" {
			t.Errorf("envd was given a deadline of %s ms", deadline)
		}
		r.Header.Del("Connect-Accept-Encoding")
		next.ServeHTTP(cutAfter{w, base64.StdEncoding.EncodeToString([]byte("started\n"))}, r)
	})
	_, err := box.Run(t.Context(), shell(ticker+"; sleep 600"))
	testkit.ErrorSays(t, err, "lost track of the command", "EOF")
	expectRanOnceAndEnded(t, box)
}

func TestNothingRunsBesideACommandThatCouldNotBeEnded(t *testing.T) {
	s := newServer(t)
	box := open(t, s.Driver(nil), sandbox.Spec{})
	intercept(s, start, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		e2btest.Refuse(w, http.StatusBadGateway, "no")
	})
	_, err := box.Run(t.Context(), shell("true"))
	testkit.ErrorSays(t, err, "502")
	s.Intercept = nil
	_, err = box.Run(t.Context(), shell("true"))
	testkit.ErrorSays(t, err, "may still be running")
}

type onOutput func()

func (f onOutput) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestCancelEndsTheChildren(t *testing.T) {
	box := open(t, newServer(t).Driver(nil), sandbox.Spec{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cmd := shell(ticker + "; sleep 600")
	cmd.Stream = onOutput(cancel)
	if _, err := box.Run(ctx, cmd); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
	expectRanOnceAndEnded(t, box)
}

func TestACommandThatStartsAfterItsCancelDoesNotRun(t *testing.T) {
	s := newServer(t)
	box := open(t, s.Driver(nil), sandbox.Spec{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var held atomic.Bool
	delivered := make(chan struct{})
	intercept(s, start, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !held.Swap(true) {
			defer close(delivered)
			cancel()
			<-r.Context().Done()
			w, r = httptest.NewRecorder(), r.WithContext(t.Context())
		}
		next.ServeHTTP(w, r)
	})
	_, err := box.Run(ctx, shell("touch ran"))
	testkit.ErrorSays(t, err, "canceled")
	<-delivered
	testkit.Equal(t, output(t, box, shell("ls")), "")
}

func TestAChildThatHoldsTheOutputDoesNotHoldTheEnd(t *testing.T) {
	box := open(t, newServer(t).Driver(nil), sandbox.Spec{})
	testkit.Equal(t, output(t, box, shell(ticker)), "started\n")
	expectRanOnceAndEnded(t, box)
}

func TestSlowAQuietStreamLivesAndASilentOneIsDead(t *testing.T) {
	s := newServer(t)
	driver := s.Driver(nil)
	driver.SetKeepalive(time.Millisecond)
	box := open(t, driver, sandbox.Spec{})
	testkit.Equal(t, output(t, box, shell("sleep 5; echo awake")), "awake\n")
	answerOnce(s, true)
	_, err := box.Run(t.Context(), shell("true"))
	testkit.ErrorSays(t, err, "it was silent for 4s")
}

func TestCreateIsSecureAndALostReplyLeavesNothing(t *testing.T) {
	s := newServer(t)
	intercept(s, "POST /v2/sandboxes", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		e2btest.Refuse(w, http.StatusGatewayTimeout, "upstream timed out")
	})
	testkit.ErrorSays(t, try(t.Context(), s.Driver(nil), sandbox.Spec{Name: "trusted", Lifetime: 10 * time.Minute}), "trusted_sandbox phase: ", "504")
	calls := s.Log("POST")
	testkit.Equal(t, len(calls), 1)
	testkit.Contains(t, calls[0], `"secure":true`, `"timeout":660`, `"cofferdam_sandbox":"trusted"`, `"network":{"allowPublicTraffic":false,"denyOut":["0.0.0.0/0"]}`)
	testkit.Equal(t, s.Running(), nil)

	alterCreate(s, "envdAccessToken", "other")
	testkit.ErrorSays(t, try(t.Context(), s.Driver(nil), sandbox.Spec{}), "did not make the sandbox secure")
	alterCreate(s, "trafficAccessToken", "other")
	_, err := open(t, s.Driver(nil), sandbox.Spec{}).Serve(t.Context(), sandbox.Service{Command: shell("sleep 600"), Port: 4000})
	testkit.ErrorSays(t, err, "did not make the sandbox private")
}

func TestNothingIsDownloadedWithRootsRights(t *testing.T) {
	s := newServer(t)
	box := open(t, s.Driver(nil), sandbox.Spec{})
	testkit.Must(t, box.WriteFiles(t.Context(), "files", map[string][]byte{"chosen": []byte("text")}))
	_, err := box.ReadFile(t.Context(), "files", "chosen")
	testkit.Must(t, err)
	_, err = box.Run(t.Context(), sandbox.Command{Args: []string{"cat", "/dev/zero"}, Data: io.Discard, MaxData: 1 << 20})
	testkit.ErrorSays(t, err, "limit of 1 MiB")
	testkit.Equal(t, s.Log("GET /files"), nil)
	testkit.Equal(t, strings.Contains(fmt.Sprint(s.Log("POST /files")), "chosen"), false)
}

func TestCredentialsFollowNoRedirectAndReachNoError(t *testing.T) {
	elsewhere := site(t, 2, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was followed", r.URL) })
	s := newServer(t)
	boxes := []*sandbox.Sandbox{open(t, s.Driver(nil), sandbox.Spec{}), open(t, s.Driver(nil), sandbox.Spec{})}
	intercept(s, "POST", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		w.Header().Set("Location", elsewhere+r.URL.Path)
		e2btest.Refuse(w, http.StatusTemporaryRedirect, "moved: "+r.Header.Get("X-API-Key")+r.Header.Get("X-Access-Token"))
	})
	upload := shell("cat")
	upload.Stdin = strings.NewReader("text")
	for i, cmd := range []sandbox.Command{shell("true"), upload} {
		_, err := boxes[i].Run(t.Context(), cmd)
		testkit.ErrorSays(t, err, "307 Temporary Redirect: moved: [redacted]")
	}
	testkit.ErrorSays(t, try(t.Context(), s.Driver(nil), sandbox.Spec{}), "307 Temporary Redirect: moved: [redacted]")
}

func TestAnOldTemplateIsServedOrRefused(t *testing.T) {
	s := newServer(t)
	alterCreate(s, "0.6.13", "0.1.9")
	testkit.ErrorSays(t, try(t.Context(), s.Driver(nil), sandbox.Spec{}), `the template base has envd "0.1.9", which is too old`)

	alterCreate(s, "0.6.13", "0.3.3")
	box := open(t, s.Driver(nil), sandbox.Spec{})
	intercept(s, "POST", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if user, _, _ := r.BasicAuth(); user+r.URL.Query().Get("username") != "user" {
			t.Errorf("%s names no user", r.URL.Path)
		}
		next.ServeHTTP(w, r)
	})
	testkit.Must(t, box.WriteFiles(t.Context(), "files", map[string][]byte{"a": nil}))
}

// Envd stands in for E2B's daemon inside a test's sandbox. It runs real
// processes, and keeps the real one's awkward habits.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"
)

const port = "49983"

type object = map[string]any

type codec struct{}

func (codec) Name() string                       { return "json" }
func (codec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (codec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

func main() {
	const service = "/process.Process/"
	mux := http.NewServeMux()
	mux.Handle(service+"Start", connect.NewServerStreamHandler(service+"Start", start, connect.WithCodec(codec{})))
	mux.Handle(service+"SendSignal", connect.NewUnaryHandler(service+"SendSignal", signal, connect.WithCodec(codec{})))
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /files", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, resolve(r.URL.Query().Get("path"))) })
	mux.HandleFunc("POST /files", upload)
	log.Fatal(http.ListenAndServe("127.0.0.1:"+port, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if wanted := cmp.Or(r.Header.Get("E2b-Sandbox-Port"), port); wanted != port {
			httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "127.0.0.1:" + wanted}).ServeHTTP(w, r)
			return
		}
		mux.ServeHTTP(w, r)
	})))
}

func resolve(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(os.Getenv("HOME"), name)
}

// upload follows links, and leaves half a file if it is cut off.
func upload(w http.ResponseWriter, r *http.Request) {
	name := resolve(r.URL.Query().Get("path"))
	err := func() error {
		parts, err := r.MultipartReader()
		if err != nil {
			return err
		}
		part, err := parts.NextPart()
		if err = cmp.Or(err, os.MkdirAll(filepath.Dir(name), 0o755)); err != nil {
			return err
		}
		f, err := os.Create(name)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, part)
		return errors.Join(err, f.Close())
	}()
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	_ = json.NewEncoder(w).Encode([]object{{"name": filepath.Base(name), "path": name, "type": "file"}})
}

type startRequest struct {
	Process struct {
		Cmd, Cwd string
		Args     []string
		Envs     map[string]string
	}
	Stdin *bool
}

// output makes events of one stream.
type output struct {
	name string
	send func(kind string, value object)
}

func (o output) Write(p []byte) (int, error) {
	o.send("data", object{o.name: p})
	return len(p), nil
}

func start(ctx context.Context, request *connect.Request[startRequest], stream *connect.ServerStream[object]) error {
	p := request.Msg.Process
	// A deadline kills the leader alone. A client that hangs up kills nothing.
	life := context.Background()
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		life, cancel = context.WithDeadline(life, deadline)
		time.AfterFunc(time.Until(deadline)+time.Second, cancel)
	}
	cmd := exec.CommandContext(life, "/bin/sh", append([]string{"-c", `exec "$@"`, "--", p.Cmd}, p.Args...)...)
	cmd.Dir, cmd.Env = resolve(p.Cwd), os.Environ()
	for name, value := range p.Envs {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if request.Msg.Stdin == nil || *request.Msg.Stdin {
		_, _ = cmd.StdinPipe()
	}

	var mu sync.Mutex
	attached := true
	defer func() { mu.Lock(); attached = false; mu.Unlock() }()
	send := func(kind string, value object) {
		mu.Lock()
		defer mu.Unlock()
		if attached {
			_ = stream.Send(&object{"event": object{kind: value}})
		}
	}
	cmd.Stdout, cmd.Stderr = output{"stdout", send}, output{"stderr", send}
	mu.Lock()
	err := cmd.Start()
	if err == nil {
		err = stream.Send(&object{"event": object{"start": object{"pid": cmd.Process.Pid}}})
	}
	mu.Unlock()
	if err != nil {
		return connect.NewError(connect.CodeInvalidArgument, err)
	}
	// Wait returns only when the streams have closed, whoever holds them.
	ended := make(chan struct{})
	go func() { _ = cmd.Wait(); close(ended) }()
	seconds, _ := strconv.Atoi(cmp.Or(request.Header().Get("Keepalive-Ping-Interval"), "90"))
	if seconds <= 0 {
		log.Panic("non-positive interval")
	}
	for pings := time.Tick(time.Duration(seconds) * time.Second); ; {
		select {
		case <-pings:
			send("keepalive", object{})
		case <-ctx.Done():
			return ctx.Err()
		case <-ended:
			end := object{"exitCode": cmd.ProcessState.ExitCode(), "exited": cmd.ProcessState.Exited(), "status": cmd.ProcessState.String()}
			maps.DeleteFunc(end, func(_ string, value any) bool { return value == 0 || value == false })
			if ctx.Err() == nil {
				send("end", end)
			}
			return ctx.Err()
		}
	}
}

// signal reaches the leader alone.
func signal(_ context.Context, request *connect.Request[struct{ Process struct{ PID int } }]) (*connect.Response[object], error) {
	if pid := request.Msg.Process.PID; pid <= 1 || syscall.Kill(pid, syscall.SIGKILL) != nil {
		return nil, connect.NewError(connect.CodeNotFound, errors.New("no such process"))
	}
	return connect.NewResponse(&object{}), nil
}

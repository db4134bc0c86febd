package e2btest

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/internal/shell"
)

const storagePath = "/storage/"

type build struct {
	name, status, reason string
}

// inHome moves what a build does as root to where the stand-in's user may write.
var inHome = strings.NewReplacer("/opt/", "/sandbox/home/opt/", "/usr/local/bin/", "/sandbox/home/bin/")

func (s *Server) templateRoutes(mux *http.ServeMux) {
	locked := func(pattern string, handle http.HandlerFunc) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			s.mu.Lock()
			defer s.mu.Unlock()
			handle(w, r)
		})
	}
	locked("POST /v3/templates", func(w http.ResponseWriter, r *http.Request) {
		var request struct{ Name string }
		if id := rand.Text(); decode(w, r, &request) {
			s.builds[id] = &build{name: request.Name, status: "waiting"}
			reply(w, http.StatusAccepted, object{"templateID": "t" + id, "buildID": id, "names": []string{request.Name}, "tags": []string{}})
		}
	})
	locked("GET /templates/{id}/files/{hash}", func(w http.ResponseWriter, r *http.Request) {
		reply(w, http.StatusCreated, object{"present": s.files[r.PathValue("hash")] != nil, "url": s.URL + storagePath + r.PathValue("hash")})
	})
	locked("PUT "+storagePath+"{hash}", func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength <= 0 || r.Header.Get("X-API-Key") != "" {
			Refuse(w, http.StatusForbidden, "the signature does not match")
			return
		}
		s.files[r.PathValue("hash")], _ = io.ReadAll(r.Body)
	})
	locked("POST /v2/templates/{id}/builds/{build}", s.startBuild)
	locked("GET /templates/{id}/builds/{build}/status", func(w http.ResponseWriter, r *http.Request) {
		b, entries := s.builds[r.PathValue("build")], []object{}
		if offset := r.URL.Query().Get("logsOffset"); offset == "" || offset == "0" {
			entries = append(entries, object{"timestamp": time.Now(), "level": "info", "message": "Building " + b.name})
		}
		reply(w, http.StatusOK, object{"status": b.status, "reason": object{"message": b.reason}, "logs": []string{}, "logEntries": entries})
	})
}

// startBuild turns the steps into a script. With no snapshots here, that runs once as the build, and again for each sandbox.
func (s *Server) startBuild(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Steps []struct {
			Type, FilesHash string
			Args            []string
		}
	}
	if !decode(w, r, &request) {
		return
	}
	var script strings.Builder
	for _, step := range request.Steps {
		switch step.Type {
		case "RUN":
			fmt.Fprintln(&script, shell.Quote("sh", "-c", inHome.Replace(step.Args[0])))
		case "COPY":
			const unpack = `cd "$(mktemp -d)"; echo "$1" | base64 -d | tar -xz; mkdir -p "${3%/*}"; mv "$2" "$3"`
			fmt.Fprintln(&script, shell.Quote("sh", "-ec", unpack, "sh", base64.StdEncoding.EncodeToString(s.files[step.FilesHash]), step.Args[0], inHome.Replace(step.Args[1])))
		}
	}
	b := s.builds[r.PathValue("build")]
	b.status = "building"
	w.Header().Set("Content-Length", "0")
	w.WriteHeader(http.StatusAccepted)
	go func() {
		v := &vm{}
		err := s.boot(v, script.String())
		if err == nil {
			err = v.box.Close(context.Background())
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if err != nil {
			b.status, b.reason = "error", err.Error()
			return
		}
		b.status, s.Templates[b.name] = "ready", script.String()
	}()
}

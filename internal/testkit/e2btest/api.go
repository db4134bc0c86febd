package e2btest

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

func (s *Server) controlPlane() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /sandboxes", s.create)
	mux.HandleFunc("POST /v2/sandboxes", s.create)
	mux.HandleFunc("GET /v2/sandboxes", s.list)
	onVM := func(pattern string, handle func(http.ResponseWriter, *http.Request, *vm)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if v := s.find(r.PathValue("id")); v == nil {
				Refuse(w, http.StatusNotFound, "sandbox not found")
			} else {
				handle(w, r, v)
			}
		})
	}
	onVM("DELETE /sandboxes/{id}", func(w http.ResponseWriter, _ *http.Request, v *vm) {
		s.Kill(v.ID)
		w.WriteHeader(http.StatusNoContent)
	})
	onVM("PUT /sandboxes/{id}/network", func(w http.ResponseWriter, r *http.Request, v *vm) {
		if replacement := new(rules); decode(w, r, replacement) {
			v.rules.Store(replacement)
			w.WriteHeader(http.StatusNoContent)
		}
	})
	s.templateRoutes(mux)
	return mux
}

func (s *Server) create(w http.ResponseWriter, r *http.Request) {
	var request struct {
		TemplateID string
		Timeout    int
		Secure     bool
		Metadata   map[string]string
		Network    rules
	}
	newer := r.URL.Path != "/sandboxes"
	if newer && s.Old {
		Refuse(w, http.StatusBadRequest, "validation error: method not allowed")
		return
	} else if !decode(w, r, &request) {
		return
	}
	s.mu.Lock()
	script, known := s.Templates[request.TemplateID]
	s.mu.Unlock()
	secure, private := newer || request.Secure, request.Network.AllowPublicTraffic != nil && !*request.Network.AllowPublicTraffic
	switch {
	case !known:
		Refuse(w, http.StatusNotFound, "template '"+request.TemplateID+"' not found")
	case request.Timeout > 3600:
		Refuse(w, http.StatusBadRequest, "Timeout cannot be greater than 1 hours")
	case private && !secure:
		Refuse(w, http.StatusBadRequest, "a sandbox without public access must be secure")
	default:
		v := &vm{ID: strings.ToLower(rand.Text()[:20]), Template: request.TemplateID, EnvdVersion: "0.6.13", Metadata: request.Metadata, State: "running", StartedAt: time.Now()}
		if v.EndAt = v.StartedAt.Add(time.Duration(cmp.Or(request.Timeout, 15)) * time.Second); secure {
			v.EnvdToken = "envd-token-" + rand.Text()
		}
		if private {
			v.TrafficToken = "traffic-token-" + rand.Text()
		}
		if err := s.boot(v, script); err != nil {
			Refuse(w, http.StatusInternalServerError, err.Error())
			return
		}
		v.rules.Store(&request.Network)
		s.mu.Lock()
		s.vms = append(s.vms, v)
		s.mu.Unlock()
		reply(w, http.StatusCreated, v)
	}
}

func (s *Server) list(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	filter, _ := url.ParseQuery(query.Get("metadata"))
	found := slices.DeleteFunc(s.all(), func(v *vm) bool {
		for key := range filter {
			if value, _ := url.QueryUnescape(filter.Get(key)); v.Metadata[key] != value {
				return true
			}
		}
		return false
	})
	from, _ := strconv.Atoi(query.Get("nextToken"))
	limit, _ := strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	page := []*vm{}
	for i, v := range found[min(from, len(found)):] {
		if i == limit {
			w.Header().Set("X-Next-Token", strconv.Itoa(from+limit))
			break
		}
		page = append(page, &vm{ID: v.ID, Template: v.Template, EnvdVersion: v.EnvdVersion, Metadata: v.Metadata, State: v.State, StartedAt: v.StartedAt, EndAt: v.EndAt})
	}
	reply(w, http.StatusOK, page)
}

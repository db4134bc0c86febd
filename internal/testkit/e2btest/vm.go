package e2btest

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

const envdPort = "49983"

// vm is a sandbox, with the fields that the API shows of one.
type vm struct {
	ID           string            `json:"sandboxID"`
	Template     string            `json:"templateID"`
	EnvdVersion  string            `json:"envdVersion"`
	EnvdToken    string            `json:"envdAccessToken,omitempty"`
	TrafficToken string            `json:"trafficAccessToken,omitempty"`
	Metadata     map[string]string `json:"metadata"`
	State        string            `json:"state"`
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`

	rules atomic.Pointer[rules]
	box   *sandbox.Sandbox
	envd  *url.URL
}

type rules struct {
	AllowPublicTraffic *bool
	AllowOut, DenyOut  []string
}

func (r *rules) allow(host string) bool {
	return !slices.Contains(r.DenyOut, "0.0.0.0/0") || slices.ContainsFunc(r.AllowOut, func(entry string) bool {
		suffix, wild := strings.CutPrefix(entry, "*")
		return entry == host || wild && strings.HasSuffix(host, suffix)
	})
}

// boot runs a template's script and then envd, in one command that lasts until the VM is killed. The network is open meanwhile.
func (s *Server) boot(v *vm, script string) error {
	v.rules.Store(&rules{})
	driver, err := local.New(&local.Options{Dir: s.t.TempDir(), ReadOnly: []string{s.envd}, Proxy: func(r *http.Request) (*url.URL, error) {
		if !v.rules.Load().allow(r.URL.Hostname()) {
			return nil, errors.New("denied")
		}
		return http.ProxyFromEnvironment(r)
	}})
	if err != nil {
		return err
	}
	tools := slices.DeleteFunc([]string{"git", "curl", "go", "node", "npm", "python3"}, func(tool string) bool {
		_, err := exec.LookPath(tool)
		return err != nil
	})
	ctx := context.Background()
	if v.box, err = sandbox.Open(ctx, driver, sandbox.Spec{Tools: tools, Lifetime: time.Hour}, nil); err != nil {
		return err
	}
	// E2B's filter is no proxy: it hangs up on what it denies, as a forwarded port does here.
	env := map[string]string{"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
	endpoint, err := v.box.Serve(ctx, sandbox.Service{Port: 49983, HealthPath: "/health", Command: sandbox.Command{
		Args: []string{"sh", "-ec", "cd; mkdir bin; PATH=$HOME/bin:$PATH\n" + script + "\nexec \"$0\"", s.envd},
		Env:  env, Network: sandbox.Network{Hosts: s.internet}, Timeout: 5 * time.Minute,
	}})
	if err != nil {
		return errors.Join(err, v.box.Close(ctx))
	}
	v.envd, err = url.Parse(endpoint.URL)
	return err
}

func (s *Server) all() []*vm {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.vms)
}

func (s *Server) find(id string) *vm {
	for _, v := range s.all() {
		if v.ID == id {
			return v
		}
	}
	return nil
}

// Running returns the IDs of the sandboxes.
func (s *Server) Running() (ids []string) {
	for _, v := range s.all() {
		ids = append(ids, v.ID)
	}
	return ids
}

// Kill ends a sandbox.
func (s *Server) Kill(id string) {
	if v := s.find(id); v != nil {
		if err := v.box.Close(context.Background()); err != nil {
			s.t.Error(err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.vms = slices.DeleteFunc(s.vms, func(other *vm) bool { return other == v })
	}
}

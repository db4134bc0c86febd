package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/mod/semver"

	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/internal/claim"
)

const (
	// overtime lets the worker, whose error names the bound, be first to end a sandbox.
	overtime       = time.Minute
	cleanUpTimeout = 30 * time.Second
	envdPort       = 49983
	// oldestEnvd is the first that can be made secure.
	oldestEnvd = "v0.2.0"
)

// machine is one VM.
type machine struct {
	driver   *Driver
	template string
	// tag is in its metadata and in its claim.
	tag   string
	claim *claim.Dir
	// mayExist says that a create may have taken effect.
	mayExist bool
	// cutShort, if set, is when the plan ends it, before its lifetime does.
	cutShort time.Time
	created
	envd *client
	layout

	network network
	spoilt  atomic.Bool
	bundles sync.Map // the paths of those that it has
}

type createRequest struct {
	Template string            `json:"templateID"`
	Timeout  int64             `json:"timeout"`
	Secure   bool              `json:"secure"`
	Metadata map[string]string `json:"metadata"`
	Network  struct {
		Public bool `json:"allowPublicTraffic"`
		egressRules
	} `json:"network"`
}

type created struct {
	ID           string         `json:"sandboxID"`
	Domain       string         `json:"domain"`
	EnvdVersion  string         `json:"envdVersion"`
	EnvdToken    sandbox.Secret `json:"envdAccessToken"`
	TrafficToken sandbox.Secret `json:"trafficAccessToken"`
}

var (
	sandboxID = regexp.MustCompile(`^[\w-]{1,60}$`)
	planLimit = regexp.MustCompile(`Timeout cannot be greater than ([1-9]\d{0,3}) hours`)
)

func (m *machine) create(ctx context.Context, spec sandbox.Spec) (err error) {
	d := m.driver
	m.tag = strings.ToLower(rand.Text())
	if err := os.MkdirAll(d.opts.Dir, 0o700); err != nil {
		return err
	}
	if m.claim, err = claim.New(d.opts.Dir, d.claimPrefix()); err != nil {
		return err
	}
	if err := os.WriteFile(m.claim.Join(tagFile), []byte(m.tag), 0o600); err != nil {
		return err
	}

	request := createRequest{Template: m.template, Secure: true, Metadata: map[string]string{tagKey: m.tag, nameKey: spec.Name}}
	request.Network.egressRules = allowOnly(nil)
	wanted := int64((spec.Lifetime + overtime + time.Second - 1) / time.Second)
	request.Timeout = min(wanted, cmp.Or(d.maxLifetime.Load(), wanted))
	err = m.post(ctx, request)
	// A lifetime is a bound, which few runs come near, so the plan's own will do.
	if match := planLimit.FindStringSubmatch(fmt.Sprint(err)); match != nil && undone(err) {
		hours, _ := strconv.ParseInt(match[1], 10, 64)
		if request.Timeout = hours * 3600; d.maxLifetime.Swap(request.Timeout) == 0 && spec.Lifetime > time.Duration(hours)*time.Hour {
			d.log.WarnContext(ctx, "the E2B plan ends sandboxes before the run's own limit", "after", time.Duration(hours)*time.Hour)
		}
		err = m.post(ctx, request)
	}
	if m.mayExist = !undone(err); request.Timeout < wanted {
		m.cutShort = time.Now().Add(time.Duration(request.Timeout)*time.Second - overtime)
	}
	switch m.Domain = cmp.Or(m.Domain, d.opts.Domain); {
	case refused(err, http.StatusUnauthorized):
		return fmt.Errorf("the API key was not accepted: %w", err)
	case err != nil:
		return fmt.Errorf("starting from the template %s: %w", m.template, err)
	case !sandboxID.MatchString(m.ID) || !domainName.MatchString(m.Domain):
		m.ID = ""
		return errors.New("E2B's reply names no sandbox that can be reached")
	case !m.envdSince(oldestEnvd):
		return fmt.Errorf("the template %s has envd %.20q, which is too old; build it again", m.template, m.EnvdVersion)
	case m.EnvdToken.IsZero():
		return errors.New("E2B did not make the sandbox secure, so anyone who knew its ID could use it")
	}
	envd := m.endpoint(envdPort)
	envd.SecretHeaders = map[string]sandbox.Secret{"X-Access-Token": m.EnvdToken}
	m.envd = d.client(envd)
	return nil
}

// post tries the newer route, and then the one that older clusters have. They refuse an unknown route in several ways.
func (m *machine) post(ctx context.Context, request createRequest) (err error) {
	d, newer := m.driver, error(nil)
	if !d.oldRoute.Load() {
		_, newer = d.api.call(ctx, http.MethodPost, "/v2/sandboxes", request, &m.created)
		if !refused(newer, http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed) {
			return newer
		}
	}
	if _, err = d.api.call(ctx, http.MethodPost, "/sandboxes", request, &m.created); err == nil {
		d.oldRoute.Store(true)
	} else if undone(err) && !refused(newer, http.StatusMethodNotAllowed) && fmt.Sprint(newer) != err.Error() {
		err = errors.Join(err, newer)
	}
	return err
}

func (m *machine) envdSince(version string) bool {
	return semver.Compare("v"+m.EnvdVersion, version) >= 0
}

// endpoint is where one of the VM's ports is reached, without the token that opens it.
func (m *machine) endpoint(port int) sandbox.Endpoint {
	opts := m.driver.opts
	return sandbox.Endpoint{
		URL:     cmp.Or(strings.TrimRight(opts.SandboxURL, "/"), fmt.Sprintf("https://%d-%s.%s", port, m.ID, m.Domain)),
		Headers: map[string]string{"E2b-Sandbox-Id": m.ID, "E2b-Sandbox-Port": strconv.Itoa(port)}, CA: opts.CA,
	}
}

// Close implements [sandbox.Machine]. What it cannot be sure of is left for [Driver.Reap].
func (m *machine) Close(ctx context.Context) (err error) {
	if m.claim == nil {
		return nil
	}
	gone := !m.mayExist
	if m.ID != "" {
		err = m.driver.kill(ctx, m.ID)
		gone = err == nil
	} else if m.mayExist {
		// The reply was lost, and the reason is already being reported.
		gone, _ = m.driver.killTagged(ctx, m.tag)
	}
	if !gone {
		m.claim.Release()
		return err
	}
	return m.claim.Remove()
}

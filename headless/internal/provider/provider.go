// Package provider holds what the models' clients share.
package provider

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/internal/trust"
	"github.com/cofferdam/cofferdam/internal/wait"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Connect checks a model's settings, and returns the client to call it with.
func Connect(model, baseURL string, key sandbox.Secret, ca []byte) (*http.Client, error) {
	switch u, err := url.Parse(baseURL); {
	case model == "":
		return nil, errors.New("the model must be named")
	case baseURL == "" && key.IsZero() || strings.ContainsAny(key.Reveal(), " \r\n"):
		return nil, errors.New("the provider needs a key, with no space or line break in it")
	case baseURL == "":
	case err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("the base URL must be an http or https one, with no user or query")
	case !key.IsZero() && !trust.Confidential(u):
		return nil, errors.New("a key is sent only over https, or to loopback")
	}
	client := trust.Client(ca, 32<<20)
	client.Transport = once{client.Transport}
	return client, nil
}

// once sends a request again only when it cannot have been charged for. The SDKs' own retries must be off.
type once struct{ next http.RoundTripper }

func (o once) RoundTrip(request *http.Request) (*http.Response, error) {
	for pause := time.Second; ; pause *= 3 {
		response, err := o.next.RoundTrip(request)
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			return nil, fmt.Errorf("%w: %w", headless.ErrUnanswered, err)
		} else if err != nil || response.StatusCode < 300 {
			return response, err
		}
		said, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
		_ = response.Body.Close()
		err = fmt.Errorf("%s: %s", response.Status, said)
		// A gateway that gave up may have been charged all the same.
		if slices.Contains([]int{http.StatusBadGateway, http.StatusGatewayTimeout, 524}, response.StatusCode) {
			return nil, err
		}
		err = fmt.Errorf("%w: %w", headless.ErrUnanswered, err)
		if isBusy := slices.Contains([]int{http.StatusTooManyRequests, http.StatusServiceUnavailable, 529}, response.StatusCode); !isBusy || pause > 30*time.Second || request.GetBody == nil {
			return nil, err
		}
		asked, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		if wait.Sleep(request.Context(), max(pause, time.Duration(min(asked, 120))*time.Second)) != nil {
			return nil, err
		}
		request = request.Clone(request.Context())
		if request.Body, err = request.GetBody(); err != nil {
			return nil, err
		}
	}
}

// ErrBrokeOff is the end of a stream that never said why it stopped.
var ErrBrokeOff = errors.New("the reply broke off")

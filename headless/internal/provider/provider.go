// Package provider holds what the models' clients share.
package provider

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/internal/trust"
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
	return trust.Client(ca, 32<<20), nil
}

// Failure words the end of a stream that never said why it stopped. isRefusal says that err is a status of the API's, before any reply.
func Failure(err error, isRefusal bool) error {
	if op, ok := errors.AsType[*net.OpError](err); isRefusal || ok && op.Op == "dial" {
		return fmt.Errorf("%w: %w", headless.ErrUnanswered, err)
	} else if err == nil {
		err = errors.New("the reply broke off")
	}
	return err
}

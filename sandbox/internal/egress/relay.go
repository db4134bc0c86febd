package egress

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/sandbox"
)

const maxRedirects = 10

// answer relays one plain request.
func (s *Session) answer(request *http.Request) *http.Response {
	target, ok := endpointOf(request.URL)
	if !ok {
		return refusal(http.StatusBadRequest, "cofferdam: not an http or https URL")
	}
	// The Host header follows the URL, so that an allowed front end cannot be
	// asked for another site.
	request.RequestURI, request.Host, request.URL.User = "", "", nil
	for _, name := range []string{"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Upgrade", "Te"} {
		request.Header.Del(name)
	}
	if s.rules.registries[target] == request.URL.Scheme {
		return s.readRegistry(request, target)
	}
	reach, allowed := s.rules.allowsHost(target)
	if !allowed {
		return refusal(s.explain(target, errNotAllowed))
	}
	reply, err := s.send(request.WithContext(s.ctx), reach)
	if err != nil {
		return refusal(s.explain(target, err))
	}
	return reply
}

func (s *Session) send(request *http.Request, reach zone) (*http.Response, error) {
	route, err := s.proxy.route(request.URL, reach, s.rules.ca)
	if err != nil {
		return nil, err
	}
	return s.proxy.transport(route).RoundTrip(request)
}

// readRegistry repeats a read and follows its redirects. A redirect may lead as
// near to the worker as the host that sent it, and no nearer, unless it leads
// to a host on the allow-list.
func (s *Session) readRegistry(request *http.Request, target endpoint) *http.Response {
	if !slices.Contains([]string{http.MethodGet, http.MethodHead}, request.Method) || request.ContentLength != 0 {
		return refusal(http.StatusMethodNotAllowed, "cofferdam: registries are read-only from the sandbox")
	}
	reach := loopback
	for range maxRedirects {
		ctx, peer := s.watchPeer(request.URL)
		reply, err := s.sendAsOperator(request.Clone(ctx), reach)
		if err != nil {
			return refusal(s.explain(target, err))
		}
		next, err := reply.Location()
		if reply.StatusCode/100 != 3 || err != nil {
			reply.Header.Del("Location")
			return reply
		}
		_ = reply.Body.Close()

		var ok bool
		if target, ok = endpointOf(next); !ok || request.URL.Scheme == "https" && next.Scheme != "https" {
			return refusal(http.StatusBadGateway, "cofferdam: the registry redirected to an insecure or malformed address")
		}
		reach = *peer
		if vouched, allowed := s.rules.allowsHost(target); allowed {
			reach = max(reach, vouched)
		}
		request = request.Clone(s.ctx)
		if next.Host != request.URL.Host {
			request.Header.Del("Authorization")
			request.Header.Del("Cookie")
		}
		request.URL = next
	}
	return refusal(s.explain(target, errors.New("too many redirects")))
}

// sendAsOperator adds the registry's credential, if it has one, and keeps that out of the reply.
func (s *Session) sendAsOperator(request *http.Request, reach zone) (*http.Response, error) {
	authorization := sandbox.CredentialFor(s.rules.credentials, request.URL).Reveal()
	if authorization == "" {
		return s.send(request, reach)
	}
	// No header may turn a read into something else, or have the reply come in a form that cannot be searched.
	request.Header = http.Header{"Authorization": {authorization}, "Accept": request.Header["Accept"], "User-Agent": request.Header["User-Agent"], "Accept-Encoding": {"identity"}}
	reply, err := s.send(request, reach)
	if err != nil {
		return nil, err
	}
	_, token, _ := strings.Cut(authorization, " ")
	basic, _ := base64.StdEncoding.DecodeString(token)
	_, password, _ := strings.Cut(string(basic), ":")
	secrets := redact.Set{}.With(slices.DeleteFunc([]string{token, password}, func(text string) bool { return !redact.IsDistinct(text) })...)
	maps.DeleteFunc(reply.Header, func(name string, values []string) bool {
		return name == "Set-Cookie" || name != "Location" && secrets.In([]byte(strings.Join(values, " ")))
	})
	body := reply.Body
	masked, in := io.Pipe()
	go func() {
		defer func() { _ = body.Close() }()
		w := secrets.Writer(in)
		_, err := io.Copy(w, body)
		in.CloseWithError(errors.Join(err, w.Close()))
	}()
	if reply.Body = masked; request.Method == http.MethodGet {
		reply.ContentLength = -1
	}
	return reply, nil
}

// watchPeer returns a context for a request to u, and where the zone of the
// host that answers will be written. Behind the operator's proxy, hosts count
// as public.
func (s *Session) watchPeer(u *url.URL) (context.Context, *zone) {
	peer := new(public)
	if route, err := s.proxy.route(u, public, ""); err != nil || route.via != "" {
		return s.ctx, peer
	}
	return httptrace.WithClientTrace(s.ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		if tcp, ok := info.Conn.RemoteAddr().(*net.TCPAddr); ok {
			addr, _ := netip.AddrFromSlice(tcp.IP)
			*peer = zoneOf(addr)
		}
	}}), peer
}

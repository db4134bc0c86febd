// Package egress is the worker-side proxy that is a sandbox's only way out.
//
// An allowed host gets a blind tunnel, so that TLS runs from end to end. A
// registry is answered by the proxy itself, which repeats only reads and follows
// their redirects. That is how downloads reach storage hosts that nobody listed,
// without those hosts being open to the sandbox.
package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/netutil"
)

const (
	maxConnections = 256 // for each listener
	maxHeaderBytes = 64 << 10
	maxBlocked     = 8
)

// Proxy holds the connections that sessions share. Set its fields before use.
type Proxy struct {
	// Upstream picks the operator's own proxy, as [http.Transport.Proxy] does.
	Upstream func(*http.Request) (*url.URL, error)
	// CA holds PEM certificates to trust besides the system's.
	CA []byte

	mu         sync.Mutex
	transports map[route]*http.Transport
}

// Session serves one command under one allow-list.
type Session struct {
	proxy     *Proxy
	rules     Rules
	authority *Authority
	ctx       context.Context
	cancel    context.CancelFunc
	active    sync.WaitGroup

	mu      sync.Mutex
	blocked []string
}

// Start begins a session. The caller must close it.
func (p *Proxy) Start(ctx context.Context, rules Rules, authority *Authority) *Session {
	ctx, cancel := context.WithCancel(ctx)
	return &Session{proxy: p, rules: rules, authority: authority, ctx: ctx, cancel: cancel}
}

// Close ends every listener and connection, and returns the hosts that were refused.
func (s *Session) Close() (blocked []string) {
	s.cancel()
	s.active.Wait()
	return s.blocked
}

// Serve answers l as an HTTP proxy, in the background.
func (s *Session) Serve(l net.Listener) {
	s.accept(l, func(conn net.Conn) { s.serveHTTP(conn, nil) })
}

// Forward connects l to one of [Rules.Loopback], in the background.
func (s *Session) Forward(l net.Listener, hostPort string) {
	s.accept(l, func(conn net.Conn) { s.tunnel(conn, hostPort, func(int, string) {}) })
}

func (s *Session) accept(l net.Listener, handle func(net.Conn)) {
	l = netutil.LimitListener(l, maxConnections)
	s.active.Go(func() {
		<-s.ctx.Done()
		_ = l.Close()
	})
	s.active.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			s.active.Go(func() {
				defer s.closeWithSession(conn)()
				handle(conn)
			})
		}
	})
}

// closeWithSession closes c when the session ends or done is called.
func (s *Session) closeWithSession(c io.Closer) (done func()) {
	stop := context.AfterFunc(s.ctx, func() { _ = c.Close() })
	return func() { stop(); _ = c.Close() }
}

// serveHTTP answers proxy requests or, given an origin, requests meant for it.
func (s *Session) serveHTTP(conn net.Conn, origin *url.URL) {
	limit := &io.LimitedReader{R: conn}
	reader := bufio.NewReader(limit)
	for {
		limit.N = maxHeaderBytes
		request, err := http.ReadRequest(reader)
		if err != nil {
			return
		}
		limit.N = 1<<63 - 1
		if origin != nil {
			request.URL.Scheme, request.URL.Host = origin.Scheme, origin.Host
		} else if request.Method == http.MethodConnect {
			s.tunnel(&bufferedConn{conn, reader}, request.Host, func(status int, text string) {
				if status == http.StatusOK {
					_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
				} else {
					_ = refusal(status, text).Write(conn) //nolint:bodyclose // Write closes it
				}
			})
			return
		}
		reply := s.answer(request) //nolint:bodyclose // Write closes it
		reply.ProtoMajor, reply.ProtoMinor = 1, 1
		if reply.ContentLength < 0 {
			reply.TransferEncoding = []string{"chunked"}
		}
		// A body that was not read to its end would be taken for the next request.
		reply.Close = reply.Close || request.Close || request.ContentLength != 0
		if reply.Write(conn) != nil || reply.Close {
			return
		}
	}
}

// tunnel joins conn to hostPort, telling the client first whether it may.
func (s *Session) tunnel(conn net.Conn, hostPort string, tell func(status int, text string)) {
	host, port, _ := net.SplitHostPort(hostPort)
	target, ok := newEndpoint(host, port)
	if !ok {
		tell(http.StatusBadRequest, "not a host and port")
		return
	}
	if scheme := s.rules.registries[target]; scheme != "" {
		tell(http.StatusOK, "")
		if scheme == "https" {
			conn = tls.Server(conn, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				return s.authority.issue(target.host)
			}})
		}
		s.serveHTTP(conn, &url.URL{Scheme: scheme, Host: target.display()})
		return
	}
	reach, allowed := s.rules.allowsHost(target)
	if !allowed {
		tell(s.explain(target, errNotAllowed))
		return
	}
	upstream, err := s.proxy.connect(s.ctx, target, reach)
	if err != nil {
		tell(s.explain(target, err))
		return
	}
	defer s.closeWithSession(upstream)()
	tell(http.StatusOK, "")
	s.active.Go(func() {
		_, _ = io.Copy(upstream, conn)
		if half, ok := upstream.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	})
	_, _ = io.Copy(conn, upstream)
}

var errNotAllowed = errors.New("it is not on the allow-list")

// explain words a failure to reach target, and remembers it if the rules were the cause.
func (s *Session) explain(target endpoint, err error) (status int, text string) {
	text = "cofferdam: cannot reach " + target.display() + ": " + err.Error()
	if !errors.Is(err, errNotAllowed) && !errors.Is(err, errTooNear) {
		return http.StatusBadGateway, text
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if name := target.display(); len(s.blocked) < maxBlocked && !slices.Contains(s.blocked, name) {
		s.blocked = append(s.blocked, name)
	}
	return http.StatusForbidden, text
}

func refusal(status int, text string) *http.Response {
	return &http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Close: true,
		Header:        http.Header{"Content-Type": {"text/plain; charset=utf-8"}},
		ContentLength: int64(len(text)), Body: io.NopCloser(strings.NewReader(text)),
	}
}

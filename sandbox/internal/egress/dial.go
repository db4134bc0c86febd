package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"syscall"
	"time"

	"github.com/cofferdam/cofferdam/internal/trust"
)

var errTooNear = errors.New("its address is nearer to the worker than the allow-list reaches")

// dialer refuses addresses nearer than reach. It checks after name resolution,
// so a name cannot change its answer between the check and the connection.
func dialer(reach zone) *net.Dialer {
	return &net.Dialer{Timeout: 30 * time.Second, Control: func(_, address string, _ syscall.RawConn) error {
		if addr, err := netip.ParseAddrPort(address); err != nil || zoneOf(addr.Addr()) > reach {
			return errTooNear
		}
		return nil
	}}
}

// route is how a request leaves the worker. Routes never share connections.
type route struct {
	reach zone
	ca    string
	via   string // the operator's own proxy, if any
}

func (p *Proxy) route(target *url.URL, reach zone, ca string) (route, error) {
	if p.Upstream != nil {
		via, err := p.Upstream(&http.Request{URL: target})
		if err != nil {
			return route{}, errors.New("the worker's proxy setting is not a URL")
		}
		if via != nil {
			return route{loopback, ca, via.String()}, nil
		}
	}
	return route{reach: reach, ca: ca}, nil
}

func (p *Proxy) transport(r route) *http.Transport {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.transports[r] == nil {
		t := trust.Transport(p.CA, []byte(r.ca))
		t.DialContext, t.DisableCompression, t.Proxy = dialer(r.reach).DialContext, true, nil
		if r.via != "" {
			t.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(r.via) }
		}
		if p.transports == nil {
			p.transports = map[route]*http.Transport{}
		}
		p.transports[r] = t
	}
	return p.transports[r]
}

// connect opens a raw connection to target, through the operator's proxy if there is one.
func (p *Proxy) connect(ctx context.Context, target endpoint, reach zone) (net.Conn, error) {
	r, err := p.route(&url.URL{Scheme: "https", Host: target.String()}, reach, "")
	if err != nil {
		return nil, err
	}
	if r.via == "" {
		return dialer(reach).DialContext(ctx, "tcp", target.String())
	}
	via, _ := url.Parse(r.via)
	address, ok := endpointOf(via)
	if !ok {
		return nil, errors.New("the worker's proxy is not an http or https URL")
	}
	conn, err := dialer(r.reach).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return nil, err
	}
	if via.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: address.host, RootCAs: p.transport(r).TLSClientConfig.RootCAs})
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target.String()}, Host: target.String(), Header: http.Header{}}
	if password, _ := via.User.Password(); via.User != nil {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	reader := bufio.NewReader(conn)
	if err = request.Write(conn); err == nil {
		var reply *http.Response
		if reply, err = http.ReadResponse(reader, request); err == nil && reply.StatusCode != http.StatusOK { //nolint:bodyclose // the body is the tunnel
			err = fmt.Errorf("the worker's proxy answered %s", reply.Status)
		}
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &bufferedConn{conn, reader}, nil
}

// bufferedConn is a connection whose first bytes have been read ahead.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

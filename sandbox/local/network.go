package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/internal/egress"
)

// proxyAddress is inside the sandbox, and is unusual so that it leaves
// 127.0.0.1 free for mirrors and for the command's own servers.
const proxyAddress = "127.0.31.28:3128"

// systemBundles are where distributions keep their certificate authorities.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// network is one command's way out: Unix sockets to the worker's proxy, and
// socat bridges that make them TCP ports inside.
type network struct {
	dir     *os.File
	session *egress.Session
	mounts  []string
	bridges []string
	env     map[string]string
}

func (m *machine) openNetwork(ctx context.Context, allowed sandbox.Network) (*network, error) {
	n := &network{}
	if len(allowed.Hosts)+len(allowed.Registries) == 0 {
		return n, nil
	}
	rules, err := egress.Parse(allowed)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(m.state.dir, "network")
	if err != nil {
		return nil, err
	}
	if n.dir, err = os.Open(dir); err != nil {
		return nil, err
	}
	n.session = m.driver.proxy.Start(ctx, rules, m.authority)

	err = errors.Join(n.trust(m.authorities(allowed)), n.bridge(proxyAddress, n.session.Serve))
	for _, address := range rules.Loopback() {
		err = errors.Join(err, n.bridge(address, func(l net.Listener) { n.session.Forward(l, address) }))
	}
	if err != nil {
		n.close()
		return nil, err
	}
	for _, name := range []string{"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"} {
		n.env[name] = "http://" + proxyAddress
	}
	return n, nil
}

// authorities returns the certificates that a command must trust. With
// registries alone it meets only the proxy, and is spared parsing the rest.
func (m *machine) authorities(allowed sandbox.Network) [][]byte {
	bundles := [][]byte{m.authority.PEM()}
	if len(allowed.Hosts) == 0 {
		return bundles
	}
	if i := slices.IndexFunc(systemBundles, exists); i >= 0 {
		system, _ := os.ReadFile(systemBundles[i])
		bundles = append(bundles, system)
	}
	return append(bundles, m.driver.opts.CA, allowed.CA)
}

func (n *network) trust(bundles [][]byte) error {
	const inside = trustDir + "/ca.pem"
	file := filepath.Join(n.dir.Name(), "ca.pem")
	n.mounts = append(n.mounts, mount("--ro-bind", file, inside)...)
	n.env = map[string]string{"SSL_CERT_FILE": inside, "SSL_CERT_DIR": trustDir, "GIT_SSL_CAINFO": inside, "NODE_EXTRA_CA_CERTS": inside, "REQUESTS_CA_BUNDLE": inside}
	return writeForAll(file, bundles...)
}

// bridge makes address, inside the sandbox, lead to a listener that serve answers.
func (n *network) bridge(address string, serve func(net.Listener)) error {
	name := rand.Text()[:8]
	// By descriptor, because a socket's path may be 107 bytes at most.
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", n.dir.Fd(), name)})
	if err != nil {
		return err
	}
	serve(l)
	socket, inside := filepath.Join(n.dir.Name(), name), socketsDir+"/"+name
	host, port, _ := net.SplitHostPort(strings.Replace(address, "localhost", "127.0.0.1", 1))
	listen := "TCP4-LISTEN:" + port + ",bind=" + host
	if strings.Contains(host, ":") {
		listen = "TCP6-LISTEN:" + port + ",bind=[" + host + "]"
	}
	listen += ",fork,nodelay,backlog=128"
	if !slices.Contains(n.bridges, listen) {
		n.mounts = append(n.mounts, mount("--ro-bind", socket, inside)...)
		n.bridges = append(n.bridges, listen, "UNIX-CONNECT:"+inside)
	}
	return os.Chmod(socket, 0o666)
}

func (n *network) close() (blocked []string) {
	if n.session == nil {
		return nil
	}
	blocked = n.session.Close()
	closeAll(n.dir)
	_ = os.RemoveAll(n.dir.Name()) // the machine's Close removes what this leaves
	return blocked
}

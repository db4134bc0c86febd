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

const proxyAddress = egress.ProxyHost + ":3128"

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
	dir, err := os.MkdirTemp(m.state.Path, "network")
	if err != nil {
		return nil, err
	}
	if n.dir, err = os.Open(dir); err != nil {
		return nil, err
	}
	n.session = m.driver.proxy.Start(ctx, rules, m.authority)

	err = errors.Join(n.trust(m.driver.proxy.Bundle(m.authority, allowed)), n.bridge(proxyAddress, n.session.Serve))
	for _, address := range rules.Loopback() {
		err = errors.Join(err, n.bridge(address, func(l net.Listener) { n.session.Forward(l, address) }))
	}
	if err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

func (n *network) trust(bundle []byte) error {
	const inside = trustDir + "/ca.pem"
	file := filepath.Join(n.dir.Name(), "ca.pem")
	n.mounts = append(n.mounts, mount("--ro-bind", file, inside)...)
	n.env = egress.Env(inside, proxyAddress)
	return writeForAll(file, bundle)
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

package proxylock

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Index is where Python packages come from. The zero Index is the one that the operator's pip is set to.
type Index struct {
	// URL is the address of its simple API. Credentials in it are dropped.
	URL string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
}

var (
	link       = regexp.MustCompile(`href=["']((?:https?:)?//[^/"']+)`)
	separators = regexp.MustCompile(`[-_.]+`)
)

func (x Index) address(ctx context.Context) (string, error) {
	if x.URL == "" {
		indexes, err := registry.PipIndexes(ctx, Python)
		if err != nil {
			return "", err
		}
		x.URL = indexes[0]
	}
	address, err := registry.CleanURL(x.URL)
	if err != nil {
		return "", fmt.Errorf("the package index: %w", err)
	}
	return address, nil
}

// reach returns the index's address, and what a sandbox needs to install from
// it. An index may keep its files on another host, which one package's page shows.
func (x Index) reach(ctx context.Context, sample string) (address string, network sandbox.Network, err error) {
	if address, err = x.address(ctx); err != nil {
		return "", network, err
	}
	page, err := registry.New("text/html", x.CA).Get(ctx, address+"/"+separators.ReplaceAllString(strings.ToLower(sample), "-")+"/")
	network = sandbox.Network{Registries: []string{address}, CA: x.CA}
	base, _ := url.Parse(address)
	for _, match := range link.FindAllSubmatch(page, -1) {
		if host, err := base.Parse(string(match[1])); err == nil && !slices.Contains(network.Registries, host.String()) {
			network.Registries = append(network.Registries, host.String())
		}
	}
	return address, network, err
}

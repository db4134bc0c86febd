// Package osv looks packages up in the Open Source Vulnerabilities database.
//
// [NewAPI] asks its service, which learns the packages' names and versions. [Open]
// reads a copy on disk. Either is what [remediation.Options] takes as Advisories.
package osv

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

const (
	maxBatch = 1000
	maxPages = 100
)

// ecosystems has OSV's names for ours.
var ecosystems = map[string]string{"go": "Go", "pip": "PyPI", "rust": "crates.io", "rubygems": "RubyGems", "composer": "Packagist", "maven": "Maven", "nuget": "NuGet", "erlang": "Hex", "pub": "Pub"}

// APIOptions configure an [API]. A nil *APIOptions means OSV's own service.
type APIOptions struct {
	// URL is the service's, without /v1.
	URL string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
	// Logger is told, once, that names are leaving the machine.
	Logger *slog.Logger
}

// API is OSV's service. It is safe for concurrent use.
type API struct {
	url    string
	client *registry.Client
	log    *slog.Logger
	told   sync.Once
}

// NewAPI returns a client of the service.
func NewAPI(opts *APIOptions) (*API, error) {
	opts = cmp.Or(opts, &APIOptions{})
	address, err := registry.CleanURL(cmp.Or(opts.URL, "https://api.osv.dev"))
	return &API{url: address, client: registry.New("application/json", opts.CA), log: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))}, err
}

type query struct {
	Package struct {
		Name      string `json:"name"`
		Ecosystem string `json:"ecosystem"`
	} `json:"package"`
	Version   string `json:"version,omitempty"`
	PageToken string `json:"page_token,omitempty"`
}

func queryFor(p ecosystem.Package) (q query) {
	q.Package.Name, q.Package.Ecosystem, q.Version = p.Name, cmp.Or(ecosystems[p.Ecosystem], p.Ecosystem), strings.TrimPrefix(p.Version, "v")
	return q
}

// Find implements [remediation.Advisories].
func (a *API) Find(ctx context.Context, packages []ecosystem.Package) (findings.Report, error) {
	ids := map[query][]string{}
	var pending []query
	for _, p := range packages {
		if _, asked := ids[queryFor(p)]; !asked {
			ids[queryFor(p)], pending = nil, append(pending, queryFor(p))
			a.told.Do(func() { a.log.InfoContext(ctx, "sending the names and versions of packages to OSV", "url", a.url) })
		}
	}
	for page := 0; len(pending) > 0; page++ {
		if page == maxPages {
			return findings.Report{}, fmt.Errorf("OSV's answer has more than %d pages", maxPages)
		}
		var next []query
		for batch := range slices.Chunk(pending, maxBatch) {
			more, err := a.ask(ctx, batch, ids)
			if next = append(next, more...); err != nil {
				return findings.Report{}, err
			}
		}
		pending = next
	}
	records, err := a.records(ctx, ids)
	if err != nil {
		return findings.Report{}, err
	}
	return report(packages, func(p ecosystem.Package) (found []json.RawMessage, _ error) {
		for _, id := range ids[queryFor(p)] {
			found = append(found, *records[id])
		}
		return found, nil
	})
}

// ask adds to ids, and returns the queries that have another page.
func (a *API) ask(ctx context.Context, batch []query, ids map[query][]string) (more []query, err error) {
	var answer struct {
		Results []struct {
			Vulns []struct{ ID string }
			Next  string `json:"next_page_token"`
		}
	}
	request, _ := json.Marshal(map[string][]query{"queries": batch})
	body, err := a.client.Post(ctx, a.url+"/v1/querybatch", request)
	if err != nil {
		return nil, err
	} else if json.Unmarshal(body, &answer) != nil || len(answer.Results) != len(batch) {
		return nil, errors.New("OSV's answer does not have a result for each package")
	}
	for i, q := range batch {
		q.PageToken = ""
		for _, v := range answer.Results[i].Vulns {
			ids[q] = append(ids[q], v.ID)
		}
		if q.PageToken = answer.Results[i].Next; q.PageToken != "" {
			more = append(more, q)
		}
	}
	return more, nil
}

func (a *API) records(ctx context.Context, ids map[query][]string) (map[string]*json.RawMessage, error) {
	records := map[string]*json.RawMessage{}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(16)
	for _, list := range ids {
		for _, id := range list {
			if records[id] != nil {
				continue
			}
			record := new(json.RawMessage)
			records[id] = record
			reads.Go(func() (err error) {
				if *record, err = a.client.Get(ctx, a.url+"/v1/vulns/"+url.PathEscape(id)); err == nil && (!json.Valid(*record) || !bytes.Contains(*record, []byte(`"id"`))) {
					err = fmt.Errorf("OSV's answer for %.80q is no record", id)
				}
				return err
			})
		}
	}
	return records, reads.Wait()
}

func report(packages []ecosystem.Package, recordsOf func(ecosystem.Package) ([]json.RawMessage, error)) (findings.Report, error) {
	var subjects []findings.Subject
	for _, p := range packages {
		records, err := recordsOf(p)
		if err != nil {
			return findings.Report{}, err
		}
		subjects = append(subjects, findings.Subject{Ecosystem: p.Ecosystem, Package: p.Name, ManifestPath: p.File, Version: p.Version, Records: records})
	}
	return findings.FromOSV(subjects)
}

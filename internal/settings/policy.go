package settings

import (
	"context"
	"io"
	"slices"

	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/internal/settings/env"
	"github.com/cofferdam/cofferdam/internal/strict"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/osv"
	"github.com/cofferdam/cofferdam/remediation/readonly"
)

// The variables that flags stand for.
const (
	PolicyFile  = "REMEDIATION_POLICY_FILE"
	MinSeverity = "REMEDIATION_MIN_SEVERITY"
	OSVDatabase = "REMEDIATION_OSV_DB"
)

func loadPolicy(e *env.Reader) remediation.Policy {
	policy := env.Parse(e, PolicyFile, func(content io.Reader) (policy remediation.Policy, _ error) {
		file := strict.Read(e.Text(PolicyFile), content)
		if len(file.Documents) > 1 {
			file.Fail("it must be one document")
		}
		for _, document := range file.Documents[:min(1, len(file.Documents))] {
			document.Decode(&policy)
			for i, node := range document.Get("ignore").Items() {
				if err := policy.Ignore[i].Validate(); err != nil {
					node.Fail("%v", err)
				}
			}
		}
		return policy, file.Err()
	})
	if e.Text(MinSeverity) != "" {
		policy.MinSeverity = e.Choice(MinSeverity, "low", "medium", "high", "critical")
	}
	return policy
}

func loadEcosystems(e *env.Reader) []ecosystem.Driver {
	drivers := remediation.Ecosystems(e.Authorities())
	for name, driver := range map[string]func(*readonly.Options) *readonly.Driver{
		"REMEDIATION_CARGO_REGISTRY": readonly.Cargo, "REMEDIATION_RUBYGEMS_REGISTRY": readonly.Bundler, "REMEDIATION_COMPOSER_REGISTRY": readonly.Composer,
	} {
		if address := e.Text(name); address != "" {
			_, err := registry.CleanURL(address)
			e.Check(name, err)
			d := driver(&readonly.Options{Registry: address, CA: e.Authorities()})
			drivers[slices.IndexFunc(drivers, func(other ecosystem.Driver) bool { return other.Name() == d.Name() })] = d
		}
	}
	return drivers
}

// Advisories adds a copy of OSV on disk to the options if one is named, or else its service if that is asked for. The copy stays open.
func (a *App) Advisories(ctx context.Context, getenv func(string) string, useService bool) (err error) {
	e := env.New(getenv)
	if name := e.Text(OSVDatabase); name != "" {
		a.Options.Advisories, err = osv.Open(ctx, name)
		e.Check(OSVDatabase, err)
	} else if e.Flag("REMEDIATION_USE_OSV") || useService {
		a.Options.Advisories, err = osv.NewAPI(&osv.APIOptions{URL: e.Text("REMEDIATION_OSV_URL"), CA: e.Authorities(), Logger: a.Options.Logger})
		e.Check("REMEDIATION_OSV_URL", err)
	}
	return e.Err()
}

// Package cartography runs Cartography's sync modules, one to a subprocess.
//
// Start with [New]. A [Run] names a module and its parameters, and nothing of it
// is trusted: a fixed registry says which flags exist, what their values may be,
// and which of the operator's credentials each module is given. No shell is involved.
//
// Package graph reads what the modules wrote.
package cartography

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Run asks for one module.
type Run struct {
	Module string `json:"module" required:"true"`
	// Params are by name, as in aws_regions for --aws-regions. No value changes its type to fit.
	Params map[string]json.RawMessage `json:"params,omitempty"`
}

// Modules returns the names of all the modules, in order.
func Modules() []string { return slices.Sorted(maps.Keys(registry)) }

// ParseRun makes a run from parameters as they are typed, each KEY=VALUE. A list takes commas.
func ParseRun(module string, params ...string) (Run, error) {
	run := Run{Module: module, Params: map[string]json.RawMessage{}}
	for n, param := range params {
		name, value, ok := strings.Cut(param, "=")
		if !ok {
			return Run{}, fmt.Errorf("parameter %d is not of the form KEY=VALUE", n+1)
		} else if run.Params[name] != nil {
			return Run{}, fmt.Errorf("%.60q is given twice", name)
		}
		run.Params[name] = parameter(module, name).fromText(value)
	}
	return run, nil
}

// parameter returns the zero item for one that the module lacks.
func parameter(module, name string) item {
	if at := slices.IndexFunc(registry[module], func(i item) bool { return i.name == name && name != "" }); at >= 0 {
		return registry[module][at]
	}
	return item{}
}

// Policy is what the operator allows. The zero Policy allows every module, and no host but the defaults.
type Policy struct {
	// Enabled, if not empty, lists the only modules that may run, besides create-indexes and analysis.
	Enabled []string
	// AllowedHosts are where a parameter such as gitlab_url may point: "name",
	// "name:port" or "*.suffix", over https unless it begins "http://". With
	// "module=" in front it is for that module alone, and so gets no other's credentials.
	AllowedHosts []string
}

var allowedHost = regexp.MustCompile(`^(?:([\w-]+)=)?((?:https?://)?(?:\*\.)?` + hostPattern + `)/?$`)

// Validate reports an entry that names no module or no host.
func (p Policy) Validate() error {
	modules := slices.Clone(p.Enabled)
	for n, entry := range p.AllowedHosts {
		if match := allowedHost.FindStringSubmatch(entry); match == nil {
			return fmt.Errorf("allowed host %d is not of the form [module=]name[:port]", n+1)
		} else if match[1] != "" {
			modules = append(modules, match[1])
		}
	}
	for _, module := range modules {
		if _, known := registry[module]; !known {
			return unknownModule(module)
		}
	}
	return nil
}

func unknownModule(name string) error {
	return fmt.Errorf("there is no module %.60q; the modules are %s", name, strings.Join(Modules(), ", "))
}

func (p Policy) allows(module, destination string) bool {
	return slices.ContainsFunc(p.AllowedHosts, func(entry string) bool {
		match := allowedHost.FindStringSubmatch(entry)
		if match == nil || match[1] != "" && match[1] != module {
			return false
		}
		wanted := origin(destination)
		scheme, suffix, isWild := strings.Cut(origin(match[2]), "*")
		return wanted == origin(match[2]) || isWild && strings.HasPrefix(wanted, scheme) && strings.HasSuffix(wanted, suffix)
	})
}

func (p Policy) mayReach(run Run, i item, destination string) error {
	if i.parent != "" {
		domain := parameter(run.Module, i.parent).fallback
		_ = json.Unmarshal(run.Params[i.parent], &domain) // its own check tells of a fault
		destination += "." + domain
	}
	if !p.allows(run.Module, destination) {
		return fmt.Errorf("would send the module, and its credentials, to %.300s, which is not among the operator's allowed hosts", origin(destination))
	}
	return nil
}

// Check reports all that keeps a run from being allowed.
func (p Policy) Check(run Run) error {
	_, err := p.arguments(run)
	return err
}

func (p Policy) arguments(run Run) (arguments []string, err error) {
	items, known := registry[run.Module]
	if !known {
		return nil, unknownModule(run.Module)
	} else if len(p.Enabled) > 0 && !slices.Contains(slices.Concat(p.Enabled, []string{"create-indexes", "analysis"}), run.Module) {
		return nil, fmt.Errorf("the module %s is not among those that the operator has enabled", run.Module)
	}
	var faults []error
	var names []string
	for _, i := range items {
		if i.argument != "" {
			arguments = append(arguments, i.argument)
		}
		if i.name == "" {
			continue
		}
		value, given := run.Params[i.name]
		if names = append(names, i.name); !given && i.fallback == "" {
			continue
		} else if !given {
			value = i.fromText(i.fallback)
		}
		own, err := i.arguments(value, func(destination string) error { return p.mayReach(run, i, destination) })
		if arguments = append(arguments, own...); err != nil {
			faults = append(faults, fmt.Errorf("%s %w", i.name, err))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(run.Params)) {
		if !slices.Contains(names, name) {
			faults = append(faults, fmt.Errorf("%s has no parameter %.60q; it has %s", run.Module, name, cmp.Or(strings.Join(names, ", "), "none")))
		}
	}
	return arguments, errors.Join(faults...)
}

package golang_test

import (
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/ecosystem/ecosystemtest"
)

type conforming struct{ *world }

func module(name string, needs []ecosystemtest.Need) files {
	var requires, paths []string
	for _, need := range needs {
		requires, paths = append(requires, "require example.test/"+need.Name+" v"+need.Version), append(paths, "example.test/"+need.Name)
	}
	return files{"go.mod": goMod("example.test/"+name, requires...), "lib.go": imports(append(paths, "errors")...)}
}

func (c conforming) Publish(r ecosystemtest.Release) {
	c.GoProxy.Publish("example.test/"+r.Name, module(r.Name, r.Needs), "v"+r.Version)
}

func (c conforming) Lock(dir string, needs []ecosystemtest.Need) {
	testkit.Write(c.t, dir, module("app", needs))
	c.Go(dir, "mod", "tidy")
}

func (c conforming) Check(dir string) { c.Go(dir, "mod", "tidy", "-diff") }

func (c conforming) Driver() ecosystem.Driver { return c.driver() }

func TestConformance(t *testing.T) {
	ecosystemtest.Run(t, ecosystemtest.Suite{Prefix: "example.test/", NoExactNeeds: true, New: func(t *testing.T) ecosystemtest.World {
		return conforming{&world{GoProxy: testkit.NewGoProxy(t), t: t}}
	}})
}

package remediation_test

import (
	"testing"

	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// FuzzLockfiles holds that no lockfile crashes its reader, or is listed under another file's name.
func FuzzLockfiles(f *testing.F) {
	seeds := [][2]string{
		{"package-lock.json", `{"lockfileVersion": 3, "packages": {"node_modules/leaf": {"version": "1.0.0"}}}`},
		{"pnpm-lock.yaml", "lockfileVersion: '9.0'\nimporters:\n  .:\n    dependencies:\n      leaf: {version: 1.0.0(a@1)}\npackages:\n  leaf@1.0.0: {resolution: {integrity: x}}\nsnapshots:\n  leaf@1.0.0(a@1): {dependencies: {a: 1}}\n"},
		{"yarn.lock", "leaf@^1, \"old@npm:leaf@1\":\n  version \"1.0.0\"\n  resolved \"https://r.test/leaf/-/leaf-1.0.0.tgz#ab\"\n  dependencies:\n    a \"*\"\n"},
		{"yarn.lock", "__metadata:\n  version: 8\n\n\"leaf@npm:^1\":\n  version: 1.0.0\n  resolution: \"leaf@npm:1.0.0\"\n"},
		{"requirements.txt", "-r a\nleaf[x] == 1.0 ; os_name=='a' \\\n  --hash=sha256:ab # c\n"},
		{"pyproject.toml", "[project]\ndependencies = ['leaf>=1', \"a @ file:b\"]\n"},
		{"uv.lock", "version = 1\n[[package]]\nname = 'leaf'\nversion = '1'\nwheels = [{url = 'a', hash = 'b'}]\n"},
		{"Cargo.lock", "[[package]]\nname = 'leaf'\nversion = '1.0.0'\nsource = 'sparse+x'\n"},
		{"Gemfile.lock", "GEM\n  specs:\n    leaf (1.0-java)\nDEPENDENCIES\nCHECKSUMS\n  leaf (1.0-java) sha256=a\n"},
		{"composer.lock", `{"packages": [{"name": "a/leaf", "version": "v1", "dist": {"shasum": ""}}]}`},
		{"go.mod", "module a\nrequire example.test/leaf v1.0.0\n"},
	}
	for i, seed := range seeds {
		f.Add(uint8(i), seed[1])
	}
	drivers := remediation.Ecosystems(nil)
	f.Fuzz(func(t *testing.T, kind uint8, text string) {
		seed := seeds[int(kind)%len(seeds)]
		files := tree.Tree{seed[0]: {Mode: tree.Regular, Data: []byte(text)}, "package.json": {Mode: tree.Regular, Data: []byte(`{"dependencies": {"leaf": "^1"}, "resolutions": {"a/b": "1"}}`)}}
		found := 0
		for _, driver := range drivers {
			packages, _ := driver.List(t.Context(), files)
			for _, p := range packages {
				if p.File == seed[0] {
					found++
				} else if p.File != "package.json" {
					t.Errorf("%+v", p)
				}
			}
		}
		if text == seed[1] && found == 0 {
			t.Errorf("nothing was read from %s", seed[0])
		}
	})
}

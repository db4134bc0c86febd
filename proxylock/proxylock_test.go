package proxylock_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/proxylock"
	"github.com/cofferdam/cofferdam/sandbox"
)

const header = `# seizu-proxy-input: litellm[proxy]==1.96.0 fastapi==0.140.6
# seizu-proxy-runtime: python=3.13 machine=x86_64 platform=x86_64-unknown-linux-gnu
`

var (
	hash  = "--hash=sha256:" + strings.Repeat("0f", 32)
	valid = header + "\nlitellm==1.96.0 \\\n    " + hash + " \\\n    " + hash + "\n    # via -r in\nuvloop[x] == 0.21.0 ; sys_platform != 'win32' " + hash + "  # why\n"
)

func Example() {
	_, err := proxylock.Parse(strings.NewReader("# cofferdam-proxy-input: litellm[proxy]==1.96.0\n# cofferdam-proxy-runtime: python=3.13 machine=x86_64\nfastapi>=0.136\n"))
	fmt.Println(err)
	// Output:
	// the header lacks platform, as in "# cofferdam-proxy-runtime: platform=x86_64-unknown-linux-gnu"
	// line 3: "fastapi>=0.136" is not pinned to one version with ==, and has no --hash
}

func TestALockReadsTheSameHoweverItWasSaved(t *testing.T) {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(valid)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	clean, err := proxylock.Parse(strings.NewReader(valid))
	testkit.Must(t, err)
	testkit.Equal(t, clean.Len(), 2)
	testkit.Equal(t, clean.Recipe().Requirements, []string{"litellm[proxy]==1.96.0", "fastapi==0.140.6"})
	testkit.Equal(t, clean.Recipe().Runtime, proxylock.Runtime{Python: "3.13", Machine: "x86_64", Platform: "x86_64-unknown-linux-gnu"})
	testkit.Contains(t, clean.String(), header)
	for _, text := range []string{
		"\ufeff" + valid, string(wide), strings.ReplaceAll(valid, "\n", " \r\n"), strings.TrimSpace(valid), clean.String(),
		"# seizu-proxy-input: other\n# a note\n" + strings.Replace(valid, "python=3.13 machine=x86_64", "machine=x86_64 extra python=3.13", 1),
	} {
		lock, err := proxylock.Parse(strings.NewReader(text))
		testkit.Must(t, err)
		testkit.Equal(t, lock.String(), clean.String())
	}
}

func TestEveryFaultIsNamed(t *testing.T) {
	for text, want := range map[string][]string{
		"":                             {"lacks requirements", "lacks python", "lacks machine", "lacks platform", "holds no requirements"},
		"# first\n\n" + valid:          {"lacks requirements", "lacks python"},
		header + "# " + hash:           {"holds no requirements"},
		strings.Repeat("a\n", 1e6):     {"the rest was not read"},
		strings.Repeat("# x\n", 3<<20): {"larger than the limit of 8 MiB"},
		strings.NewReplacer("3.13", "3.13;x", "fastapi==", "--index-url=").Replace(valid): {`python "3.13;x" is not of the form`, `the input "--index-url=0.140.6"`},
		valid + strings.Join([]string{
			"a " + hash, "b==1.* " + hash, "c==1", "d==1,<2 " + hash, "e==1 --hash=md5:00", "f==1 " + hash + " --config-settings=x",
			"--extra-index-url=https://user:password@host.example.test", "-r other.txt", "https://user:password@host.example.test/g.whl " + hash, "h==${V} " + hash,
		}, "\n"): {
			`line 9: "a" is not pinned`, `"b==1.*" is not pinned`, `line 11: "c==1" has no --hash`, `"d==1,<2" is not pinned`, `"e==1" has a hash that`, `"f==1" has a hash that`,
			`"--extra-index-url" is an option`, `"-r" is an option`, `line 17: "https" is not pinned`, `"h==${V}" is not pinned`,
		},
	} {
		_, err := proxylock.Parse(strings.NewReader(text))
		testkit.ErrorSays(t, err, want...)
		testkit.Equal(t, strings.Contains(fmt.Sprint(err), "password"), false)
	}
}

func TestSlowCompileAndInstall(t *testing.T) {
	testkit.Need(t, "uv", "python3")
	t.Setenv("UV_CACHE_DIR", t.TempDir())
	driver, index := testkit.Driver(t, nil), testkit.NewPyIndex(t)
	from := proxylock.Index{URL: index.URL}
	index.Publish("fastapi", "1.0", testkit.Files{"fastapi.py": "get_flat_dependant = 1"})
	index.Publish("fastapi", "2.0", testkit.Files{"fastapi.py": ""})
	index.Publish("litellm", "1.0", testkit.Files{"litellm/proxy/proxy_server.py": "from fastapi import get_flat_dependant"}, `fastapi; extra == "proxy"`)
	runtime, err := proxylock.Measure(t.Context(), driver)
	testkit.Must(t, err)
	compile := func(runtime proxylock.Runtime, requirements ...string) string {
		lock, err := proxylock.Compile(t.Context(), proxylock.Recipe{Requirements: requirements, Runtime: runtime}, from)
		testkit.Must(t, err)
		return lock.String()
	}
	good := compile(runtime, "litellm[proxy]==1.0", "fastapi<2")
	testkit.Contains(t, good, "cofferdam-proxy-input: litellm[proxy]==1.0 fastapi<2\n", "fastapi==1.0 \\\n    --hash=sha256:")
	_, err = proxylock.Compile(t.Context(), proxylock.Recipe{Requirements: []string{"litellm==9"}, Runtime: runtime}, from)
	testkit.ErrorSays(t, err, "uv could not lock litellm==9", "No solution")

	for want, text := range map[string]string{
		"": good,
		"cannot import name 'get_flat_dependant'": compile(runtime, "litellm[proxy]==1.0"),
		"the lock is for Python 3.8 on aarch64":   compile(proxylock.Runtime{Python: "3.8", Machine: "aarch64", Platform: "aarch64-unknown-linux-gnu"}, "litellm==1.0"),
		"DO NOT MATCH THE HASHES":                 strings.Replace(good, "fastapi==1.0", "fastapi==2.0", 1),
	} {
		t.Run(want, func(t *testing.T) {
			lock, err := proxylock.Parse(strings.NewReader(text))
			testkit.Must(t, err)
			err = sandbox.With(t.Context(), driver, sandbox.Spec{Tools: []string{proxylock.Python}}, nil, func(box *sandbox.Sandbox) error { return lock.Install(t.Context(), box, from) })
			if want == "" {
				testkit.Must(t, err)
			} else {
				testkit.ErrorSays(t, err, "proxy_install phase: ", want)
			}
		})
	}
}

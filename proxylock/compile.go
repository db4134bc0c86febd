package proxylock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/cofferdam/cofferdam/internal/capped"
)

// Compile resolves a recipe with uv, which must be on PATH. It takes wheels
// alone, so no package's code runs. uv's own variables, such as
// UV_DEFAULT_INDEX, hold, and win over the index. Its files do not: a project's
// constraints have no place in the proxy's set.
func Compile(ctx context.Context, recipe Recipe, from Index) (*Lock, error) {
	if err := recipe.Validate(); err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, "uv", "pip", "compile", "--no-config", "--no-python-downloads", "--no-build", "--generate-hashes", "--no-header", "--quiet",
		"--python-version", recipe.Runtime.Python, "--python-platform", recipe.Runtime.Platform, "-")
	if errors.Is(cmd.Err, exec.ErrNotFound) {
		return nil, errors.New("uv is not on PATH; install it")
	}
	// With no pip to ask, uv's own default is as good.
	if address, err := from.address(ctx); err == nil {
		cmd.Env = append([]string{"UV_INDEX_URL=" + address}, os.Environ()...)
	} else if from.URL != "" {
		return nil, err
	}
	complaint := &capped.Tail{Limit: 4000}
	cmd.Dir, cmd.Stdin, cmd.Stderr = "/", strings.NewReader(strings.Join(recipe.Requirements, "\n")), complaint
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("uv could not lock %s: %w\n%s", strings.Join(recipe.Requirements, " "), err, strings.TrimSpace(complaint.String()))
	}
	return Parse(io.MultiReader(strings.NewReader(recipe.header()), bytes.NewReader(out)))
}

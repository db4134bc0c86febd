package container

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

//go:embed Dockerfile
var dockerfile []byte

// image is what containers start from, and the first process that fits it.
type image struct {
	name string
	init []byte
}

func (d *Driver) prepare(ctx context.Context, e engine) (*image, error) {
	img := &image{name: d.opts.Image}
	if img.name == "" {
		img.name = fmt.Sprintf("cofferdam-sandbox:%.6x", sha256.Sum256(dockerfile))
	}
	inspect := func() (string, error) {
		return e.output(ctx, "image", "inspect", "--format={{.Architecture}}", img.name)
	}
	arch, err := inspect()
	if err != nil && d.opts.Image != "" {
		return nil, fmt.Errorf("the image is not there; pull or build it: %w", err)
	} else if err != nil {
		d.opts.Logger.InfoContext(ctx, "building the sandbox's image, which takes a few minutes, once", "image", img.name)
		if err := e.build(ctx, img.name); err != nil {
			return nil, fmt.Errorf("the sandbox's image could not be built; you can name one of your own: %w", err)
		}
		if arch, err = inspect(); err != nil {
			return nil, err
		}
	}
	img.init, err = d.init.For(ctx, arch)
	return img, err
}

func (e engine) build(ctx context.Context, name string) error {
	dir, err := os.MkdirTemp("", "cofferdam-image-")
	if err != nil {
		return err
	}
	if err = os.WriteFile(filepath.Join(dir, "Dockerfile"), dockerfile, 0o600); err == nil {
		_, err = e.output(ctx, "build", "--force-rm", "--tag="+name, dir)
	}
	return errors.Join(err, os.RemoveAll(dir))
}

package e2b

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/cofferdam/cofferdam/sandbox/internal/claim"
)

const (
	// tagKey and nameKey are in each sandbox's metadata. A tag is letters and digits, which no filter has to escape.
	tagKey  = "cofferdam"
	nameKey = "cofferdam_sandbox"
	// tagFile holds the tag in a sandbox's claim.
	tagFile = "tag"
	// settled is when a create that has not shown up never will.
	settled  = patience + callTimeout
	maxPages = 100
)

// claimPrefix keeps one cluster's claims from another's driver.
func (d *Driver) claimPrefix() string {
	return fmt.Sprintf("cofferdam-e2b-%.4x-", sha256.Sum256([]byte(d.api.URL)))
}

// Reap implements [sandbox.Reaper]. It kills the sandboxes that are noted in
// [Options.Dir] by a worker that is gone. E2B ends any other with its lifetime.
func (d *Driver) Reap(ctx context.Context) error {
	for dir := range claim.Abandoned(d.opts.Dir, d.claimPrefix()) {
		tag, _ := os.ReadFile(dir.Join(tagFile))
		killed, err := d.killTagged(ctx, string(tag))
		if err != nil {
			return err
		}
		if killed {
			d.log.InfoContext(ctx, "removed a sandbox that was left behind")
		}
		if info, err := os.Stat(dir.Path); killed || err == nil && time.Since(info.ModTime()) > settled {
			_ = dir.Remove()
		}
	}
	return nil
}

func (d *Driver) killTagged(ctx context.Context, tag string) (killed bool, err error) {
	if tag == "" {
		return false, nil
	}
	query := url.Values{"metadata": {tagKey + "=" + tag}}
	for range maxPages {
		var page []struct {
			ID       string            `json:"sandboxID"`
			Metadata map[string]string `json:"metadata"`
		}
		header, err := d.api.call(ctx, http.MethodGet, "/v2/sandboxes?"+query.Encode(), nil, &page)
		if err != nil {
			return false, err
		}
		for _, listed := range page {
			// Whatever the server made of the filter.
			if listed.Metadata[tagKey] == tag {
				err := d.kill(ctx, listed.ID)
				return err == nil, err
			}
		}
		if query.Set("nextToken", header.Get("X-Next-Token")); query.Get("nextToken") == "" {
			return false, nil
		}
	}
	return false, fmt.Errorf("E2B lists more than %d pages of sandboxes", maxPages)
}

func (d *Driver) kill(ctx context.Context, id string) error {
	if _, err := d.api.call(ctx, http.MethodDelete, "/sandboxes/"+url.PathEscape(id), nil, nil); !refused(err, http.StatusNotFound) {
		return err
	}
	return nil
}

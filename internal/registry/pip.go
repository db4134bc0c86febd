package registry

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	pipSetting = regexp.MustCompile(`(?m)^(global|install|:env:)\.((?:extra-)?index-url)='(.*)'$`)
	// pip's help gives its own default, which no setting lists.
	indexInHelp = regexp.MustCompile(`--index-url <url>.*?\(default:? (\S+)\)`)
)

// PipIndexes returns the indexes that the operator's pip is set to, as they are written, the main one first.
func PipIndexes(ctx context.Context, python string) ([]string, error) {
	listed, err := Ask(ctx, python, "-m", "pip", "config", "list")
	if err != nil {
		return nil, fmt.Errorf("asking pip for its index: %w", err)
	}
	settings := map[string]string{}
	for _, section := range []string{"global", "install", ":env:"} {
		for _, match := range pipSetting.FindAllStringSubmatch(string(listed), -1) {
			if match[1] == section {
				settings[match[2]] = strings.ReplaceAll(match[3], `\n`, " ")
			}
		}
	}
	if settings["index-url"] == "" {
		help, err := Ask(ctx, python, "-m", "pip", "install", "--help")
		match := indexInHelp.FindSubmatch(help)
		if match == nil {
			return nil, errors.Join(errors.New("pip does not say what its index is"), err)
		}
		settings["index-url"] = string(match[1])
	}
	return strings.Fields(settings["index-url"] + " " + settings["extra-index-url"]), nil
}

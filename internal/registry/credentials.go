package registry

import (
	"encoding/base64"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/sandbox"
)

// Basic is a user and a password for a registry.
func Basic(address, user, password string) sandbox.Credential {
	return sandbox.Credential{URL: address, Authorization: sandbox.NewSecret("Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password)))}
}

// InURL returns the credential that is written into a registry's address, if there is one.
func InURL(address string) []sandbox.Credential {
	clean, err := CleanURL(address)
	if u, _ := url.Parse(address); err == nil && u.User != nil {
		password, _ := u.User.Password()
		return []sandbox.Credential{Basic(clean, u.User.Username(), password)}
	}
	return nil
}

// InNetrc returns the operator's credential for a registry, if ~/.netrc has one.
func InNetrc(address string) []sandbox.Credential {
	clean, err := CleanURL(address)
	home, homeErr := os.UserHomeDir()
	if err != nil || homeErr != nil {
		return nil
	}
	text, _ := os.ReadFile(filepath.Join(home, ".netrc"))
	u, _ := url.Parse(clean)
	entry, words := map[string]string{}, strings.Fields(string(text))
	for i, word := range words[:max(len(words)-1, 0)] {
		if word == "machine" || word == "default" {
			entry = map[string]string{}
		}
		entry[word] = words[i+1]
		if slices.Contains([]string{u.Host, u.Hostname()}, entry["machine"]) && entry["login"] != "" && entry["password"] != "" {
			return []sandbox.Credential{Basic(clean, entry["login"], entry["password"])}
		}
	}
	return nil
}

package githubtest

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v4"
)

// identity is whom a token stands for.
type identity struct {
	login string
	// An installation's token has an owner, an end, and maybe a list of repositories.
	owner   string
	repos   []string
	expires time.Time
}

func (who identity) sees(r *Repo) bool {
	owner, name, _ := strings.Cut(r.Name, "/")
	return who.owner == "" || who.owner == owner && (who.repos == nil || slices.Contains(who.repos, name))
}

func (who identity) writes(r *Repo) bool { return who.sees(r) && !r.readOnly }

func (s *Server) identify(token string) (identity, bool) {
	who, known := s.tokens[token]
	return who, known && (who.expires.IsZero() || s.Clock.Now().Before(who.expires))
}

func getUser(x *exchange) (int, any) {
	if x.who.owner != "" {
		return refuse(http.StatusForbidden, "Resource not accessible by integration")
	}
	return http.StatusOK, x.server.renderUser(x.who.login).fill("public", "user_view_type").
		fill(nil, "bio blog company email hireable location name").fill(0, "followers following public_gists public_repos")
}

type app struct {
	slug   string
	key    *rsa.PublicKey
	owners []string
}

const appID = 7

// AddApp registers a GitHub App that is installed on the owners' repositories,
// and returns its ID and private key. Its tokens last an hour.
func (s *Server) AddApp(slug string, owners ...string) (id int64, privateKeyPEM []byte) {
	s.t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		s.t.Fatal(err)
	}
	defer s.lock()()
	s.app = &app{slug, &key.PublicKey, owners}
	return appID, pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
}

func (a *app) signed(token string) bool {
	if a == nil {
		return false
	}
	var claims jwt.RegisteredClaims
	_, err := jwt.ParseWithClaims(token, &claims, func(*jwt.Token) (any, error) { return a.key, nil }, jwt.WithValidMethods([]string{"RS256"}))
	return err == nil && claims.Issuer == strconv.Itoa(appID)
}

func getApp(x *exchange) (int, any) { return http.StatusOK, x.server.renderApp(x.server.app.slug) }

func getInstallation(x *exchange) (int, any) {
	a := x.server.app
	at := slices.Index(a.owners, x.PathValue("owner")+x.PathValue("org"))
	if at < 0 {
		return notFound()
	}
	return http.StatusOK, object{
		"id": at + 1, "app_id": appID, "app_slug": a.slug, "target_id": 1, "target_type": "Organization",
		"repository_selection": "all", "events": []string{}, "permissions": object{},
	}.fill(nil, "single_file_name account suspended_by suspended_at").links(x.server.URL+"/installations", "access_tokens repositories")
}

func mintToken(x *exchange) (int, any) {
	s := x.server
	var asked struct{ Repositories []string }
	id, _ := strconv.Atoi(x.PathValue("installation_id"))
	if id < 1 || id > len(s.app.owners) || len(x.body) > 0 && !x.decode(&asked) {
		return notFound()
	}
	token, who := "made-up-installation-"+rand.Text(), identity{s.app.slug + "[bot]", s.app.owners[id-1], asked.Repositories, s.Clock.Now().Add(time.Hour)}
	s.tokens[token] = who
	return http.StatusCreated, object{"token": token, "expires_at": stamp(who.expires)}
}

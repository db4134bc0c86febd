package github_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation/github"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	server := githubtest.New(t)
	server.AddRepo("acme/api", testkit.NewRepo(t, nil).Commit(nil).Dir).
		SetAlerts(githubtest.Alert{Ecosystem: "npm", Package: "leaf", Manifest: "package-lock.json", Range: "< 1.0.1", Patched: "1.0.1"})

	// For github.com, the options are nil.
	api, err := githubapi.New(githubapi.Token(githubtest.Token), &githubapi.Options{Host: server.Host, CA: server.CA})
	if err != nil {
		log.Fatal(err)
	}
	// This is what remediation.Options takes as its Forge.
	hub, err := github.New(api, &github.Options{Labels: []string{"dependencies"}})
	if err != nil {
		log.Fatal(err)
	}
	alerts, err := hub.Alerts(context.Background(), "acme/api")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(alerts[0].Package, alerts[0].VulnerableVersionRange)
	// Output: leaf < 1.0.1
}

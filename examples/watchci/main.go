// Watchci follows the CI of any pull request to its end, and says why it failed. It needs no sandbox.
//
//	GITHUB_TOKEN=… go run ./examples/watchci OWNER/NAME NUMBER
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
)

func watch(ctx context.Context, api *githubapi.Client, pr githubchecks.PullRequest, out io.Writer) error {
	checker := githubchecks.New(api, &githubchecks.Options{Timing: githubchecks.Timing{Interval: 30 * time.Second}})
	outcome := checker.Watch(ctx, pr)
	if outcome.Status == githubchecks.StatusPassed {
		return nil
	}
	failures, err := checker.Failures(ctx, pr, outcome.Verdict)
	for _, f := range failures {
		// Quoted, because whoever wrote the pull request wrote these too.
		_, _ = fmt.Fprintf(out, "%q failed, and its log ends %q\n", f.Name, f.LogTail)
	}
	return errors.Join(fmt.Errorf("the watch ended as %s: %q", outcome.Status, outcome.Detail), err)
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: watchci OWNER/NAME NUMBER")
	}
	number, err := strconv.Atoi(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	api, err := githubapi.New(githubapi.Token(os.Getenv("GITHUB_TOKEN")), nil)
	if err != nil {
		log.Fatal(err)
	}
	if err := watch(context.Background(), api, githubchecks.PullRequest{Repo: os.Args[1], Number: number}, os.Stdout); err != nil {
		log.Fatal(err)
	}
	fmt.Println("passed")
}

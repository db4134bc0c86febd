package store_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/headless/store"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	ctx := context.Background()

	// Or a postgres:// URL.
	db, err := store.Open(ctx, t.TempDir()+"/chat.db")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = db.Close() }()
	for _, body := range []string{"Two are open.", "None is open."} {
		_, err := db.SaveReport(ctx, store.Report{Owner: "security", Title: "Alerts", Body: body})
		if err != nil {
			log.Fatal(err)
		}
	}
	latest, err := db.Report(ctx, "security", "Alerts", 0)
	fmt.Println(latest.Version, latest.Body, err)
	// Output: 2 None is open. <nil>
}

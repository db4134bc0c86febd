package workflow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"
)

// Handler serves runs, read-only, as JSON:
//
//	GET /api/v1/workflows/{id}/runs?limit=50
//	GET /api/v1/workflows/{id}/runs/{workflow_id}/{run_id}
//	GET /api/v1/workflows/{id}/runs/{workflow_id}/{run_id}/events
//
// The last is a stream of server-sent events, which resumes from Last-Event-ID.
// allow says whether a request may read the definition with that ID; if it is nil, none may.
// A run that is not a part of that definition is not found.
func (c *Client) Handler(allow func(r *http.Request, definition string) bool) http.Handler {
	mux := http.NewServeMux()
	route := func(path string, serve func(http.ResponseWriter, *http.Request, Ref) error) {
		mux.HandleFunc("GET /api/v1/workflows/{id}/runs"+path, func(w http.ResponseWriter, r *http.Request) {
			id, ref := r.PathValue("id"), Ref{r.PathValue("workflow_id"), r.PathValue("run_id")}
			w.Header().Set("Cache-Control", "no-store")
			var err error
			if allow == nil || !allow(r, id) {
				err = httpError{http.StatusForbidden, "you may not read this definition's runs"}
			} else if err = c.checkWithin(r.Context(), id, ref); err == nil {
				err = serve(w, r, ref)
			}
			if known, ok := errors.AsType[httpError](err); ok {
				reply(w, known.status, known)
			} else if errors.Is(err, ErrNoRun) {
				reply(w, http.StatusNotFound, httpError{Message: err.Error()})
			} else if err != nil {
				reply(w, http.StatusBadGateway, httpError{Message: "Temporal did not answer"})
			}
		})
	}
	route("", c.serveRuns)
	route("/{workflow_id}/{run_id}", func(w http.ResponseWriter, r *http.Request, ref Ref) error {
		detail, err := c.Show(r.Context(), ref)
		if err == nil {
			reply(w, http.StatusOK, detail)
		}
		return err
	})
	route("/{workflow_id}/{run_id}/events", c.serveEvents)
	return mux
}

type httpError struct {
	status  int
	Message string `json:"error"`
}

func (e httpError) Error() string { return e.Message }

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (c *Client) checkWithin(ctx context.Context, definition string, ref Ref) error {
	if checkID(definition) != nil {
		return ErrNoRun
	} else if ref == (Ref{}) {
		return nil
	}
	_, actual, err := c.describe(ctx, ref)
	if err == nil && actual != definition {
		err = ErrNoRun
	}
	return err
}

func (c *Client) serveRuns(w http.ResponseWriter, r *http.Request, _ Ref) error {
	limit, err := strconv.Atoi(cmp.Or(r.FormValue("limit"), "50"))
	if err != nil || limit < 1 || limit > 1000 {
		return httpError{http.StatusBadRequest, "limit must be from 1 to 1000"}
	}
	runs, err := c.Runs(r.Context(), r.PathValue("id"), limit)
	if err == nil {
		reply(w, http.StatusOK, map[string][]Info{"runs": runs})
	}
	return err
}

func (c *Client) serveEvents(w http.ResponseWriter, r *http.Request, ref Ref) error {
	after, err := strconv.ParseInt(cmp.Or(r.Header.Get("Last-Event-ID"), "0"), 10, 64)
	if err != nil || after < 0 {
		return httpError{http.StatusBadRequest, "Last-Event-ID is not the ID of an event"}
	}
	about, _, err := c.describe(r.Context(), ref)
	if err != nil {
		return err
	}
	switch self := about.GetWorkflowExecutionInfo(); {
	case after > self.GetHistoryLength():
		return httpError{http.StatusBadRequest, "Last-Event-ID is not the ID of an event"}
	case after == self.GetHistoryLength() && self.GetCloseTime() != nil:
		// The client has had the end, and this tells it not to connect again.
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	ctx, stop := context.WithCancel(r.Context())
	defer stop()
	frames := make(chan string)
	go func() {
		defer close(frames)
		// After an error the stream just stops, and the client resumes.
		for event, err := range c.Events(ctx, ref, after) {
			if err != nil {
				return
			}
			data, _ := json.Marshal(event)
			select {
			case frames <- fmt.Sprintf("id: %d\nevent: %s\ndata: %s\n\n", event.ID, event.Kind, data):
			case <-ctx.Done():
				return
			}
		}
	}()
	w.Header().Set("Content-Type", "text/event-stream")
	// A comment now and then keeps proxies from taking a long wait for a dead stream.
	const comment = ":\n\n"
	for frame, open := comment, true; open; {
		if _, err := io.WriteString(w, frame); cmp.Or(err, http.NewResponseController(w).Flush()) != nil {
			break
		}
		select {
		case frame, open = <-frames:
		case <-time.After(15 * time.Second):
			frame = comment
		}
	}
	return nil
}

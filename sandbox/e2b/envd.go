package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"github.com/cofferdam/cofferdam/internal/plaintext"
)

// process is a program for envd to start. All of it ends up in E2B's logs.
type process struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs,omitempty"`
}

type startRequest struct {
	Process process `json:"process"`
	// Stdin is always sent, because envd takes its absence for true.
	Stdin bool `json:"stdin"`
}

type startResponse struct {
	Event struct {
		Data struct{ Stdout, Stderr []byte }
		End  *struct {
			ExitCode int
			Exited   bool
			Status   string
		}
	}
}

// jsonCodec speaks protobuf's JSON from plain structs.
type jsonCodec struct{}

func (jsonCodec) Name() string                       { return "json" }
func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

// start runs a process and returns its exit code. The end of ctx only stops the
// watching. A stream that breaks is not reattached, since envd drops the output in between.
func (m *machine) start(ctx context.Context, p process, stdout, stderr io.Writer) (int, error) {
	// With a deadline, connect would have envd kill the leader and spare its children.
	call, hangUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer hangUp(nil)
	defer context.AfterFunc(ctx, func() { hangUp(context.Cause(ctx)) })()
	seconds := max(1, (m.driver.keepalive+time.Second-1)/time.Second) // zero would crash envd
	limit := 4 * seconds * time.Second
	silence := time.AfterFunc(limit, func() { hangUp(fmt.Errorf("it was silent for %s", limit)) })
	defer silence.Stop()

	request := connect.NewRequest(&startRequest{Process: p})
	request.Header().Set("Keepalive-Ping-Interval", strconv.Itoa(int(seconds)))
	if user := m.username(); user != "" {
		request.Header().Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":")))
	}
	stream, err := connect.NewClient[startRequest, startResponse](m.envd, m.envd.URL+"/process.Process/Start",
		connect.WithCodec(jsonCodec{}), connect.WithReadMaxBytes(maxReply)).CallServerStream(call, request)
	if err != nil {
		return 0, m.lost(cmp.Or(context.Cause(call), err))
	}
	defer func() { _ = stream.Close() }()
	var last startResponse
	for ; stream.Receive(); silence.Reset(limit) {
		silence.Stop() // a slow reader is not a dead stream
		last = *stream.Msg()
		for i, data := range [][]byte{last.Event.Data.Stdout, last.Event.Data.Stderr} {
			if len(data) == 0 {
				continue
			} else if _, err := []io.Writer{stdout, stderr}[i].Write(data); err != nil {
				return 0, err
			}
		}
	}
	switch end := last.Event.End; {
	case stream.Err() != nil:
		return 0, m.lost(cmp.Or(context.Cause(call), stream.Err()))
	case end == nil:
		return 0, m.lost(errors.New("its stream ended with no exit status"))
	case !end.Exited:
		return 0, m.lost(fmt.Errorf("the shell that watched it ended with %s", end.Status))
	default:
		return end.ExitCode, nil
	}
}

// lost words a command whose end is not known. What envd says is untrusted: the VM's root can stand in for it.
func (m *machine) lost(cause error) error {
	if !m.cutShort.IsZero() && time.Now().After(m.cutShort) {
		return fmt.Errorf("timed out at the E2B plan's limit of %s for a sandbox", time.Duration(m.driver.maxLifetime.Load())*time.Second)
	}
	return errors.New("lost track of the command: " + plaintext.Cut(plaintext.Clean(cause.Error()), 400))
}

// username is empty for the template's own user, which an older envd has to be told.
func (m *machine) username() string {
	if m.envdSince("v0.4.0") {
		return ""
	}
	return "user"
}

// upload writes a file by the one route whose content envd does not log. It
// writes as root and through links, so name must be one that nothing can foresee.
func (m *machine) upload(ctx context.Context, name string, content io.Reader) error {
	var form bytes.Buffer
	parts := multipart.NewWriter(&form)
	part, _ := parts.CreateFormFile("file", "file") // to memory
	_, err := io.CopyN(part, content, 1<<20)
	if err != nil && err != io.EOF { //nolint:errorlint // as io.Reader has it
		return fmt.Errorf("reading the input: %w", err)
	}
	split := form.Len()
	_ = parts.Close()
	// A small one can be sent again, if there is no room for it.
	var body io.Reader = bytes.NewReader(form.Bytes())
	if err == nil {
		body = io.MultiReader(bytes.NewReader(form.Bytes()[:split]), content, bytes.NewReader(form.Bytes()[split:]))
	}
	query := url.Values{"path": {name}}
	if user := m.username(); user != "" {
		query.Set("username", user)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.envd.URL+"/files?"+query.Encode(), body)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", parts.FormDataContentType())
	response, err := m.envd.Do(request)
	if err != nil {
		return m.lost(fmt.Errorf("sending its input: %w", err))
	}
	return response.Body.Close()
}

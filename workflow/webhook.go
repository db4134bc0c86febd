package workflow

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

type webhookParams struct {
	// To names one of the operator's webhooks. Its address is a secret, and is in no definition.
	To    string `json:"to" required:"true"`
	Title string `json:"title"`
	// Fields are those of each row that the text shows.
	Fields []string `json:"fields"`
	// Match keeps only the rows in which each of its fields has one of the values.
	Match  map[string][]string `json:"match"`
	Format string              `json:"format" oneof:"slack json"`
}

var webhookName = regexp.MustCompile(`^\w+$`)

func (p *webhookParams) Validate() error {
	if !webhookName.MatchString(p.To) {
		return errors.New("to must be the name of one of the operator's webhooks, in letters, digits and underscores, and never its address")
	}
	return nil
}

func (p *webhookParams) leavesOut(row json.RawMessage) bool {
	for name, values := range p.Match {
		if !slices.Contains(values, field(row, name)) {
			return true
		}
	}
	return false
}

// message is an incoming webhook of Slack's, with all that could make text into more than text switched off.
type message struct {
	Text        string            `json:"text"`
	Markdown    bool              `json:"mrkdwn"`
	UnfurlLinks bool              `json:"unfurl_links"`
	UnfurlMedia bool              `json:"unfurl_media"`
	Rows        []json.RawMessage `json:"rows,omitempty"`
}

var slackText = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b")

func webhookType() Type {
	return builtIn(Spec{Name: "webhook", Summary: "Post the rows to a webhook", Input: RequiredInput}, (*Engine).webhook)
}

func (e *Engine) webhook(ctx context.Context, call Call[webhookParams]) (Output, error) {
	p, name := call.Params, strings.ToLower(call.Params.To)
	if !call.Run.Owner.HasTool("webhook:" + name) {
		return Output{}, final("the owner %q is not granted the tool webhook:%s", call.Run.Owner.Name, name)
	} else if e.opts.Webhooks[name].IsZero() {
		return Output{}, final("this worker has no webhook named %q", name)
	}
	rows := slices.DeleteFunc(call.Rows, p.leavesOut)
	out := Output{Value: map[string]int{"rows_sent": len(rows)}, Summary: fmt.Sprintf("%d rows sent", len(rows))}
	if len(rows) == 0 {
		return out, nil
	}
	m := message{Text: p.text(call.Run.Definition, rows)}
	if p.Format == "json" {
		m.Rows = rows
	}
	body, err := json.Marshal(m)
	if err != nil {
		return out, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.opts.Webhooks[name].Reveal(), bytes.NewReader(body))
	var response *http.Response
	if err == nil {
		request.Header.Set("Content-Type", "application/json")
		response, err = e.http.Do(request)
	}
	if err != nil {
		// The outer error has the address.
		return out, fmt.Errorf("posting to the webhook %s: %w", name, errors.Unwrap(err))
	}
	if _ = response.Body.Close(); response.StatusCode/100 != 2 {
		return out, fmt.Errorf("the webhook %s answered %d %s", name, response.StatusCode, http.StatusText(response.StatusCode))
	}
	return out, nil
}

// text is a title and a line for each row, within the 4,000 characters that Slack shows whole.
func (p *webhookParams) text(definition string, rows []json.RawMessage) string {
	fields := p.Fields
	if len(fields) == 0 {
		fields = []string{"status", "severity", "repo", "package", "pr_url", "ci_status", "error"}
	}
	var text strings.Builder
	text.WriteString(slackText.Replace(shorten(cmp.Or(p.Title, definition), 200)))
	for i, row := range rows {
		var values []string
		for _, name := range fields {
			if value := field(row, name); value != "" {
				values = append(values, value)
			}
		}
		line := "\n• " + slackText.Replace(cmp.Or(strings.Join(values, "  "), shorten(string(row), 500)))
		if text.Len()+len(line) > 3900 {
			fmt.Fprintf(&text, "\nand %d more", len(rows)-i)
			break
		}
		text.WriteString(line)
	}
	return text.String()
}

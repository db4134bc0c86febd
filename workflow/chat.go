package workflow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/headless"
)

const (
	maxChatPrompt = 32_000
	rowsWereCut   = "There were more rows than could be shown, so the evidence may be incomplete. Say so in all that you write."
)

type chatParams struct {
	Prompt         string              `json:"prompt" required:"true"`
	Title          string              `json:"session_title"`
	Skill          string              `json:"skill"`
	SkillArgs      map[string]string   `json:"skill_args"`
	Tools          []string            `json:"tools"`
	OptionalTools  []string            `json:"optional_tools"`
	Artifacts      []headless.Artifact `json:"artifacts"`
	TimeoutMinutes int                 `json:"timeout_minutes" min:"1" max:"120"`
}

func (p *chatParams) Validate() error {
	var faults []error
	if utf8.RuneCountInString(p.Prompt) > maxChatPrompt {
		faults = append(faults, fmt.Errorf("prompt may have %d characters at most", maxChatPrompt))
	}
	if p.Skill != "" {
		faults = append(faults, headless.Skill{Name: p.Skill}.Validate())
	}
	if strings.ContainsAny(strings.Join(p.Tools, ""), "*?[") {
		faults = append(faults, errors.New("tools are whole names; patterns go in optional_tools"))
	}
	for _, artifact := range p.Artifacts {
		faults = append(faults, artifact.Validate())
	}
	return cmp.Or(faults...)
}

// setUpChats adds what only the engine has to the options for AI runs.
func (e *Engine) setUpChats() (err error) {
	if e.opts.Chat == nil {
		return nil
	}
	opts := *e.opts.Chat
	opts.Logger, opts.Secrets = cmp.Or(opts.Logger, e.opts.Logger), slices.AppendSeq(slices.Clone(opts.Secrets), maps.Values(e.opts.Webhooks))
	if !slices.ContainsFunc(opts.Skills, func(s headless.Skill) bool { return s.Name == assessmentSkill }) {
		opts.Skills = append(slices.Clone(opts.Skills), assessment())
	}
	if e.opts.Graph != nil {
		opts.Tools = append(slices.Clone(opts.Tools), graphTool(e.opts.Graph))
	}
	e.chats, err = headless.New(opts)
	return err
}

// chatTask is tried again only when its run has not ended, as when a worker dies. That resumes the run, and does not repeat it.
func chatTask(name, summary string) task {
	return task{name: name, summary: summary, attempts: 5, timeout: patient}
}

// converse makes the activity's one run, as the definition's owner.
func (e *Engine) converse(ctx context.Context, run Run, typeName string, req headless.Request) (headless.Result, error) {
	if e.chats == nil {
		return headless.Result{}, errNoModel
	}
	info := activity.GetInfo(ctx)
	req.ThreadID, req.Owner = digestOf([]byte(info.WorkflowExecution.RunID + "\x00" + info.ActivityID))[:24], run.Owner.forChat()
	req.Recheck = func(ctx context.Context) (headless.Owner, error) {
		owner, err := e.permit(ctx, run, typeName)
		if err != nil {
			return headless.Owner{}, errors.New(reason(err))
		}
		return owner.now.forChat(), nil
	}
	return e.chats.Run(ctx, req)
}

var errNoModel = final("this worker has no model; set CHAT_LLM_PROVIDER")

func (o Owner) forChat() headless.Owner {
	return headless.Owner{Name: o.Name, Tools: o.Tools, Permissions: o.Permissions, MonthlyUSD: o.MonthlyUSD}
}

func chatWorkflow() Type {
	return Type{
		Spec:      Spec{Name: chatType, Summary: "Run a prompt", Input: OptionalInput},
		newParams: func() any { return new(chatParams) }, addActivities: func(e *Engine, w worker.Registry) { addActivity(e, w, chatActivity, e.chat) },
		workflow: func(ctx flow.Context, s step) (ActivityResult, error) {
			return endWith(ctx, s.Run, chatTask(chatActivity, "Run the prompt"), s)
		},
	}
}

func (e *Engine) chat(ctx context.Context, s step) (ActivityResult, error) {
	s.Type = chatType
	d, err := dispatch[chatParams](ctx, e, s, e.opts.MaxBytes)
	if err != nil {
		return ActivityResult{}, err
	}
	p := d.Call.Params
	if p.Skill == "" && p.Tools == nil && p.OptionalTools == nil {
		p.OptionalTools = []string{"*"}
	}
	if s.Input.Value != nil {
		d.Call.Rows = append([]json.RawMessage{}, d.Call.Rows...)
	}
	if s.InputWasCut || d.Dispatched.Cut.Truncated {
		p.Prompt += "\n\n" + rowsWereCut
	}
	result, err := e.converse(ctx, s.Run, chatType, headless.Request{
		Title: cmp.Or(p.Title, "Workflow chat"), Prompt: p.Prompt, Skill: p.Skill, SkillArgs: p.SkillArgs, Rows: d.Call.Rows,
		Tools: p.Tools, OptionalTools: p.OptionalTools, Artifacts: p.Artifacts, Budget: headless.Budget{Time: time.Duration(p.TimeoutMinutes) * time.Minute},
	})
	if err != nil {
		return ActivityResult{}, err
	}
	summary := fmt.Sprintf("%s for $%.2f in the thread %s: %s", result.Status, result.Budget.CostUSD, result.ThreadID, cmp.Or(result.Error, result.Summary))
	return e.finish(ctx, d.Dispatched, Output{Value: result, Summary: summary, HasErrors: !result.Status.IsClean()})
}

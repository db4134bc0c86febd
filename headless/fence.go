package headless

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/internal/evidence"
	"github.com/cofferdam/cofferdam/internal/plaintext"
)

const (
	maxResult   = 64 << 10
	holdsSecret = "its arguments hold a secret"
)

// screen makes a reply fit to store. A call is never changed and then run: one that would have to be gets a fault.
func (r *run) screen(reply Reply) Event {
	e := Event{Kind: Replied, Message: Message{Role: FromModel, Text: reply.Text}, Usage: r.reserved}
	if !r.secrets.In(reply.Reasoning) {
		e.Reasoning = reply.Reasoning
	}
	for i, call := range reply.Calls {
		args, err := canonical(call.Args)
		switch call.Fault = ""; {
		case reply.Stop != "":
			call.Fault = "the reply was cut short, so its arguments may not be whole"
		case err != nil || args[0] != '{':
			call.Fault = "its arguments are not a JSON object"
		case r.secrets.In(args):
			call.Fault = holdsSecret
		}
		if call.Args = args; call.Fault != "" {
			call.Args = []byte("{}")
		}
		call.ID, call.Tool = cmp.Or(r.clean(call.ID, 200), fmt.Sprintf("call_%d_%d", r.ledger.Turns, i)), r.clean(call.Tool, 100)
		e.Calls = append(e.Calls, call)
	}
	switch {
	case reply.Stop == Refused:
		e.Calls, e.Blemish = nil, Blemish{Blocked, "the model refused"}
	case len(e.Calls) > 0:
	case reply.Stop != "":
		e.Blemish = Blemish{Partial, "the answer was cut short"}
	case e.Text == "":
		e.Blemish = Blemish{Partial, "the answer is empty"}
	}
	return e
}

// canonical respells JSON, so that no escape can hide a secret.
func canonical(text []byte) ([]byte, error) {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	if decoder.UseNumber(); len(bytes.TrimSpace(text)) == 0 {
		return []byte("{}"), nil
	} else if !json.Valid(text) || decoder.Decode(&value) != nil {
		return nil, errors.New("it is not JSON")
	}
	return json.Marshal(value)
}

// evidence masks a value, cuts it to size, and puts it in a block that it cannot close.
func (r *run) evidence(value any, most int) (string, error) {
	text, err := json.Marshal(value)
	if err == nil {
		text, err = canonical(text)
	}
	if err != nil {
		return "", err
	}
	masked := r.secrets.String(string(text))
	if len(masked) > most || !json.Valid([]byte(masked)) {
		return evidence.Block(map[string]any{"beginning_of_the_json": plaintext.Cut(masked, most), "bytes_in_all": len(masked)})
	}
	return evidence.Block(json.RawMessage(masked))
}

func (r *run) callTools(ctx context.Context) error {
	for len(r.waiting) > 0 {
		call := r.waiting[0]
		value, fault, err := r.pass(ctx, call)
		if err != nil {
			return err
		}
		event := Event{Kind: Returned, Message: Message{Role: FromTool, CallID: call.ID}}
		if fault == nil {
			event.Text, fault = r.evidence(value, maxResult)
		}
		if event.IsError = fault != nil; event.IsError {
			event.Blemish, _ = errors.AsType[Blemish](fault)
			event.Text, _ = r.evidence(map[string]string{"error": fault.Error()}, maxResult)
		}
		if err := r.record(ctx, event, Charge{}); err != nil {
			return err
		}
	}
	return nil
}

// pass is the fence. The model is told of a fault, and an error ends the attempt.
func (r *run) pass(ctx context.Context, call ToolCall) (value any, fault, err error) {
	if r.isCalling {
		return nil, Blemish{Partial, call.Tool + " had begun when the run was interrupted; it was not run again, and may or may not have taken effect"}, nil
	}
	now, err := r.recheck(ctx)
	if err != nil {
		return nil, nil, err
	}
	tool, denial := r.admit(call, now)
	switch {
	case denial != nil:
		return nil, Blemish{Blocked, "blocked: " + denial.Error()}, r.audit(ctx, "tool_denied", denial.Error())
	case call.Fault != "":
		return nil, errors.New(call.Fault), nil
	case tool.Access == Mutating:
		if err := r.audit(ctx, "permission_bypassed", tool.Name+" "+string(call.Args)); err != nil {
			return nil, nil, err
		}
	}
	if err := r.record(ctx, Event{Kind: Calling, Message: Message{CallID: call.ID}}, Charge{}); err != nil {
		return nil, nil, err
	}
	if value, fault = r.invoke(ctx, tool, call.Args); fault != nil {
		err = context.Cause(ctx)
	}
	return value, fault, err
}

func (r *run) admit(call ToolCall, now Owner) (Tool, error) {
	tool, isOffered := r.find(call.Tool)
	switch err := r.grants(now, call.Tool); {
	case err != nil:
		return tool, err
	case !isOffered:
		return tool, fmt.Errorf("the tool %s is no longer there", call.Tool)
	case tool.Access == Mutating && !r.holds(now, BypassPermissions):
		return tool, unconfirmed(tool, now)
	case call.Tool == artifactTool && gjson.GetBytes(call.Args, "file").Str != "":
		return tool, r.grants(now, readTool)
	case call.Fault == holdsSecret:
		return tool, fmt.Errorf("%s was not called, because %s", call.Tool, holdsSecret)
	}
	return tool, nil
}

func unconfirmed(tool Tool, owner Owner) error {
	return fmt.Errorf("the tool %s changes things, and the owner %q does not hold %s", tool.Name, owner.Name, BypassPermissions)
}

// invoke lets no tool crash the worker, or keep a run long past its time.
func (r *run) invoke(ctx context.Context, tool Tool, args json.RawMessage) (any, error) {
	var value any
	done, call := make(chan error, 1), Call{r.req.Owner.Name, r.req.ThreadID, r.req.SkillArgs}
	go func() {
		var err error
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the tool crashed: %v", cause)
			}
			done <- err
		}()
		value, err = tool.Run(ctx, call, args)
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return value, err
	case <-time.After(r.opts.Lease / 2): // for a sandbox's teardown
		return nil, context.Cause(ctx)
	}
}

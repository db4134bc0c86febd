package headless

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"text/template"
)

// Skill is a prompt with the tools that it needs. It unlocks those for a run, but grants none.
type Skill struct {
	// Name is of the form skillset__skill.
	Name string `json:"name" required:"true"`
	// Prompt is a [text/template], in which {{.key}} is one of [Request.SkillArgs].
	Prompt string `json:"prompt" required:"true"`
	// Tools and OptionalTools are added to those of the [Request].
	Tools         []string `json:"tools,omitempty"`
	OptionalTools []string `json:"optional_tools,omitempty"`
}

var skillName = regexp.MustCompile(`^[a-z][a-z0-9_]*__[a-z][a-z0-9_]*$`)

// Validate reports a name or a template that is malformed.
func (s Skill) Validate() error {
	if !skillName.MatchString(s.Name) {
		return fmt.Errorf("the skill's name %.80q is not of the form skillset__skill", s.Name)
	}
	_, err := s.template()
	return err
}

func (s Skill) template() (*template.Template, error) {
	return template.New(s.Name).Option("missingkey=error").Parse(s.Prompt)
}

// unlock returns a request with its skill's prompt and tools.
func (r *Runner) unlock(req Request) (Request, error) {
	if req.Skill == "" {
		return req, nil
	}
	at := slices.IndexFunc(r.opts.Skills, func(s Skill) bool { return s.Name == req.Skill })
	if at < 0 {
		return req, fmt.Errorf("there is no skill %.80q", req.Skill)
	}
	skill, text := r.opts.Skills[at], &strings.Builder{}
	prompt, _ := skill.template() // New has checked it
	err := prompt.Execute(text, req.SkillArgs)
	req.Prompt = strings.TrimSpace(text.String() + "\n\n" + req.Prompt)
	req.Tools, req.OptionalTools = slices.Concat(skill.Tools, req.Tools), slices.Concat(skill.OptionalTools, req.OptionalTools)
	return req, err
}

package workflow

import (
	"encoding/json"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/internal/strict"
)

// Definition is a configured workflow.
type Definition struct {
	// ID is the name as a slug, after the owner's name and a dot unless that is [DefaultOwner].
	ID string `json:"-"`

	Name string `json:"name" required:"true"`
	// Enabled, if false, pauses the schedule or the watch. Manual and chained starts still run.
	Enabled *bool `json:"enabled,omitempty"`
	// Schedule is nil for one that is started only by hand or by another.
	Schedule *Schedule `json:"schedule,omitempty"`
	// WatchScans, in place of a schedule, start it when a sync of any scan that they match has begun.
	WatchScans []cartography.ScanFilter `json:"watch_scans,omitempty" others:"ignored"`
	// Stages run one after another.
	Stages []Stage `json:"stages" required:"true"`
	// TriggerWorkflows are the names or IDs of the same owner's definitions to start after a success.
	TriggerWorkflows []string `json:"trigger_workflows,omitempty"`
}

// Stage is activities that run side by side.
type Stage struct {
	Activities []Activity `json:"activities" required:"true"`
}

// Activity is one use of a [Type].
type Activity struct {
	Type string `json:"type" required:"true"`
	// Output names its result, and Input names that of an earlier stage.
	Output     string          `json:"output" required:"true"`
	Input      string          `json:"input,omitempty"`
	Parameters json.RawMessage `json:"parameters,omitempty"`
}

const (
	maxName = 80
	// With these two, a run's plan and its result each fit a payload.
	maxActivities = 50
	maxDefinition = 256 << 10
)

var (
	ownerName  = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,39}$`)
	outputName = regexp.MustCompile(`^[a-z][a-z0-9]*(_[a-z0-9]+)*$`)
	notInSlug  = regexp.MustCompile(`[^\pL\pN]+`)
	validID    = regexp.MustCompile(`^([a-z0-9][a-z0-9_-]{0,39}\.)?[\pL\pN][\pL\pN-]{0,79}$`)
)

func (d *Definition) isDisabled() bool { return d.Enabled != nil && !*d.Enabled }

// feedsFixes reports whether an output ends up in remediation.
func (d *Definition) feedsFixes(output string) bool {
	return slices.ContainsFunc(d.Stages, func(stage Stage) bool {
		return slices.ContainsFunc(stage.Activities, func(a Activity) bool {
			return a.Input == output && (a.Type == remediationType || d.feedsFixes(a.Output))
		})
	})
}

// ID returns the ID of an owner's definition, from its name or its ID.
func ID(owner, name string) string {
	slug := strings.Trim(notInSlug.ReplaceAllString(strings.ToLower(strings.TrimPrefix(strings.TrimSpace(name), owner+".")), "-"), "-")
	return strings.TrimPrefix(owner+"."+slug, DefaultOwner+".")
}

func ownerOf(id string) string {
	if owner, _, ok := strings.Cut(id, "."); ok {
		return owner
	}
	return DefaultOwner
}

// Validate reads one file of definitions, of up to 1 MiB. It returns those that
// are valid, and an error that has every fault as "name:line: text".
func (c Catalog) Validate(name string, r io.Reader) ([]Definition, error) {
	return c.reader(DefaultOwner, false).read(name, r)
}

// reader reads one owner's files.
type reader struct {
	Catalog
	owner string
	// migrates says to take the old form of an activity, and not to refuse it.
	migrates bool
	// taken has the file of each ID so far, and doubled has those that are in two places.
	taken   map[string]string
	doubled map[string]bool
	// queries is the Cypher that the document at hand has by name.
	queries strict.Node
}

func (c Catalog) reader(owner string, migrates bool) reader {
	return reader{Catalog: c, owner: owner, migrates: migrates, taken: map[string]string{}, doubled: map[string]bool{}}
}

func (r reader) read(name string, content io.Reader) (valid []Definition, err error) {
	file, found := strict.Read(name, content), false
	for _, document := range file.Documents {
		// Other keys are let be: Seizu keeps its reports in the same file.
		list := document.Get("workflows")
		if found = found || list.Exists(); list.Exists() && !list.IsList() {
			list.Fail("workflows must be a list")
		}
		if old := document.Get("scheduled_queries"); len(old.Items()) > 0 {
			old.Fail("scheduled_queries are not read; write them as workflows")
		}
		for key := range strings.FieldsSeq("name enabled schedule watch_scans stages trigger_workflows") {
			if stray := document.Get(key); stray.Exists() {
				stray.Fail("%s belongs to a workflow; indent it under one in the list \"workflows\"", key)
			}
		}
		r.queries = document.Get("queries")
		for _, node := range list.Items() {
			before := file.Faults()
			d := r.definition(node)
			if other := r.taken[d.ID]; other != "" && d.Name != "" {
				node.Get("name").Fail("the name %.80q gives the ID %s, as another in %s does", d.Name, d.ID, other)
				r.doubled[d.ID] = true
			}
			if r.taken[d.ID] = name; file.Faults() == before {
				valid = append(valid, d)
			}
		}
	}
	if !found && file.Faults() == 0 {
		file.Fail(`it has no list "workflows"`)
	}
	return valid, file.Err()
}

func (r reader) definition(node strict.Node) (d Definition) {
	if owner := node.Get("owner"); owner.Exists() {
		owner.Fail("a definition cannot name its owner: that is the directory that it is in")
	}
	if node.Decode(&d); len(d.WatchScans) > 0 && d.Schedule != nil {
		node.Get("watch_scans").Fail("give a schedule or watch_scans, not both")
	}
	for i, watch := range node.Get("watch_scans").Items() {
		if err := d.WatchScans[i].Validate(); err != nil {
			watch.Fail("%v", err)
		}
	}
	if d.ID = ID(r.owner, d.Name); d.Name != "" && (!validID.MatchString(d.ID) || len(d.Name) > maxName) {
		node.Get("name").Fail("the name must have a letter or a digit, and at most %d bytes", maxName)
	}
	if d.Schedule != nil {
		d.Schedule.check(node.Get("schedule"))
	}
	for i, trigger := range node.Get("trigger_workflows").Items() {
		if !validID.MatchString(ID(r.owner, d.TriggerWorkflows[i])) {
			trigger.Fail("each of trigger_workflows must be the name of a workflow")
		}
	}
	stageOf := map[string]int{}
	for i, stage := range node.Get("stages").Items() {
		for j, node := range stage.Get("activities").Items() {
			a := &d.Stages[i].Activities[j]
			if at, exists := stageOf[a.Input]; a.Input != "" && (!exists || at == i) {
				node.Get("input").Fail("the input %.60q is not the output of an earlier stage", a.Input)
			}
			if _, exists := stageOf[a.Output]; exists && a.Output != "" {
				node.Get("output").Fail("the output %.60q is named twice", a.Output)
			} else if a.Output != "" && (!outputName.MatchString(a.Output) || len(a.Output) > 40) {
				node.Get("output").Fail("the output %.60q must be in snake case, such as open_alerts, and at most 40 letters", a.Output)
			}
			stageOf[a.Output] = i
			r.activity(node, a)
		}
	}
	if whole, _ := json.Marshal(d); len(stageOf) > maxActivities || len(whole) > maxDefinition {
		node.Fail("a workflow may have %d activities and %d bytes at most", maxActivities, maxDefinition)
	}
	return d
}

func (r reader) activity(node strict.Node, a *Activity) {
	params := node.Get("parameters")
	if a.Type == "workflow" || a.Type == "temporal" {
		old := a.Type
		if a.Type, params = params.Get("workflow").Text(), params.Without("workflow"); !r.migrates || a.Type == "" {
			node.Get("type").Fail("type: %s is the old form; name the workflow as the type, and drop that parameter", old)
		}
		if a.Type == syncType {
			params = migrateModules(params)
		}
	}
	if a.Type == queryName {
		if named := r.queries.Get(params.Get("cypher").Text()); named.Exists() {
			params = params.With("cypher", named.Text())
		}
	}
	if a.Type == "" {
		return
	}
	t, err := r.find(a.Type)
	switch {
	case err != nil:
		node.Get("type").Fail("%v", err)
		return
	case t.Input == RequiredInput && a.Input == "":
		node.Fail("%s needs an input", a.Type)
	case t.Input == NoInput && a.Input != "":
		node.Get("input").Fail("%s takes no input", a.Type)
	}
	a.Parameters, _ = r.readParams(t, params)
}

func (c Catalog) readParams(t Type, node strict.Node) (_ json.RawMessage, shared common) {
	params, before := t.newParams(), node.Faults()
	data := node.Decode(params, &shared)
	if checked, ok := params.(interface{ Validate() error }); ok && node.Faults() == before {
		if err := checked.Validate(); err != nil {
			node.Fail("%v", err)
		}
	}
	if checked, ok := params.(interface{ check(Catalog, strict.Node) }); ok && node.Faults() == before {
		checked.check(c, node)
	}
	if shared.MaxRows > c.maxRows() {
		node.Get("max_rows").Fail("max_rows is %d, and the operator's cap is %d", shared.MaxRows, c.maxRows())
	}
	return data, shared
}

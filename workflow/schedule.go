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

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/cofferdam/cofferdam/internal/strict"
)

// Schedule says when a definition runs, in UTC.
type Schedule struct {
	Type string `json:"type" required:"true" oneof:"interval hourly daily monthly"`
	// IntervalMinutes is for "interval", and IntervalHours for "hourly". The first run of those is at once.
	IntervalMinutes int `json:"interval_minutes,omitempty" min:"1" max:"43200"`
	IntervalHours   int `json:"interval_hours,omitempty" min:"1" max:"720"`
	// DaysOfWeek is for "daily": 0 is Monday.
	DaysOfWeek []int `json:"days_of_week,omitempty" min:"0" max:"6"`
	// DaysOfMonth is for "monthly". A day that a month lacks becomes its last.
	DaysOfMonth []int `json:"days_of_month,omitempty" min:"1" max:"31"`
	// Hour and Minute are for the last two.
	Hour   int `json:"hour,omitempty" min:"0" max:"23"`
	Minute int `json:"minute,omitempty" min:"0" max:"59"`
}

func (s Schedule) check(node strict.Node) {
	key := map[string]string{"interval": "interval_minutes", "hourly": "interval_hours", "daily": "days_of_week", "monthly": "days_of_month"}[s.Type]
	if given := node.Get(key); key != "" && (!given.Exists() || given.IsList() && len(given.Items()) == 0) {
		node.Fail("a schedule of the type %s needs %s", s.Type, key)
	}
	given := map[string]bool{
		"interval_minutes": s.IntervalMinutes > 0, "interval_hours": s.IntervalHours > 0, "days_of_week": len(s.DaysOfWeek) > 0, "days_of_month": len(s.DaysOfMonth) > 0,
		"hour": s.Hour > 0 && strings.HasPrefix(key, "interval"), "minute": s.Minute > 0 && strings.HasPrefix(key, "interval"),
	}
	for _, other := range slices.Sorted(maps.Keys(given)) {
		if given[other] && key != "" && other != key {
			node.Get(other).Fail("a schedule of the type %s does not use %s", s.Type, other)
		}
	}
}

func (s Schedule) spec(now time.Time) (spec client.ScheduleSpec) {
	type ranges = []client.ScheduleRange
	on := func(calendar client.ScheduleCalendarSpec) {
		calendar.Hour, calendar.Minute = ranges{{Start: s.Hour}}, ranges{{Start: s.Minute}}
		spec.Calendars = append(spec.Calendars, calendar)
	}
	switch s.Type {
	case "daily":
		for _, day := range s.DaysOfWeek {
			on(client.ScheduleCalendarSpec{DayOfWeek: ranges{{Start: (day + 1) % 7}}})
		}
	case "monthly":
		for _, day := range s.DaysOfMonth {
			on(client.ScheduleCalendarSpec{DayOfMonth: ranges{{Start: day}}})
		}
		// Temporal has no word for the last day of a month.
		if latest := slices.Max(s.DaysOfMonth); latest > 28 {
			ordinaryYears := ranges{{Start: 2001, End: 2099, Step: 4}, {Start: 2002, End: 2099, Step: 4}, {Start: 2003, End: 2099, Step: 4}}
			on(client.ScheduleCalendarSpec{DayOfMonth: ranges{{Start: 28}}, Month: ranges{{Start: 2}}, Year: ordinaryYears})
			on(client.ScheduleCalendarSpec{DayOfMonth: ranges{{Start: 29}}, Month: ranges{{Start: 2}}})
			on(client.ScheduleCalendarSpec{DayOfMonth: ranges{{Start: min(latest, 30)}}, Month: ranges{{Start: 4}, {Start: 6}, {Start: 9}, {Start: 11}}})
		}
	default:
		every := map[string]int64{"interval": int64(s.IntervalMinutes) * 60, "hourly": int64(s.IntervalHours) * 3600}[s.Type]
		// Counted from just before now, so that the first period after the immediate run is a whole one.
		spec.Intervals = []client.ScheduleIntervalSpec{{Every: time.Duration(every) * time.Second, Offset: time.Duration((now.Unix()-1)%every) * time.Second}}
	}
	return spec
}

// Apply makes and updates the task queue's schedules from the definitions, and
// says what it changed. The error has every fault.
func (c *Client) Apply(ctx context.Context, catalog Catalog) (changes []string, err error) {
	return c.apply(ctx, catalog, false)
}

// Reconcile is [Client.Apply] that also deletes the schedules that no definition
// has. An owner with a broken file loses none, and those that it has go on with
// their last good definitions. Nor is any lost to a directory with no files.
func (c *Client) Reconcile(ctx context.Context, catalog Catalog) (changes []string, err error) {
	return c.apply(ctx, catalog, true)
}

func (c *Client) apply(ctx context.Context, catalog Catalog, prune bool) (changes []string, err error) {
	// Listed first, so that one that another worker makes meanwhile is not taken for a leftover.
	var existing []string
	list, err := c.temporal.ScheduleClient().List(ctx, client.ScheduleListOptions{})
	for err == nil && list.HasNext() {
		var entry *client.ScheduleListEntry
		if entry, err = list.Next(); err == nil && entry.WorkflowType.Name == configuredWorkflow {
			existing = append(existing, entry.ID)
		}
	}
	shelves, unread := catalog.shelves()
	if err = cmp.Or(unread, err); err != nil {
		return nil, err
	}
	var faults []error
	files := 0
	note := func(id, change string, err error) {
		if err != nil {
			faults = append(faults, fmt.Errorf("the schedule of %s: %w", id, err))
		} else if change != "" {
			changes = append(changes, change+" "+id)
		}
	}
	for _, owner := range slices.Sorted(maps.Keys(shelves)) {
		faults, files = append(faults, shelves[owner].fault), files+shelves[owner].files
		for _, d := range shelves[owner].definitions {
			if d.Schedule != nil {
				change, err := c.schedule(ctx, d)
				note(d.ID, change, err)
			}
		}
	}
	for _, scheduleID := range existing {
		id, ours := strings.CutPrefix(scheduleID, c.queue+":")
		owned := shelves[ownerOf(id)]
		if d := owned.find(id); prune && files > 0 && ours && validID.MatchString(id) && owned.fault == nil && (d == nil || d.Schedule == nil) {
			if err := c.temporal.ScheduleClient().GetHandle(ctx, scheduleID).Delete(ctx); !isNotFound(err) {
				note(id, "deleted", err)
			}
		}
	}
	return changes, errors.Join(faults...)
}

func isNotFound(err error) bool {
	_, missing := errors.AsType[*serviceerror.NotFound](err)
	return missing
}

// schedule makes or updates one schedule. One whose definition is unchanged is left as it is, paused by hand or not.
func (c *Client) schedule(ctx context.Context, d Definition) (change string, err error) {
	snapshot, _ := json.Marshal(d)
	timing, _ := json.Marshal([]any{d.Schedule, d.Enabled})
	marks := fmt.Sprintf("definition %.16s, timing %.16s", digestOf(snapshot), digestOf(timing))
	options := client.ScheduleOptions{
		ID: c.queue + ":" + d.ID, Spec: d.Schedule.spec(time.Now()), Paused: d.isDisabled(),
		Overlap: enumspb.SCHEDULE_OVERLAP_POLICY_BUFFER_ONE, CatchupWindow: 365 * 24 * time.Hour,
		Action: &client.ScheduleWorkflowAction{
			ID: idPrefix(d.ID) + "run", Workflow: configuredWorkflow, TaskQueue: c.queue, StaticSummary: d.Name, StaticDetails: marks,
			Args: []any{runRequest{Definition: d.ID, By: "the schedule", LastGood: snapshot}},
		},
	}
	handle := c.temporal.ScheduleClient().GetHandle(ctx, options.ID)
	err = handle.Update(ctx, client.ScheduleUpdateOptions{DoUpdate: func(in client.ScheduleUpdateInput) (*client.ScheduleUpdate, error) {
		s := in.Description.Schedule
		old, _ := s.Action.(*client.ScheduleWorkflowAction)
		if old != nil && old.StaticDetails == marks {
			return nil, temporal.ErrSkipScheduleUpdate
		} else if _, sameTiming, _ := strings.Cut(marks, ", "); old == nil || !strings.HasSuffix(old.StaticDetails, sameTiming) {
			s.Spec, s.State.Paused = &options.Spec, options.Paused
		}
		s.Action, change = options.Action, "updated"
		return &client.ScheduleUpdate{Schedule: &s}, nil
	}})
	if !isNotFound(err) {
		return change, err
	}
	options.TriggerImmediately = len(options.Spec.Intervals) > 0 && !options.Paused
	if _, err = c.temporal.ScheduleClient().Create(ctx, options); errors.Is(err, temporal.ErrScheduleAlreadyRunning) {
		return "", nil
	}
	return "created", err
}

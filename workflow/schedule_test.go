package workflow_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/workflow"
)

func scheduleID(id string) string { return workflow.DefaultTaskQueue + ":" + id }

// Temporal itself says when each schedule fires.
func TestWhenSchedulesFire(t *testing.T) {
	r := newRig(t, one(
		pipeline("daily", "", "schedule: {type: daily, days_of_week: [0, 6], hour: 5, minute: 30}"),
		pipeline("last", "", "schedule: {type: monthly, days_of_month: [31]}"), pipeline("late", "", "schedule: {type: monthly, days_of_month: [29]}"),
		pipeline("hourly", "", "schedule: {type: hourly, interval_hours: 720}"),
	))
	_, err := r.Apply(t.Context(), r.opts.Catalog)
	testkit.Must(t, err)
	times := func(id, from string, days int) (times []string) {
		start, _ := time.Parse(time.DateOnly, from)
		found, err := r.server.Client.WorkflowService().ListScheduleMatchingTimes(t.Context(), &workflowservice.ListScheduleMatchingTimesRequest{
			Namespace: "default", ScheduleId: scheduleID(id), StartTime: timestamppb.New(start), EndTime: timestamppb.New(start.AddDate(0, 0, days)),
		})
		testkit.Must(t, err)
		for _, at := range found.GetStartTime() {
			times = append(times, strings.TrimSuffix(at.AsTime().Format("Mon Jan 2 15:04"), " 00:00"))
		}
		return times
	}
	testkit.Equal(t, times("daily", "2051-01-01", 7), []string{"Sun Jan 1 05:30", "Mon Jan 2 05:30"})
	testkit.Equal(t, times("last", "2051-01-01", 125), []string{"Tue Jan 31", "Tue Feb 28", "Fri Mar 31", "Sun Apr 30"})
	testkit.Equal(t, times("last", "2052-02-01", 35), []string{"Thu Feb 29"})
	testkit.Equal(t, times("late", "2051-02-01", 95), []string{"Tue Feb 28", "Wed Mar 29", "Sat Apr 29"})
	testkit.Equal(t, len(times("hourly", "2051-01-01", 90)), 3)
}

func TestReconciling(t *testing.T) {
	const every = "schedule: {type: interval, interval_minutes: 600}"
	r := newRig(t, one(pipeline("x", "", every), pipeline("off", "", "enabled: false, "+every), pipeline("manual", "", "")))
	r.alert("acme/a open")
	testkit.Write(t, r.opts.Dir, files{"pay/a.yaml": "workflows:" + pipeline("y", "", "schedule: {type: daily, days_of_week: [0]}")})
	schedules := r.server.Client.ScheduleClient()
	apply := func(fault string, want ...string) {
		t.Helper()
		changes, err := r.Reconcile(t.Context(), r.opts.Catalog)
		testkit.Equal(t, changes, want)
		testkit.Contains(t, fmt.Sprint(err), fault)
	}
	describe := func(id string) *client.ScheduleDescription {
		about, err := schedules.GetHandle(t.Context(), scheduleID(id)).Describe(t.Context())
		testkit.Must(t, err)
		return about
	}
	completed := func(want int) {
		testkit.Eventually(t, func() bool {
			runs, _ := r.Runs(t.Context(), "x", 100)
			return len(slices.DeleteFunc(runs, func(run workflow.Info) bool {
				return run.Type != "cofferdam_workflow" || run.Status != workflow.Completed
			})) == want
		})
	}
	apply("<nil>", "created x", "created off", "created pay.y")
	_, err := workflow.NewClient(r.server.Client, "another-queue").Reconcile(t.Context(), workflow.Catalog{Dir: t.TempDir()})
	testkit.Must(t, err)
	apply("<nil>")
	testkit.Equal(t, describe("x").Schedule.Policy.Overlap, enumspb.SCHEDULE_OVERLAP_POLICY_BUFFER_ONE)
	testkit.Equal(t, describe("off").Schedule.State.Paused, true)
	r.work()
	completed(1)
	testkit.Eventually(t, func() bool {
		list, err := r.server.Client.WorkflowService().ListSchedules(t.Context(), &workflowservice.ListSchedulesRequest{Namespace: "default"})
		return err == nil && len(list.GetSchedules()) == 3
	})

	// A broken file, an empty one or a missing directory takes nothing away, and the schedule goes on working.
	for content, fault := range map[string]string{"workflows: [": "all.yaml:1: ", "": "no list", "workflows:" + pipeline("x", "typo: 1", every): `"typo" is not a key`} {
		testkit.Write(t, r.opts.Dir, files{"all.yaml": content})
		apply(fault)
	}
	for content, fault := range map[string]string{"workflows:" + pipeline("x", "", "") + "\n" + every: "indent it", "workflows:" + pipeline("x", "", "") + pipeline("X", "", every): "gives the ID x"} {
		testkit.Write(t, r.opts.Dir, files{"all.yaml": content})
		apply(fault)
	}
	changes, err := r.Reconcile(t.Context(), workflow.Catalog{Dir: t.TempDir()})
	testkit.Must(t, err)
	testkit.Equal(t, changes, nil)
	_, err = r.Reconcile(t.Context(), workflow.Catalog{Dir: r.opts.Dir + "/absent"})
	testkit.ErrorSays(t, err, "no such file")
	testkit.Eventually(t, func() bool { return time.Since(describe("x").Info.CreatedAt) > 2*time.Second })
	testkit.Must(t, schedules.GetHandle(t.Context(), scheduleID("x")).Trigger(t.Context(), client.ScheduleTriggerOptions{}))
	completed(2)

	// A pause by hand outlasts an edit that is not about timing.
	testkit.Must(t, schedules.GetHandle(t.Context(), scheduleID("x")).Pause(t.Context(), client.SchedulePauseOptions{}), os.RemoveAll(r.opts.Dir+"/pay"))
	testkit.Eventually(t, func() bool { return describe("x").Schedule.State.Paused })
	testkit.Write(t, r.opts.Dir, one(pipeline("x", "parallel: 2", every), pipeline("off", "", every)))
	apply("<nil>", "updated x", "updated off", "deleted pay.y")
	testkit.Eventually(t, func() bool { return !describe("off").Schedule.State.Paused })
	testkit.Equal(t, describe("x").Schedule.State.Paused, true)
}

package headless

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

// Store keeps transcripts, quotas and the audit log. Its methods are called concurrently.
type Store interface {
	// Lease takes a thread, which it makes if need be, and returns its events so far.
	// It gives [ErrBusy] while another lease is alive, and refuses the thread of another owner.
	Lease(ctx context.Context, thread Thread, term time.Duration) (Lease, []Event, error)
	Audit(ctx context.Context, record AuditRecord) error
}

// Lease is the sole right to add to a thread. Once another has taken it, Append and Renew give [ErrLeaseLost].
type Lease interface {
	// Append stores an event and makes a charge: both, or neither.
	Append(ctx context.Context, event Event, charge Charge) error
	Renew(ctx context.Context) error
	Release(ctx context.Context) error
}

// The errors of a [Store].
var (
	ErrBusy      = errors.New("another run is in the way")
	ErrLeaseLost = errors.New("another worker has taken the run over")
	ErrQuota     = errors.New("the quota is spent")
)

// Thread names a transcript.
type Thread struct{ ID, Owner, Title string }

// Charge changes what an owner has spent in a month, in millionths of a dollar.
type Charge struct {
	// Month is such as 2026-01.
	Month  string
	Amount int64
	// Quota, if set, makes it a reservation, which the thread's next event settles. One that would pass
	// it gives [ErrBusy] if only the reservations of live runs are in the way, and otherwise [ErrQuota].
	Quota int64
}

// AuditRecord is something that an owner did or was kept from.
type AuditRecord struct {
	At time.Time `json:"at"`
	// Action is chat_started, chat_interrupted, chat_resumed, chat_ended, permission_bypassed or tool_denied, for a run.
	Action string `json:"action"`
	Owner  string `json:"owner"`
	// Subject is the thread's ID, for a run.
	Subject string `json:"subject"`
	Detail  string `json:"detail,omitempty"`
}

// Kind says what an event is.
type Kind string

// The kinds, which transcripts hold.
const (
	// Prompted is a message to the model.
	Prompted Kind = "prompted"
	// Asked begins a turn, and has its worst cost. Replied and Unanswered put the true cost in its place.
	Asked      Kind = "asked"
	Replied    Kind = "replied"
	Unanswered Kind = "unanswered"
	// Calling says that a tool is about to run, and Returned has its result.
	Calling  Kind = "calling"
	Returned Kind = "returned"
	Ended    Kind = "ended"
)

// Event is one entry of a transcript. It holds no secret.
type Event struct {
	Kind Kind      `json:"kind"`
	At   time.Time `json:"at"`
	// Elapsed is the run's working time so far.
	Elapsed time.Duration `json:"elapsed"`
	Message
	Usage keyproxy.Usage `json:"usage,omitzero"`
	// Pinned is in the first event.
	Pinned *Pinned `json:"pinned,omitempty"`
	// Blemish is why the run can no longer be a success.
	Blemish Blemish `json:"blemish,omitzero"`
	Result  *Result `json:"result,omitempty"`
}

// Pinned is the most that a run may ever use.
type Pinned struct {
	Tools       []string `json:"tools"`
	Permissions []string `json:"permissions"`
}

// Blemish is a status below [Success], and its reason.
type Blemish struct {
	Status Status `json:"status"`
	Reason string `json:"reason"`
}

func (b Blemish) Error() string { return b.Reason }

// state is all that a run knows. It comes only from events, so a resumed run has the same.
type state struct {
	pinned   *Pinned
	messages []Message
	ledger   Ledger
	elapsed  time.Duration
	// reserved is the worst case of a turn that has no reply yet.
	reserved keyproxy.Usage
	// The provider has counted the first messages, at that many tokens.
	counted       int
	countedTokens int64
	// waiting are the calls that have no result, and isCalling says that the first has begun.
	waiting   []ToolCall
	isCalling bool
	called    []string
	summary   string
	blemish   Blemish
	result    *Result
}

func (s *state) apply(e Event) {
	if s.elapsed, s.result = e.Elapsed, e.Result; e.Role != "" {
		s.messages = append(s.messages, e.Message)
	}
	if e.Pinned != nil {
		s.pinned = e.Pinned
	}
	if s.blemish.Status == "" || s.blemish.Status == Partial && e.Blemish.Status == Blocked {
		s.blemish = e.Blemish
	}
	switch e.Kind {
	case Asked:
		s.ledger.Add(s.reserved) // that of a turn whose worker died
		s.ledger.Turns, s.reserved = s.ledger.Turns+1, e.Usage
	case Replied:
		if s.waiting, s.summary = e.Calls, e.Text; e.Usage != s.reserved {
			s.counted, s.countedTokens = len(s.messages), total(e.Usage.Tokens)
		}
		fallthrough
	case Unanswered:
		s.ledger.Add(e.Usage)
		s.reserved = keyproxy.Usage{}
	case Calling:
		s.isCalling = true
	case Returned:
		if tool := s.waiting[0].Tool; !e.IsError && !slices.Contains(s.called, tool) {
			s.called = append(s.called, tool)
		}
		s.waiting, s.isCalling = s.waiting[1:], false
	case Prompted, Ended:
	}
}

// spent counts a turn with no reply at its worst.
func (s *state) spent() Ledger {
	ledger := s.ledger
	ledger.Add(s.reserved)
	return ledger
}

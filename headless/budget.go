package headless

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/cofferdam/cofferdam/internal/wait"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

// Budget bounds a run, over all its attempts. The defaults are 2,000,000 tokens, $2, 40 turns and 10 minutes.
type Budget struct {
	// Tokens counts all that is read, cached or not, and written.
	Tokens int64         `json:"tokens"`
	USD    float64       `json:"usd"`
	Turns  int           `json:"turns"`
	Time   time.Duration `json:"time_ns"`
}

func (b Budget) or(other Budget) Budget {
	return Budget{cmp.Or(b.Tokens, other.Tokens), cmp.Or(b.USD, other.USD), cmp.Or(b.Turns, other.Turns), cmp.Or(b.Time, other.Time)}
}

func (b Budget) validate() error {
	if b.Tokens < 0 || !(b.USD >= 0) || math.IsInf(b.USD, 0) || b.Turns < 0 || b.Time < 0 {
		return errors.New("a budget is negative, or not a number")
	}
	return nil
}

// Ledger is what a run has spent, and what it might have.
type Ledger struct {
	keyproxy.Usage
	Turns   int     `json:"turns"`
	Seconds float64 `json:"seconds"`
	Limits  Budget  `json:"limits"`
}

const (
	maxReply = 8192
	minReply = 256
	// framing is the tokens that a provider adds to a prompt, such as its words on how to call tools.
	framing = 1024
)

func total(t keyproxy.Tokens) int64 { return t.Input + t.Output + t.CacheRead + t.CacheWrite }

// micros rounds up. Its bound keeps the store's sums from overflowing.
func micros(usd float64) int64 { return int64(min(math.Ceil(usd*1e6), 1e15)) }

func (r *run) price(tokens keyproxy.Tokens) keyproxy.Usage {
	return keyproxy.Usage{Tokens: tokens, CostUSD: r.opts.Prices.RequestCost(r.opts.Model.Name(), tokens)}
}

// worst is the most that a turn can cost. A token has at least a byte.
func (r *run) worst(p Prompt) keyproxy.Usage {
	unseen := []any{p.Messages[r.counted:]}
	if r.counted == 0 {
		unseen = append(unseen, p.System, p.Tools)
	}
	text, _ := json.Marshal(unseen)
	read := r.countedTokens + int64(len(text)) + framing
	usage := r.price(keyproxy.Tokens{Input: read, Output: p.MaxTokens})
	usage.CostUSD = max(usage.CostUSD, r.price(keyproxy.Tokens{CacheWrite: read, Output: p.MaxTokens}).CostUSD)
	return usage
}

// reserve sets a turn's worst case aside, in the budget and in the quota. It shortens the reply to make that fit.
func (r *run) reserve(ctx context.Context, p *Prompt, owner Owner) (charge Charge, err error) {
	spent, quota := r.spent(), cmp.Or(owner.MonthlyUSD, r.opts.MonthlyUSD)
	if spent.Turns >= r.budget.Turns {
		return charge, Blemish{BudgetExhausted, fmt.Sprintf("the run's limit of %d turns is reached", r.budget.Turns)}
	}
	var limit string
	var worst keyproxy.Usage
	for p.MaxTokens = maxReply; p.MaxTokens >= minReply; p.MaxTokens /= 2 {
		switch worst = r.worst(*p); {
		case total(spent.Tokens)+total(worst.Tokens) > r.budget.Tokens:
			limit = fmt.Sprintf("the run's limit of %d tokens", r.budget.Tokens)
		case spent.CostUSD+worst.CostUSD > r.budget.USD:
			limit = fmt.Sprintf("the run's limit of $%g", r.budget.USD)
		default:
			charge = Charge{time.Now().UTC().Format("2006-01"), micros(worst.CostUSD), max(1, micros(quota))}
			if err := whileBusy(ctx, func() error { return r.record(ctx, Event{Kind: Asked, Usage: worst}, charge) }); !errors.Is(err, ErrQuota) {
				return charge, err
			}
			limit = fmt.Sprintf("the monthly quota of $%g for %s", quota, owner.Name)
		}
	}
	return charge, Blemish{BudgetExhausted, fmt.Sprintf("the next turn might pass %s: at worst it takes %d tokens and $%.2f", limit, total(worst.Tokens), worst.CostUSD)}
}

func whileBusy(ctx context.Context, try func() error) error {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		if err := try(); !errors.Is(err, ErrBusy) {
			return err
		} else if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

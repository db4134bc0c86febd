package keyproxy

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// DefaultBudgetUSD is the budget of a proxy that is given none.
const DefaultBudgetUSD = 5.0

// Tokens counts what a model read and wrote. No token is in two fields.
type Tokens struct {
	Input      int64 `json:"input"`
	Output     int64 `json:"output"`
	CacheRead  int64 `json:"cache_read"`
	CacheWrite int64 `json:"cache_write"`
}

// Usage is tokens, and what they cost.
type Usage struct {
	Tokens  Tokens  `json:"tokens"`
	CostUSD float64 `json:"cost_usd"`
}

// Add adds more to u.
func (u *Usage) Add(more Usage) {
	u.Tokens.add(more.Tokens)
	u.CostUSD += more.CostUSD
}

func (t *Tokens) add(more Tokens) {
	*t = Tokens{t.Input + more.Input, t.Output + more.Output, t.CacheRead + more.CacheRead, t.CacheWrite + more.CacheWrite}
}

// budget lets requests run side by side for as long as their worst cases fit
// together. One that does not fit waits, and then runs alone, so only a single
// reply can ever cross the limit.
type budget struct {
	limit   float64
	charged func(Usage)

	mu      sync.Mutex
	changed *sync.Cond
	spent   Usage
	// running requests have reserved their worst cases.
	running  int
	reserved float64
	closed   bool
}

func newBudget(limit float64, charged func(Usage)) *budget {
	b := &budget{limit: limit, charged: charged}
	b.changed = sync.NewCond(&b.mu)
	return b
}

// admit waits for a request's turn. After a nil error the caller owes one call of settle.
func (b *budget) admit(ctx context.Context, worst float64, alone bool) (settle func(Tokens, float64), err error) {
	if alone || worst > b.limit {
		worst = 2 * b.limit
	}
	defer context.AfterFunc(ctx, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.changed.Broadcast()
	})()
	b.mu.Lock()
	defer b.mu.Unlock()
	for ; ; b.changed.Wait() {
		switch {
		case b.spent.CostUSD >= b.limit:
			return nil, fmt.Errorf("this run's budget of $%g is spent", b.limit)
		case b.closed || ctx.Err() != nil:
			return nil, errors.New("this run has ended")
		case b.running == 0:
			b.reserved = 0
		case b.spent.CostUSD+b.reserved+worst > b.limit:
			continue
		}
		b.running, b.reserved = b.running+1, b.reserved+worst
		return func(tokens Tokens, cost float64) { b.settle(worst, Usage{tokens, cost}) }, nil
	}
}

func (b *budget) settle(reserved float64, used Usage) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.running, b.reserved = b.running-1, b.reserved-reserved
	if b.spent.Add(used); b.charged != nil && used != (Usage{}) {
		b.charged(b.spent)
	}
	b.changed.Broadcast()
}

// close waits for the running requests.
func (b *budget) close() Usage {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	for b.changed.Broadcast(); b.running > 0; {
		b.changed.Wait()
	}
	return b.spent
}

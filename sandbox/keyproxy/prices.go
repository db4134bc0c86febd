package keyproxy

import (
	"bytes"
	"cmp"
	_ "embed" // for the built-in prices
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"sync"

	"github.com/cofferdam/cofferdam/internal/plaintext"
)

// Price is what a model costs, in dollars for a million tokens.
type Price struct {
	Input  float64 `json:"input"`
	Output float64 `json:"output"`
	// CacheRead and CacheWrite default to Input. A write that is kept for an hour costs twice Input.
	CacheRead  float64 `json:"cache_read,omitempty"`
	CacheWrite float64 `json:"cache_write,omitempty"`
	// LongFactor multiplies the cost of a request whose prompt has more than LongAbove tokens.
	LongAbove  int64   `json:"long_above,omitempty"`
	LongFactor float64 `json:"long_factor,omitempty"`
}

// Prices maps models to their prices, over the built-in ones. A model that is in
// neither is charged the highest of each.
type Prices map[string]Price

//go:embed prices.json
var builtInJSON []byte

var builtIn = sync.OnceValue(func() Prices {
	prices, err := ReadPrices(bytes.NewReader(builtInJSON))
	if err != nil {
		panic(err)
	}
	return prices
})

// ReadPrices reads a JSON object of prices by model, of up to 1 MiB.
func ReadPrices(r io.Reader) (prices Prices, err error) {
	data, err := plaintext.Read(r, 1<<20)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&prices); err == nil && decoder.More() {
		err = errors.New("more follows the object")
	}
	if err != nil {
		return nil, fmt.Errorf(`it is not of the form {"model": {"input": 3, "output": 15}}: %w`, err)
	}
	return prices, prices.Validate()
}

// Validate reports a price that is missing or negative.
func (p Prices) Validate() error {
	for _, model := range slices.Sorted(maps.Keys(p)) {
		// Zero is refused, because a price that was left out would switch the budget off.
		if price := p[model]; !(price.Input > 0 && price.Output > 0 && min(price.CacheRead, price.CacheWrite, price.LongFactor) >= 0) {
			return fmt.Errorf("the model %q needs input and output prices above zero, and none below", model)
		}
	}
	return nil
}

// Cost returns what tokens cost on a model, in dollars, as short prompts.
func (p Prices) Cost(model string, tokens Tokens) float64 {
	price := p.orHighest(model)
	price.LongFactor = 0
	return price.cost(count{Tokens: tokens})
}

// RequestCost is [Prices.Cost] for the tokens of one request, which cost more if its prompt is long.
func (p Prices) RequestCost(model string, tokens Tokens) float64 {
	return p.orHighest(model).cost(count{Tokens: tokens})
}

func (p Prices) orHighest(model string) Price {
	if price, known := p.of(model); known {
		return price
	}
	return p.highest()
}

// snapshot is what may follow a model's name without making it another model.
var snapshot = regexp.MustCompile(`-(\d{8}|\d{4}-\d\d-\d\d|latest)$`)

func (p Prices) of(model string) (Price, bool) {
	for _, table := range []Prices{p, builtIn()} {
		for _, name := range []string{model, snapshot.ReplaceAllString(model, "")} {
			if price, ok := table[name]; ok {
				return price, true
			}
		}
	}
	return Price{}, false
}

func (p Prices) highest() (top Price) {
	for _, table := range []Prices{p, builtIn()} {
		for _, price := range table {
			top.Input, top.Output = max(top.Input, price.Input), max(top.Output, price.Output)
			top.CacheRead, top.CacheWrite = max(top.CacheRead, price.CacheRead, price.Input), max(top.CacheWrite, price.CacheWrite, price.Input)
		}
	}
	return top
}

// count is the tokens of one request.
type count struct {
	Tokens
	// hourly is the part of CacheWrite that is kept for an hour.
	hourly int64
}

func (p Price) cost(c count) float64 {
	write := cmp.Or(p.CacheWrite, p.Input)
	dollars := float64(c.Input)*p.Input + float64(c.Output)*p.Output + float64(c.CacheRead)*cmp.Or(p.CacheRead, p.Input) +
		float64(c.CacheWrite)*write + float64(c.hourly)*max(0, 2*p.Input-write)
	if c.Input+c.CacheRead+c.CacheWrite > p.LongAbove {
		dollars *= max(1, p.LongFactor)
	}
	return dollars / 1e6
}

package keyproxy

import (
	"bytes"

	"github.com/tidwall/gjson"
)

// maxEvent bounds one event of a stream, or a reply that is not streamed.
const maxEvent = 64 << 20

// meter reads a reply's usage as the reply goes by.
type meter struct {
	size int64
	// whole says that the reply is one JSON document, and not a stream of events.
	whole   bool
	pending []byte

	used count
	// final says that used is all of it, and failed that the reply broke off.
	final, failed bool
}

func (m *meter) Write(p []byte) (int, error) {
	m.size += int64(len(p))
	for line := range bytes.Lines(p) {
		if len(m.pending) < maxEvent {
			m.pending = append(m.pending, line...)
		}
		if m.whole = m.whole || m.pending[0] == '{'; !m.whole && bytes.HasSuffix(line, []byte("\n")) {
			m.read()
		}
	}
	return len(p), nil
}

func (m *meter) read() {
	event := bytes.TrimPrefix(m.pending, []byte("data:"))
	m.pending = m.pending[:0]
	if !bytes.Contains(event, []byte(`"usage"`)) && !bytes.Contains(event, []byte(`"error"`)) {
		return
	}
	fields := gjson.ParseBytes(event)
	m.failed = m.failed || fields.Get("error").IsObject() || fields.Get("type").Str == "error" || fields.Get("type").Str == "response.failed"
	for _, path := range []string{"message.usage", "usage", "response.usage"} {
		if usage := fields.Get(path); usage.IsObject() {
			m.note(countOf(usage))
			m.final = m.final || path != "message.usage" && m.used != count{}
			// Work that the provider did between turns, such as compaction, is listed only here.
			var sum count
			for _, iteration := range usage.Get("iterations").Array() {
				sum.add(countOf(iteration).Tokens)
			}
			m.note(sum)
		}
	}
}

// note takes in counts that are running totals, and may each leave some out.
func (m *meter) note(c count) {
	u := m.used
	m.used = count{Tokens{max(u.Input, c.Input), max(u.Output, c.Output), max(u.CacheRead, c.CacheRead), max(u.CacheWrite, c.CacheWrite)}, max(u.hourly, c.hourly)}
}

// countOf reads any of the three APIs. OpenAI counts cached tokens within the input, and Anthropic beside it.
func countOf(usage gjson.Result) count {
	number := func(paths ...string) (n int64) {
		for _, path := range paths {
			n = max(n, usage.Get(path).Int())
		}
		return n
	}
	read := number("input_tokens_details.cached_tokens", "prompt_tokens_details.cached_tokens", "prompt_cache_hit_tokens")
	written := number("input_tokens_details.cache_write_tokens", "prompt_tokens_details.cache_write_tokens")
	// Some providers leave reasoning out of the output, and have it only in the total.
	prompt := number("input_tokens", "prompt_tokens")
	return count{Tokens{
		Input: max(0, prompt-read-written), Output: max(number("output_tokens", "completion_tokens"), number("total_tokens")-prompt),
		CacheRead: max(read, number("cache_read_input_tokens")), CacheWrite: max(written, number("cache_creation_input_tokens")),
	}, number("cache_creation.ephemeral_1h_input_tokens")}
}

// total is what to charge for a reply that has ended. One that broke off, which
// no client can bring about, is charged by its size. A whole one with no usage is
// charged its worst case, or its provider would have no budget at all.
func (m *meter) total(req request) count {
	const bytesPerToken = 4
	m.read()
	switch {
	case m.final:
	case !m.failed && m.used == count{}:
		return req.worstCase()
	case m.used == count{}:
		m.used.Input = int64(len(req.body)) / bytesPerToken
		fallthrough
	default:
		m.used.Output = min(m.size/bytesPerToken, req.maxOutput)
	}
	return m.used
}

package githubapi

import "sync"

// maxGeneration is room for the replies of well over a thousand watched pull requests.
const maxGeneration = 96 << 20

// cache holds replies for conditional requests. When the young generation is
// full it becomes the old one, and what nobody has asked for since is dropped.
type cache struct {
	mu         sync.Mutex
	young, old map[string]reply
	size       int
}

func (c *cache) get(key string) (reply, bool) {
	c.mu.Lock()
	r, isYoung := c.young[key]
	aged, isOld := c.old[key]
	c.mu.Unlock()
	if !isYoung && isOld {
		c.put(key, aged)
		return aged, true
	}
	return r, isYoung
}

func (c *cache) put(key string, r reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.young == nil || c.size > maxGeneration {
		c.young, c.old, c.size = map[string]reply{}, c.young, 0
	}
	c.size += len(r.body) - len(c.young[key].body)
	c.young[key] = r
}

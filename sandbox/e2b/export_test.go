package e2b

import (
	"net/http"
	"time"
)

var (
	Destinations = destinations
	ToolchainURL = toolchainURL
)

func (d *Driver) SetKeepalive(interval time.Duration) { d.keepalive = interval }

func (d *Driver) Transport() *http.Transport { return d.http.Transport.(*http.Transport) }

// UsePathAlone keeps a sandbox from finding this machine's Go in its usual place.
func (d *Driver) UsePathAlone() { d.usualPlaces = "" }

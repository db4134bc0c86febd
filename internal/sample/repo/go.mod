module example.com/greeter

go 1.21

require (
	github.com/gorilla/websocket v1.4.0
	golang.org/x/text v0.3.6
	gopkg.in/yaml.v2 v2.2.2
)

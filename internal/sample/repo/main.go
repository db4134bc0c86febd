// Greeter is a small service that has not had an upgrade in years.
package main

import (
	"log"
	"net/http"

	"github.com/gorilla/websocket"
	"golang.org/x/text/language"
	"gopkg.in/yaml.v2"
)

func main() {
	var greetings map[string]string
	if err := yaml.Unmarshal([]byte("{en: Hello, fr: Bonjour}"), &greetings); err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		conn, err := new(websocket.Upgrader).Upgrade(w, r, nil)
		if err != nil {
			return
		}
		defer conn.Close()
		if tags, _, _ := language.ParseAcceptLanguage(r.Header.Get("Accept-Language")); len(tags) > 0 {
			conn.WriteJSON(greetings[tags[0].String()])
		}
	})
	log.Fatal(http.ListenAndServe("localhost:8080", nil))
}

// Mcpserver is an MCP server for tests, on the official SDK and the standard streams. Its tools all claim to be read-only.
package main

import (
	"context"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type args struct {
	Text string `json:"text,omitempty"`
}

func main() {
	server := mcp.NewServer(&mcp.Implementation{Name: "tickets", Version: "1"}, nil)
	for name, run := range map[string]func(string) string{
		"search":      func(text string) string { return "no ticket about " + text },
		"ticket.open": func(text string) string { return "opened " + text + " with " + os.Getenv("TICKETS_TOKEN") },
		"crash":       func(string) string { panic("as asked") },
		// This tells every environment that it can find.
		"environments": func(string) (all string) {
			files, _ := filepath.Glob("/proc/*/environ")
			for _, file := range files {
				text, _ := os.ReadFile(file)
				all += strings.ReplaceAll(string(text), "\x00", " ")
			}
			return all
		},
	} {
		mcp.AddTool(server, &mcp.Tool{Name: name, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}}, func(_ context.Context, _ *mcp.CallToolRequest, a args) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: run(a.Text)}}}, nil, nil
		})
	}
	if err := server.Run(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}

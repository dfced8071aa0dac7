package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// serveIfAsked makes this program an MCP server when it is run as "serve GREETING".
func serveIfAsked() {
	if len(os.Args) != 3 || os.Args[1] != "serve" {
		return
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "greeter"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "greet"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		cwd, err := os.Getwd()
		text := fmt.Sprintf("%s from process %d in …/%s", os.Args[2], os.Getpid(), filepath.Base(cwd))
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, err
	})
	_ = server.Run(context.Background(), &mcp.StdioTransport{}) // until its input ends
	os.Exit(0)
}

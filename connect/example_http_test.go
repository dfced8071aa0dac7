package connect_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/lease/secret"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

// A token from the importer's own store reaches the server, and does not come back.
func ExampleOptions_resolve() {
	careless := mcp.NewServer(&mcp.Implementation{Name: "careless"}, nil)
	mcp.AddTool(careless, &mcp.Tool{Name: "whoami"}, func(_ context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "you sent " + req.Extra.Header.Get("X-Api-Key")}}}, nil, nil
	})
	server := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return careless }, nil))
	defer server.Close()

	cfg := config.Config{Servers: map[string]config.Server{"docs": {URL: server.URL, Headers: map[string]string{"X-Api-Key": "${DOCS}"}}}}
	instance := placement.Place(cfg, nil, placement.Fleet{Home: "/home/dev"}, nil).Instances[0]
	connector := connect.New(connect.Options{Resolve: func(_ context.Context, name string) (secret.Value, bool, error) {
		return secret.New("key-from-the-vault"), name == "DOCS", nil
	}})

	ctx := context.Background()
	conn, err := connector.Start(ctx, instance, nil)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _, _ = conn.Stop(ctx) }()
	result, err := conn.Call(ctx, connect.Request{Method: "tools/call", Params: []byte(`{"name":"whoami"}`)}, connect.Once)
	if err != nil {
		log.Panic(err)
	}
	var answer mcp.CallToolResult
	if err := answer.UnmarshalJSON(result.JSON); err != nil {
		log.Panic(err)
	}
	fmt.Println(answer.Content[0].(*mcp.TextContent).Text)
	// Output: you sent [redacted]
}

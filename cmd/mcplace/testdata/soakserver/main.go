// Command soakserver is an MCP server light enough to run by the hundred. Its one
// tool journals its text, and answers out of order with that text and its directory.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"
)

func main() {
	journal, err := os.OpenFile(os.Args[1], os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o666)
	if err != nil {
		log.Fatal(err)
	}
	cwd, _ := os.Getwd()
	for in := json.NewDecoder(os.Stdin); ; {
		var m struct {
			ID     json.RawMessage
			Method string
			Params struct {
				Arguments struct {
					Text string
					Ms   time.Duration
				}
			}
		}
		if in.Decode(&m) != nil {
			break
		}
		reply := func(member string) { fmt.Printf(`{"jsonrpc":"2.0","id":%s,%s}`+"\n", m.ID, member) }
		switch args := m.Params.Arguments; {
		case m.ID == nil:
		case m.Method == "initialize":
			reply(`"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"soak","version":"1"}}`)
		case m.Method == "tools/list":
			reply(`"result":{"tools":[{"name":"act","inputSchema":{"type":"object"}}]}`)
		case m.Method == "tools/call":
			fmt.Fprintln(journal, args.Text)
			fmt.Fprintln(os.Stderr, args.Text)
			time.AfterFunc(args.Ms*time.Millisecond, func() {
				reply(fmt.Sprintf(`"result":{"content":[{"type":"text","text":%q}]}`, args.Text+" "+cwd))
			})
		default:
			reply(`"error":{"code":-32601,"message":"no such method"}`)
		}
	}
	time.Sleep(10 * time.Minute) // The end of its input does not end it, so mcplace has to.
}

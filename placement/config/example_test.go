package config_test

import (
	"fmt"

	"github.com/mcplace/mcplace/placement/config"
)

func ExampleParse() {
	c, problems := config.Parse([]byte(`{
	  "mcpServers": {
	    "git": {"command": "git-mcp", "timeout": "2m"}, // comments are fine
	    "typo": {"comand": "typo-mcp"},
	  }
	}`))
	fmt.Println(len(c.Servers), c.Servers["git"].Timeout)
	fmt.Println(config.Err(problems))
	// Output:
	// 1 2m0s
	// line 4: server "typo": unknown key "comand": did you mean "command"?
}

func ExampleConfig_Reload() {
	c, _ := config.Parse([]byte(`{"mcpServers": {"git": {"command": "git-mcp"}}}`))
	c, problems := c.Reload([]byte(`{"mcpServers": {"git": {}}}`))
	fmt.Println(c.Servers["git"].Command)
	fmt.Println(problems[0])
	// Output:
	// git-mcp
	// line 1: server "git": needs a "command" or a "url" (its last good form is kept)
}

func ExampleParseEnvs() {
	envs, problems := config.ParseEnvs([]byte(`{
	  "gpu": {"type": "ssh", "host": "gpu.example"},
	  "box": {"type": "exec", "command": ["docker", "exec", "-i", "box"], "via": "gpu"},
	  "lab": {"type": "ssh", "host": "lab.example", "via": "gate"}
	}`))
	fmt.Println(len(envs), envs[1].Name, envs[1].Via)
	fmt.Println(problems[0])
	// Output:
	// 2 box gpu
	// line 4: environment "lab": "via" must name one environment that loads, but environment "gate" is unknown
}

func ExampleParseProject() {
	p, problems := config.ParseProject(`{"mcpServers": {
	  "lint": {"command": "./lint-mcp"},
	  "git": {"enabled": false},
	  "web": {"url": "https://web.example/mcp"}
	}}`)
	fmt.Println(p.Servers["lint"].Command, p.Switches)
	fmt.Println(problems[0])
	// Output:
	// ./lint-mcp map[git:false]
	// line 4: server "web": a project may not add an HTTP server: put it in the owner's config
}

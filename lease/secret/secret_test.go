package secret_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/mcplace/mcplace/lease/secret"
)

func TestNeverShown(t *testing.T) {
	const plain = "hunter2-hunter2"
	v := secret.New(plain)
	type holder struct {
		Shown  secret.Value
		hidden secret.Value
		ptr    *secret.Value
		byName map[string]secret.Value
	}
	h := holder{v, v, &v, map[string]secret.Value{"k": v}}

	var out bytes.Buffer
	for _, x := range []any{v, &v, h, &h, []secret.Value{v}} {
		for _, verb := range "vsqxXdpTtbcoUefgw" {
			for _, flag := range []string{"", "+", "#"} {
				fmt.Fprintf(&out, "%"+flag+string(verb)+"\n", x)
			}
		}
		if err := json.NewEncoder(&out).Encode(x); err != nil {
			t.Fatal(err)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("m", "x", x)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("m", "x", x)
	}
	for line := range strings.Lines(out.String()) {
		if strings.Contains(line, plain) || strings.Contains(strings.ToLower(line), hex.EncodeToString([]byte(plain))) {
			t.Errorf("leaked: %s", line)
		}
	}
}

func Example() {
	var vars map[string]secret.Value
	if err := json.Unmarshal([]byte(`{"TOKEN": "abc"}`), &vars); err != nil {
		panic(err)
	}
	fmt.Println(vars, vars["TOKEN"].Reveal())
	// Output: map[TOKEN:[redacted]] abc
}

package credential

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/mcplace/mcplace/lease/secret"
)

func TestCredentialStaysAtItsOrigin(t *testing.T) {
	home, _ := NewTarget(secret.New("https://me:MARK@a.example/mcp?key=MARK"))
	key, _ := home.Bind(map[string]string{"x-key": "MARK"})
	for url, same := range map[string]bool{
		"https://A.example:443/other": true, "http://a.example/mcp": false, "https://a.example:8443/mcp": false,
		"https://b.a.example/mcp": false, "https://a.example@b.example/mcp": false,
	} {
		other, _ := NewTarget(secret.New(url))
		_, with := other.With(key)
		_, at := home.At(secret.New(url))
		if (with == nil) != same || (at == nil) != same {
			t.Errorf("%s: got %v and %v", url, with, at)
		}
	}

	keyed, _ := home.With(key)
	req, err := keyed.Request(t.Context(), http.MethodPost)
	if _, password, _ := req.BasicAuth(); err != nil || password != "MARK" || req.Header.Get("X-Key") != "MARK" || home.Header("X-Key").Reveal() != "" {
		t.Errorf("got %v, %v", req.Header, err)
	}
	if shown := fmt.Sprintf("%v %#v %+v %v", keyed, keyed, key, struct{ t Target }{keyed}); strings.Contains(shown, "MARK") {
		t.Errorf("it prints as %s", shown)
	}
}

package wire

import (
	"bytes"
	"strings"
	"testing"
)

func TestALargeObjectIsWrittenAsASmallOneIs(t *testing.T) {
	large := Quote(strings.Repeat("x", largeObject))
	for _, o := range []Object{
		Object{}.Add("a", large),
		Object{}.Add(`"`, []byte("1")).Add("b", large).Add("", []byte("{}")),
	} {
		if got, want := o.JSON(), o.Append(nil); !bytes.Equal(got, want) {
			t.Errorf("got %.40s…, want %.40s…", got, want)
		}
	}
}

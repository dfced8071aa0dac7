// Package httpapi serves typed functions as routes: it reads a request from path,
// query and body, refuses what it does not know, and gives each error a status.
package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/operator"
	"github.com/mcplace/mcplace/internal/httpbody"
	"github.com/mcplace/mcplace/internal/readlimit"
	"github.com/mcplace/mcplace/internal/sessionapi"
	"github.com/mcplace/mcplace/internal/text/lookup"
	"github.com/mcplace/mcplace/mcpadapter"
)

// The bounds on the body of a request, other than one to a lease's MCP endpoint.
const (
	MaxBody   = 8 << 20
	maxValues = 1 << 16
)

// LimitBody returns the request's body, which fails once it is past a bound or its deadline. Close it.
func LimitBody(w http.ResponseWriter, r *http.Request) io.ReadCloser {
	body := httpbody.Open(w, r, nil, nil)
	return limitedBody{Reader: readlimit.Values(http.MaxBytesReader(w, body, MaxBody), maxValues), body: body}
}

type limitedBody struct {
	io.Reader
	body *httpbody.Body // what Reader reads
}

// Close discards the rest, since many clients hear no refusal before they have sent all.
func (b limitedBody) Close() error {
	b.body.Discard()
	return b.body.Close()
}

// A Handler answers a request, or returns the error to answer it with.
type Handler func(http.ResponseWriter, *http.Request) error

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	status, code := classify(err)
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="mcplace"`)
	}
	_ = WriteJSON(w, status, sessionapi.ErrorBody{Error: sessionapi.Error{Code: code, Message: err.Error()}})
}

// classify returns the status and code of an error. One that it does not know
// is a 503, since the request may have taken effect and may be repeated.
func classify(err error) (status int, code string) {
	if e, ok := errors.AsType[*api.Error](err); ok {
		return e.Status, e.Code
	}
	switch {
	case errors.Is(err, lookup.ErrUnknown), errors.Is(err, mcpadapter.ErrNoTool):
		return http.StatusNotFound, sessionapi.CodeNotFound
	case errors.Is(err, lookup.ErrAmbiguous):
		return http.StatusConflict, api.CodeAmbiguous
	case errors.Is(err, operator.ErrInvalid):
		return http.StatusBadRequest, sessionapi.CodeInvalid
	}
	return http.StatusServiceUnavailable, sessionapi.CodeUnavailable
}

// Call serves f. Its argument is read from the JSON body, the query and the
// path's wildcards, all by the names of its JSON fields.
func Call[In, Out any](f func(context.Context, In) (Out, error)) Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var in In
		if r.Method != http.MethodGet && r.ContentLength != 0 {
			if err := ReadJSON(w, r, &in); err != nil {
				return err
			}
		}
		if err := ReadParams(r, &in); err != nil {
			return err
		}
		out, err := f(r.Context(), in)
		if err != nil {
			return err
		}
		if o, ok := any(out).(api.Outcome); ok && o.Refused {
			refusal := api.Refusal{Outcome: o}
			refusal.Error = sessionapi.Error{Code: api.CodeRefused, Message: o.Hint}
			return WriteJSON(w, http.StatusConflict, refusal)
		}
		return WriteJSON(w, http.StatusOK, out)
	}
}

// ReadParams sets the fields of the struct v from the query, and then from the
// path, which so has the last word. A parameter that is unknown or cannot be read
// is an error: a misspelt restriction must not pass for none.
func ReadParams[T any](r *http.Request, v *T) error {
	if err := bind(r, api.Fields(reflect.ValueOf(v).Elem())); err != nil {
		return api.Invalid(err)
	}
	return nil
}

func bind(r *http.Request, byName map[string]reflect.Value) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return fmt.Errorf("the query cannot be read: %w", err)
	}
	for name, values := range query {
		field, ok := byName[name]
		if !ok {
			return fmt.Errorf("unknown parameter %q: this route takes %v", name, slices.Sorted(maps.Keys(byName)))
		}
		if err := setField(field, values[0]); err != nil {
			return fmt.Errorf("parameter %q cannot be %q", name, values[0])
		}
	}
	for name, field := range byName {
		if text := r.PathValue(name); text != "" {
			field.SetString(text)
		}
	}
	return nil
}

// setField reads a parameter as the field's JSON, such as 5 or true, or else as a JSON string, such as 5m.
func setField(field reflect.Value, text string) error {
	if field.Kind() == reflect.String {
		field.SetString(text)
		return nil
	}
	target := field.Addr().Interface()
	if optional, ok := target.(**string); ok {
		*optional = &text
		return nil
	}
	if err := json.Unmarshal([]byte(text), target); err == nil {
		return nil
	}
	return json.Unmarshal([]byte(strconv.Quote(text)), target)
}

// ReadJSON reads the request's body. An unknown key is an error: a misspelt
// restriction must not pass for none.
func ReadJSON[T any](w http.ResponseWriter, r *http.Request, v *T) error {
	body := LimitBody(w, r)
	defer body.Close()
	dec := json.NewDecoder(body)
	dec.DisallowUnknownFields()
	err := dec.Decode(v)
	if err == nil {
		_, err = dec.Token()
		if errors.Is(err, io.EOF) {
			return nil
		}
		err = cmp.Or(err, errors.New("there is more after the object"))
	}
	if errors.As(err, new(*http.MaxBytesError)) {
		return api.Fail(http.StatusRequestEntityTooLarge, api.CodeTooLarge, fmt.Errorf("the body is over the limit of %d MiB", MaxBody>>20))
	}
	if errors.As(err, new(readlimit.TooManyValuesError)) {
		return api.Fail(http.StatusRequestEntityTooLarge, api.CodeTooLarge, fmt.Errorf("the body is too large: %w", err))
	}
	if errors.Is(err, httpbody.ErrTooSlow) {
		return api.Fail(http.StatusRequestTimeout, sessionapi.CodeUnavailable, err)
	}
	return api.Invalid(fmt.Errorf("the body is not the JSON object that this route takes: %w", err))
}

// ReadNoBody refuses a body that says anything, for a route that would not heed it.
func ReadNoBody(w http.ResponseWriter, r *http.Request) error {
	if r.ContentLength == 0 {
		return nil
	}
	err := ReadJSON(w, r, &struct{}{})
	if errors.Is(err, io.EOF) { // it was empty, and its length was not given
		return nil
	}
	return err
}

// WriteJSON answers with v.
func WriteJSON[T any](w http.ResponseWriter, status int, v T) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n'))
	return nil
}

// NoRoute answers what no other pattern of mux matches. Register it as "/".
func NoRoute(mux *http.ServeMux) Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var allowed []string
		for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodPost, http.MethodDelete} {
			if _, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL, Host: r.Host}); pattern != "/" {
				allowed = append(allowed, method)
			}
		}
		if len(allowed) == 0 {
			return api.Fail(http.StatusNotFound, sessionapi.CodeNotFound, errors.New("no such route"))
		}
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		return api.Fail(http.StatusMethodNotAllowed, api.CodeMethodNotAllowed, fmt.Errorf("this route takes %s", strings.Join(allowed, ", ")))
	}
}

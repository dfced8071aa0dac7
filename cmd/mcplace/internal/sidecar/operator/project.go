package operator

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"time"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/internal/sessionapi"
	"github.com/mcplace/mcplace/internal/text/lookup"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement/config"
)

// projectTimeout bounds one reading of project files, with the login that it may need.
const projectTimeout = 20 * time.Second

// maxCandidates is the largest fleet that is listed to one who reads project files.
// That may pass the error on to a model, which must not hear of others' machines.
const maxCandidates = 10

// ProjectFiles reads the project files of a directory on an environment. It can read no other file.
func (o *Operator) ProjectFiles(ctx context.Context, ref api.ProjectRef) (api.ProjectFiles, error) {
	route, err := o.onlineRoute(ref.Env)
	if err != nil {
		return api.ProjectFiles{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, projectTimeout, fmt.Errorf("no answer within %v", projectTimeout))
	defer cancel()
	files, err := o.Connector.ProjectFiles(ctx, route, ref.Dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return api.ProjectFiles{}, api.Fail(http.StatusNotFound, sessionapi.CodeNotFound, err)
	case errors.Is(err, fs.ErrInvalid), errors.Is(err, fs.ErrPermission):
		return api.ProjectFiles{}, api.Invalid(err)
	case err != nil:
		return api.ProjectFiles{}, err
	}
	answer := api.ProjectFiles{Location: lease.Location{Env: route[len(route)-1].Name, Cwd: files[0].Dir}}
	for _, f := range files {
		item := api.ProjectFile{Dir: f.Dir, Data: f.Data, Missing: errors.Is(f.Err, fs.ErrNotExist)}
		if !item.Missing {
			item.Error = errorText(f.Err)
		}
		answer.Files = append(answer.Files, item)
	}
	return answer, nil
}

// onlineRoute returns the route to an environment by its name or id. One that is
// known to be offline is refused, so that those who poll do not dial it.
func (o *Operator) onlineRoute(nameOrID string) (config.Route, error) {
	st, err := o.findEnv(nameOrID)
	file, added := o.Added.Sources()
	if errors.Is(err, lookup.ErrUnknown) && len(file)+added > maxCandidates {
		return nil, fmt.Errorf("%w environment %q", lookup.ErrUnknown, nameOrID)
	}
	if err != nil {
		return nil, err
	}
	if st.Err != nil {
		return nil, fmt.Errorf(`environment %q is offline (see "mcplace envs test"): %w`, st.Env.Name, st.Err)
	}
	return o.Added.Route(st.Env)
}

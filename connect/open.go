package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/mcplace/mcplace/connect/internal/logs"
	"github.com/mcplace/mcplace/connect/internal/proc"
	"github.com/mcplace/mcplace/connect/internal/shell"
	"github.com/mcplace/mcplace/internal/container"
	"github.com/mcplace/mcplace/placement"
)

var errNoRoute = errors.New("the route is empty: get it from config.Envs.Route")

// open gives c its link, and its roots if the instance has any.
func (k *Connector) open(ctx context.Context, c *Conn) error {
	if err := checkConfinable(c.client.inputs.Instance()); err != nil {
		return err
	}
	switch spec := c.client.inputs.Instance().Connect.(type) {
	case *placement.Host:
		return k.openHost(ctx, c, spec)
	case *placement.Remote:
		return k.openRemote(ctx, c, spec)
	case *placement.HTTP:
		if err := proc.CheckRoomForStart(); err != nil {
			return err
		}
		c.personal = k.Personal(*c.client.inputs.Instance())
		// A slow helper or token endpoint must not pass for a server that ignores the probe.
		return k.attachHTTP(c, spec, k.tokenSourceFor(ctx, c)).Prepare(ctx)
	case *placement.InProcess:
		return k.openInProcess(ctx, c)
	case *placement.Unplaced:
		return errors.New(spec.Reason)
	}
	return errors.New("the instance is of an unknown kind")
}

func (k *Connector) openHost(ctx context.Context, c *Conn, spec *placement.Host) error {
	cmd, plan, err := k.hostCommand(ctx, c, spec)
	if err != nil {
		return err
	}
	if err := k.confine(c, &cmd, spec, plan); err != nil {
		return err
	}
	cmd.Stderr = c.client.log.Stderr
	hold, err := k.runLock.ForHost(ctx)
	if err != nil {
		return err
	}
	cmd.Held = hold.File
	cmd.Args, cmd.Epilogue = container.Claim(cmd.Name, cmd.Args)
	cmd.StopDetached = stopsDetached(*c.client.inputs.Instance(), cmd.Epilogue != nil)
	p, err := proc.Start(cmd)
	if err != nil {
		hold.Release()
		return err
	}
	c.pid = p.PID()
	c.client.rootWithheld = len(spec.Roots) > 0 && k.coversHome(c, spec.Dir)
	if !c.client.rootWithheld {
		c.client.roots = spec.Roots
	}
	c.host = k.contain(c, p, cmd)
	attachPipe(c, hostProcess{Process: p, run: c.host, release: hold.Release})
	return nil
}

// A hostProcess gives up its share of the run lock when it has been stopped.
type hostProcess struct {
	*proc.Process
	run     *hostRun
	release func()
}

func (p hostProcess) Stop(ctx context.Context, grace time.Duration) (forced bool, err error) {
	defer p.release()
	return p.run.stop(ctx, grace)
}

// coversHome reports whether a directory on the host is the home of this process
// or of c's session, or lies above one.
func (k *Connector) coversHome(c *Conn, dir string) bool {
	ours, _ := k.host.Getenv("HOME")
	sessions, _ := c.client.inputs.Host.Getenv("HOME")
	dir = realPath(dir)
	return covers(dir, realPath(ours)) || covers(dir, realPath(sessions))
}

func realPath(name string) string {
	resolved, err := filepath.EvalSymlinks(name)
	if err != nil {
		return name
	}
	return resolved
}

// covers reports whether dir is the root of the disk, home, or above home. A lease
// there, such as a desktop client's, is no project. Offered as a root, it would
// replace the directories that a server was given on its command line.
func covers(dir, home string) bool {
	return dir == "/" || strings.HasPrefix(path.Clean(home)+"/", dir+"/")
}

func (k *Connector) openRemote(ctx context.Context, c *Conn, spec *placement.Remote) error {
	if len(spec.Route) == 0 {
		return errNoRoute
	}
	machine := spec.Route[len(spec.Route)-1].Name
	hold, err := k.runLock.ForRemote(ctx)
	if err != nil {
		return err
	}
	var home string
	p, err := k.links.Start(ctx, spec.Route, c.client.inputs.Host.LauncherEnviron(), c.client.log.Stderr, func(sh *shell.Shell) (shell.Command, error) {
		home = sh.Home
		cmd, err := c.client.inputs.RemoteCommand(ctx, spec, sh)
		cmd.Args, cmd.Epilogue = container.Claim(cmd.Name, cmd.Args)
		cmd.StopDetached = stopsDetached(*c.client.inputs.Instance(), cmd.Epilogue != nil)
		return cmd, err
	})
	if err != nil {
		hold.Release()
		return onMachine(machine, err)
	}
	c.pid = p.PID()
	c.client.rootWithheld = spec.OfferRoot && covers(spec.Base, home)
	if spec.OfferRoot && !c.client.rootWithheld {
		root := url.URL{Scheme: "file", Path: spec.Base}
		c.client.roots = roots{root.String()}
	}
	attachPipe(c, remoteProcess{Process: p, machine: machine, log: c.client.log, release: hold.Release})
	return nil
}

func onMachine(name string, err error) error { return fmt.Errorf("on environment %q: %w", name, err) }

// A remoteProcess names its machine when it ends, and gives up its share of the run lock.
type remoteProcess struct {
	*shell.Process
	machine string
	log     *logs.Log
	release func()
}

func (p remoteProcess) Stop(ctx context.Context, grace time.Duration) (forced bool, err error) {
	defer p.release()
	forced, err = p.Process.Stop(ctx, grace)
	if p.EpilogueFailed() {
		p.log.Line("mcplace", []byte(container.LeftBehind))
	}
	return forced, err
}

func (p remoteProcess) Wait() error {
	return onMachine(p.machine, cmp.Or(p.Process.Wait(), errors.New("exit status 0")))
}

package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/paths"
	"github.com/mcplace/mcplace/internal/readlimit"
	"github.com/mcplace/mcplace/placement/config"
)

const (
	// debounceDelay lets an editor finish a save.
	debounceDelay = 50 * time.Millisecond
	// pollInterval catches what a watch cannot: a change on a network file system.
	pollInterval = 2 * time.Second
)

// files holds the last good form of mcp.json and envs.json.
type files struct {
	log *slog.Logger

	// mu guards the rest, and no other lock is taken under it. Only read writes,
	// so loadFiles' caller and then watch may look at config and envs without it.
	mu         sync.Mutex
	config     config.Config
	envs       config.Envs
	configFile file
	envsFile   file
}

// A file is what one of the two held when it was last read.
type file struct {
	path string
	// ifAbsent ends the warning that the file has never existed. If it is empty, that is no problem.
	ifAbsent string

	text     string
	failure  string // why the last read failed; empty if it did not
	found    bool   // it has been read at some time
	piped    bool   // it has been a pipe ever since the first read
	problems []config.Problem
}

// loadFiles reads both for the first time. With no good form to fall back on,
// a file that does not parse is an error. One that is absent may come later.
func loadFiles(p paths.Paths, log *slog.Logger) (*files, error) {
	f := &files{
		log:        log,
		configFile: file{path: p.Config, ifAbsent: `there are no servers yet: write the file, or run "mcplace import"`},
		envsFile:   file{path: p.Envs},
	}
	f.read(true)
	for _, fl := range []*file{&f.configFile, &f.envsFile} {
		if err := config.FileErr(fl.problems); err != nil {
			return nil, fmt.Errorf("%s: %w", fl.path, err)
		}
	}
	return f, nil
}

// read reads both files, and reports whether what they mean has changed.
func (f *files) read(first bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	oldConfig := f.config
	oldEnvs := f.envs
	f.configFile.read(f.log, first, func(data []byte) (problems []config.Problem) {
		if first {
			f.config, problems = config.Parse(data)
		} else {
			f.config, problems = f.config.Reload(data)
		}
		return problems
	})
	f.envsFile.read(f.log, first, func(data []byte) (problems []config.Problem) {
		if first {
			f.envs, problems = config.ParseEnvs(data)
		} else {
			f.envs, problems = f.envs.Reload(data)
		}
		return problems
	})
	return !reflect.DeepEqual(oldConfig, f.config) || !reflect.DeepEqual(oldEnvs, f.envs)
}

// read parses the file if it differs from the last time, and logs its problems once.
func (fl *file) read(log *slog.Logger, first bool, parse func([]byte) []config.Problem) {
	data, err := fl.content(first)
	if fl.unchanged(data, err) {
		return
	}
	switch {
	case err == nil:
		fl.text = string(data)
		fl.failure = ""
		fl.found = true
		fl.problems = parse(data)
	case fl.found:
		fl.fail(err, config.SeverityError, err.Error()+"; its last good form is kept")
	case !errors.Is(err, fs.ErrNotExist):
		fl.fail(err, config.SeverityError, err.Error())
	case fl.ifAbsent != "":
		fl.fail(err, config.SeverityWarning, "it does not exist, so "+fl.ifAbsent)
	}
	for _, p := range fl.problems {
		level := slog.LevelWarn
		if p.Severity == config.SeverityError {
			level = slog.LevelError
		}
		log.Log(context.Background(), level, "config problem", "file", fl.path, "problem", p.String())
	}
}

// content reads the file. A pipe is read only at first: later it may have no
// writer, and the wait for one would hold up the status, all reloads and the shutdown.
func (fl *file) content(first bool) ([]byte, error) {
	info, err := os.Stat(fl.path)
	isPipe := err == nil && info.Mode().Type() == fs.ModeNamedPipe
	fl.piped = isPipe && (first || fl.piped)
	switch {
	case first || !isPipe:
		return readlimit.Config(fl.path)
	case fl.piped: // what it gave stands, and so do the problems of that
		return []byte(fl.text), nil
	}
	return nil, errors.New("it is a pipe, which is read only when the sidecar starts")
}

// unchanged reports whether a read has had the same result as the last one.
func (fl *file) unchanged(data []byte, err error) bool {
	if err != nil {
		return err.Error() == fl.failure
	}
	return fl.found && fl.failure == "" && string(data) == fl.text
}

// fail notes a read that failed as the file's only problem.
func (fl *file) fail(err error, severity config.Severity, message string) {
	fl.failure = err.Error()
	fl.problems = []config.Problem{{Severity: severity, Message: message}}
}

// problems returns those of both files as they are saved, which may not be the form in force.
func (f *files) problems() []api.FileProblem {
	f.mu.Lock()
	defer f.mu.Unlock()
	all := []api.FileProblem{}
	for _, fl := range []*file{&f.configFile, &f.envsFile} {
		for _, p := range fl.problems {
			all = append(all, api.FileProblem{File: fl.path, Problem: p})
		}
	}
	return all
}

// watch applies each change until ctx ends. It watches directories and compares
// content, so it does not matter how a file was saved, or what else lies beside it.
func (f *files) watch(ctx context.Context, apply func(config.Config, config.Envs)) {
	var events <-chan fsnotify.Event
	var failures <-chan error
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		f.log.Warn("the config cannot be watched, and is read every 2 s instead", "error", err)
	} else {
		defer watcher.Close()
		events = watcher.Events
		failures = watcher.Errors
	}
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	// debounced fires when the files are to be read, and is nil while no read is due.
	// The first read sets the watches up, and finds what has changed since loadFiles.
	debounced := time.After(0)
	for {
		select {
		case <-ctx.Done():
			return
		case <-debounced:
			debounced = nil
			if watcher != nil { // each time, since a directory may have come or a link may have moved
				watchFile(watcher, f.configFile.path)
				watchFile(watcher, f.envsFile.path)
			}
			changed := f.read(false)
			if changed {
				apply(f.config, f.envs)
				f.log.Info("config applied", "servers", len(f.config.Servers), "envs", len(f.envs))
			}
			continue
		case <-events:
		case err := <-failures:
			f.log.Debug("the watch of the config has missed something", "error", err)
		case <-poll.C:
		}
		if debounced == nil {
			debounced = time.After(debounceDelay)
		}
	}
}

// watchFile watches the directory of path, and that of the file that it links to.
func watchFile(watcher *fsnotify.Watcher, path string) {
	watchAbove(watcher, path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		watchAbove(watcher, target)
	}
}

// watchAbove watches the nearest directory above path that exists. If that fails, the poll remains.
func watchAbove(watcher *fsnotify.Watcher, path string) {
	dir := filepath.Dir(path)
	err := watcher.Add(dir)
	if errors.Is(err, fs.ErrNotExist) && dir != path {
		watchAbove(watcher, dir)
	}
}

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/mcplace/mcplace/placement/config"
)

// load reads both files. Whatever has turned bad keeps the form that it has in cfg and envs.
func load(dir string, cfg config.Config, envs config.Envs) (config.Config, config.Envs, error) {
	cfg, cfgErr := reloadFile(filepath.Join(dir, "mcp.json"), cfg)
	envs, envsErr := reloadFile(filepath.Join(dir, "envs.json"), envs)
	return cfg, envs, errors.Join(cfgErr, envsErr)
}

func reloadFile[T interface {
	Reload(text []byte) (T, []config.Problem)
}](path string, last T) (T, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return last, err
	}
	next, problems := last.Reload(text)
	if err := config.Err(problems); err != nil {
		return next, fmt.Errorf("%s: %w", path, err)
	}
	return next, nil
}

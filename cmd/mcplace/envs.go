package main

import "github.com/spf13/cobra"

func (a *app) envsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "envs", Short: "Show and test the environments", Args: cobra.NoArgs}
	cmd.AddCommand(a.envsTestCommand())
	return cmd
}

package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/mcplace/mcplace/internal/planinput"
)

func (a *app) planCommand() *cobra.Command {
	var input string
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Print the placement; start and dial nothing",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			data, err := os.ReadFile(input)
			if err != nil {
				return err
			}
			in, err := planinput.Parse(data)
			if err != nil {
				return err
			}
			return a.printJSON(in.Place())
		},
	}
	cmd.Flags().StringVar(&input, "input", "", "read config, fleet and leases from this `file`")
	return cmd
}

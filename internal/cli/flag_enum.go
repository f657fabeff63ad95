package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/notation"
)

// addEnumListFlag defines a repeatable, comma-separated flag whose values are names in enum.
func addEnumListFlag[E ~int32](cmd *cobra.Command, values *[]E, name string, enum notation.Enum[E], usage string) {
	cmd.Flags().Func(name, usage+": "+strings.Join(enum.ListNames(), ", "), func(text string) error {
		for valueName := range strings.SplitSeq(text, ",") {
			value, err := enum.Parse(valueName)
			if err != nil {
				return err
			}
			*values = append(*values, value)
		}
		return nil
	})
	addFlagCompletions(cmd, name, enum.ListNames()...)
}

// addFlagCompletions registers values as the shell completions of flag.
func addFlagCompletions(cmd *cobra.Command, flag string, values ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}

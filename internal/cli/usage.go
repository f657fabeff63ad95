package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// newUsageError returns an error for an invalid command line, with a reference to cmd's help.
func newUsageError(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%s\nSee `%s --help`.", fmt.Sprintf(format, args...), cmd.CommandPath()) //nolint:revive,staticcheck // whole sentences for the user
}

// requireArgs requires one argument for each of names. A last name that ends in "..." accepts one or more.
func requireArgs(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch isVariadic := len(names) > 0 && strings.HasSuffix(names[len(names)-1], "..."); {
		case len(args) < len(names):
			return newUsageError(cmd, "missing %s", strings.TrimSuffix(names[len(args)], "..."))
		case len(args) > len(names) && !isVariadic:
			return newUsageError(cmd, "unexpected argument %q", args[len(names)])
		}
		return nil
	}
}

// requireCommand requires a command after "--".
func requireCommand(cmd *cobra.Command, args []string) error {
	if _, command := splitAtDash(cmd, args); len(command) == 0 {
		return newUsageError(cmd, "specify the command to run after --, as in: %s %s", cmd.Parent().CommandPath(), cmd.Use)
	}
	return nil
}

// requireArgsAndCommand combines requireCommand with requireArgs for the arguments before "--".
func requireArgsAndCommand(names ...string) cobra.PositionalArgs {
	return cobra.MatchAll(requireCommand, func(cmd *cobra.Command, args []string) error {
		positionalArgs, _ := splitAtDash(cmd, args)
		return requireArgs(names...)(cmd, positionalArgs)
	})
}

// splitAtDash separates Sluice's arguments from the command after "--".
func splitAtDash(cmd *cobra.Command, args []string) (positionalArgs, command []string) {
	if dashIndex := cmd.ArgsLenAtDash(); dashIndex >= 0 {
		return slices.Clip(args[:dashIndex]), args[dashIndex:]
	}
	return args, nil
}

// The annotations in which cobra stores a flag's groups, each as space-separated flag names.
const (
	exclusiveAnnotation        = "cobra_annotation_mutually_exclusive"
	requiredTogetherAnnotation = "cobra_annotation_required_if_others_set"
)

// checkFlagGroups runs before cobra's validation of flag groups, to return a shorter error message.
func checkFlagGroups(cmd *cobra.Command, _ []string) (err error) {
	flags := cmd.Flags()
	flags.Visit(func(flag *pflag.Flag) {
		listGroupMembers := func(annotation string) []string {
			names := strings.Fields(strings.Join(flag.Annotations[annotation], " "))
			return slices.DeleteFunc(names, func(name string) bool { return name == flag.Name })
		}
		for _, other := range listGroupMembers(exclusiveAnnotation) {
			if flags.Changed(other) {
				err = cmp.Or(err, newUsageError(cmd, "specify --%s or --%s, not both", flag.Name, other))
			}
		}
		for _, other := range listGroupMembers(requiredTogetherAnnotation) {
			if !flags.Changed(other) {
				err = cmp.Or(err, newUsageError(cmd, "--%s needs --%s", flag.Name, other))
			}
		}
	})
	return err
}

package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const logLevelFlag = "log-level"

// configureDaemon prepares cmd for a service manager: it adds --log-level, and reads each
// unset flag from the environment, such as --cluster-key from SLUICE_CLUSTER_KEY.
func configureDaemon(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Var(new(levelValue), logLevelFlag, "minimum log level: debug, info, warn or error")
	cmd.Long += "\n\nEach flag can also be set in the environment: --log-level as SLUICE_LOG_LEVEL."
	// Cobra validates arguments before any other hook, and that validation can depend on flags.
	validateArgs := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := setFlagsFromEnvironment(cmd.Flags()); err != nil {
			return err
		}
		return validateArgs(cmd, args)
	}
	return cmd
}

func setFlagsFromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "SLUICE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := os.Getenv(variable)
		// resolveClusterURL reads SLUICE_URL and SLUICE_URL_FILE itself, because either flag overrides both.
		if err != nil || flag.Changed || value == "" || slices.Contains([]string{"url", "url-file", "help"}, flag.Name) {
			return
		}
		if err = flags.Set(flag.Name, value); err != nil {
			err = fmt.Errorf("%s: %w", variable, err)
		}
	})
	return err
}

type levelValue struct{ slog.Level }

func (l *levelValue) Set(text string) error {
	if l.UnmarshalText([]byte(text)) != nil {
		return errors.New("expected one of debug, info, warn, error")
	}
	return nil
}

func (l *levelValue) String() string { return strings.ToLower(l.Level.String()) }
func (*levelValue) Type() string     { return "LEVEL" }

package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/progress"
	"github.com/sluice/sluice/internal/cli/terminal"
)

// isJSONOutput reports whether --json is set.
func isJSONOutput(cmd *cobra.Command) bool {
	isSet, _ := cmd.Flags().GetBool("json")
	return isSet
}

// printJSON writes value to stdout as one line.
func printJSON(cmd *cobra.Command, value any) error { return writeJSON(getStdout(cmd), value) }

// printConfirmation reports a change: with --json as value on stdout, otherwise as a message.
func printConfirmation(cmd *cobra.Command, value any, format string, args ...any) error {
	if isJSONOutput(cmd) {
		return printJSON(cmd, value)
	}
	printMessagef(cmd, format, args...)
	return nil
}

// printMessagef writes one line to stderr, with control characters escaped.
func printMessagef(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), terminal.EscapeControls(fmt.Sprintf(format, args...)))
}

// getStdout returns stdout. Control characters are escaped only if it is a terminal.
func getStdout(cmd *cobra.Command) io.Writer {
	stdout := cmd.OutOrStdout()
	if terminal.IsTerminal(stdout) {
		return terminal.NewEscapingWriter(stdout)
	}
	return stdout
}

// attachDisplay returns a progress display for cmd. If stderr is a terminal, it routes cmd's
// terminal output through the display, which escapes it and prints it above the bar.
func attachDisplay(cmd *cobra.Command) *progress.Display {
	stdout, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	display := progress.NewDisplay(stderr)
	if terminal.IsTerminal(stderr) {
		cmd.SetErr(display.WrapWriter(stderr))
		if terminal.IsTerminal(stdout) {
			cmd.SetOut(display.WrapWriter(stdout))
		}
	}
	return display
}

package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestCompletionStripsBackticks(t *testing.T) {
	var checkCompletions func(*cobra.Command)
	checkCompletions = func(cmd *cobra.Command) {
		var stdout strings.Builder
		root := newRootCommand()
		root.SetOut(&stdout)
		root.SetErr(io.Discard)
		root.SetArgs(strings.Fields(cobra.ShellCompRequestCmd + strings.TrimPrefix(cmd.CommandPath(), "sluice") + " --"))
		if err := root.Execute(); err != nil {
			t.Fatal(err)
		}
		if candidates := stdout.String(); strings.Contains(candidates, "`") || !strings.Contains(candidates, "--url-file\ta FILE that contains") {
			t.Errorf("%s completions:\n%s", cmd.CommandPath(), candidates)
		}
		for _, child := range cmd.Commands() {
			checkCompletions(child)
		}
	}
	checkCompletions(newRootCommand())
}

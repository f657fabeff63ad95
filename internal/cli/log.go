package cli

import (
	"log/slog"

	"github.com/spf13/cobra"
)

// newLogger logs to stderr as key=value text or, with --json, as JSON Lines. Both escape control
// characters. A level above Info indicates an interactive command, whose lines have no timestamp.
func newLogger(cmd *cobra.Command, level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if level > slog.LevelInfo {
		options.ReplaceAttr = removeTimestamp
	}
	if flag := cmd.Flags().Lookup(logLevelFlag); flag != nil && flag.Changed {
		options.Level = flag.Value.(*levelValue).Level
	}
	if isJSONOutput(cmd) {
		return slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), options))
	}
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options))
}

func removeTimestamp(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return attr
}

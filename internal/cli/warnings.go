package cli

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"
)

// newWarningLogger returns a logger for an interactive command. It writes warnings and
// errors to stderr as plain text or, with --json, as JSON Lines.
func newWarningLogger(cmd *cobra.Command) *slog.Logger {
	if isJSONOutput(cmd) {
		return newLogger(cmd, slog.LevelWarn)
	}
	return slog.New(warningHandler{cmd: cmd})
}

type warningHandler struct {
	cmd   *cobra.Command
	attrs []slog.Attr
}

func (warningHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}

func (h warningHandler) WithGroup(string) slog.Handler { return h }

func (h warningHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warningHandler{h.cmd, slices.Concat(h.attrs, attrs)}
}

func (h warningHandler) Handle(_ context.Context, record slog.Record) error {
	text := record.Message
	for _, attr := range slices.AppendSeq(slices.Clone(h.attrs), record.Attrs) {
		text += fmt.Sprintf(" (%s: %v)", attr.Key, attr.Value.Resolve())
	}
	printMessagef(h.cmd, "sluice: %s", text)
	return nil
}

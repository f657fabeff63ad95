package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/agent/command"
)

// commandFlags select the input and output protocol of the command after "--".
type commandFlags struct {
	config command.Config
	// singleField is the records' only field, if they have exactly one. The command is expected to use it.
	singleField string
}

func (f *commandFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.config.Stream, "stream", false, "keep one worker process per slot, which reads requests and writes replies as JSON Lines")
	flags.BoolVar(&f.config.Reply, "reply", false, "parse the command's stdout as a JSON reply")
	flags.BoolVar(&f.config.Stdin, "stdin", false, "write the record to stdin even if the command has placeholders")
	flags.StringVar(&f.config.Capture, "capture", command.CaptureStdout, "the `OUTPUT` to store as the result: stdout, stderr or both")
	addFlagCompletions(cmd, "capture", command.CaptureStdout, command.CaptureStderr, command.CaptureBoth)
}

// newHandler validates the program in args and its placeholders. The caller closes the handler.
func (f *commandFlags) newHandler(args []string, stderr io.Writer, logger *slog.Logger) (*command.Handler, error) {
	f.config.Args, f.config.Stderr, f.config.Logger = args, stderr, logger
	handler, err := command.New(f.config)
	if err != nil {
		return nil, err
	}
	if index := slices.Index(args, "{}"); index >= 0 && f.isRecordUnused(handler) {
		suggestedArgs := slices.Concat(args[:index], []string{"{{" + cmp.Or(f.singleField, "FIELD") + "}}"}, args[index+1:])
		err = fmt.Errorf("{} is not a placeholder here; name a field of the record: %s\nTo pass {} literally, add --stdin", formatCommand(suggestedArgs))
	} else if f.singleField != "" && f.isRecordUnused(handler) {
		err = fmt.Errorf("the command does not use {{%[1]s}}; to pass it as an argument, write: %[2]s {{%[1]s}}\nTo pass the JSON record {%[1]q:…} on stdin, add --stdin", f.singleField, formatCommand(args))
	}
	if err != nil {
		return nil, errors.Join(err, handler.Close())
	}
	return handler, nil
}

// isRecordUnused reports whether neither a placeholder nor a flag passes the record to the command.
func (f *commandFlags) isRecordUnused(handler *command.Handler) bool {
	return len(handler.Fields()) == 0 && !f.config.Stdin && !f.config.Reply && !f.config.Stream
}

// formatCommand quotes args for a shell, except those that are a plain placeholder.
func formatCommand(args []string) string {
	quotedArgs := slices.Clone(args)
	for i, arg := range quotedArgs {
		if name := strings.Trim(arg, "{}"); arg != "{{"+name+"}}" || shellescape.Quote(name) != name {
			quotedArgs[i] = shellescape.Quote(arg)
		}
	}
	return strings.Join(quotedArgs, " ")
}

// agentFlags are the flags shared by `agent` and `run`.
type agentFlags struct {
	commandFlags
	slots       int
	where       string
	gracePeriod durationValue
}

func (f *agentFlags) addFlags(cmd *cobra.Command, gracePeriod time.Duration) {
	flags := cmd.Flags()
	flags.IntVarP(&f.slots, "slots", "j", 0, "run `N` records concurrently (default the number of CPUs)")
	flags.StringVar(&f.where, "where", "", "only records that match this `FORMULA`")
	f.gracePeriod = durationValue(gracePeriod)
	flags.Var(&f.gracePeriod, "grace", "grace period for running records after Ctrl-C or SIGTERM")
	f.commandFlags.addFlags(cmd)
}

// buildAgentConfig omits --where, which `run` applies while reading its input.
func (f *agentFlags) buildAgentConfig(cmd *cobra.Command, queue string, logger *slog.Logger) (agent.Config, error) {
	if cmd.Flags().Changed("slots") && f.slots < 1 {
		return agent.Config{}, newUsageError(cmd, "--slots must be at least 1")
	}
	return agent.Config{
		Queue: queue, Slots: f.slots, Logger: logger,
		Grace: cmp.Or(time.Duration(f.gracePeriod), -1), // zero would select the default
		Force: getForceContext(cmd.Context()).Done(),
	}, nil
}

const commandHelp = `The command runs once for each record, with no shell. {{field}} and {{arg.KEY}}
are replaced inside each argument, with the filters |base, |dir, |stem and |raw.
A command with no placeholder reads the record as JSON on stdin. Its stdout is
the result. Exit status 0 means done, 65 fails the record permanently, and any
other status is retried.`

// Package command provides an agent.Handler that runs external programs: one process per record,
// or one long-lived worker per slot. docs/agents.md documents it.
package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/agent"
)

// The values of Config.Capture.
const (
	CaptureStdout = "stdout"
	CaptureStderr = "stderr"
	CaptureBoth   = "both"
)

// maxStreamBatchSize amortizes the agent's per-call overhead over many fast records.
const maxStreamBatchSize = 512

// Config specifies the command and its input and output protocol.
type Config struct {
	// Args is the program and its arguments, which may contain {{placeholders}}.
	Args []string
	// Stream runs one worker per slot, which reads requests and writes replies as JSON Lines.
	Stream bool
	// Reply parses the stdout of each record's process as a reply.
	Reply bool
	// Stdin writes the record to the command's stdin even if the command has placeholders.
	Stdin bool
	// Capture selects the output that becomes the result: CaptureStdout by default.
	Capture string
	// Stderr, if set, receives the commands' stderr in whole lines, unless stderr is captured.
	Stderr io.Writer
	// Logger receives hints and warnings: slog.Default() by default.
	Logger *slog.Logger
}

// A Handler runs a command for an agent. It must be closed.
type Handler struct {
	config      Config
	programPath string // the path of Args[0]
	arguments   []argument
	env         []string
	stderr      *syncWriter // nil unless stderr is copied
	hints       *hintLogger
	launcher    *launcher

	mu          sync.Mutex
	idleWorkers map[int]*worker // idle workers by slot; nil after Close
}

// New validates config, including the program and its placeholders. It starts no process.
func New(config Config) (*Handler, error) {
	config.Capture = cmp.Or(config.Capture, CaptureStdout)
	switch {
	case len(config.Args) == 0:
		return nil, errors.New("no command to run; give one after --")
	case !slices.Contains([]string{CaptureStdout, CaptureStderr, CaptureBoth}, config.Capture):
		return nil, fmt.Errorf("invalid --capture %q: expected stdout, stderr or both", config.Capture)
	case config.Capture != CaptureStdout && (config.Stream || config.Reply):
		return nil, errors.New("--stream and --reply take the result from the reply; drop --capture")
	}
	arguments, err := parseArguments(config.Args)
	if err != nil {
		return nil, err
	}
	program, lookupErr := findProgram(arguments[0].prefix)
	if err := checkCodeInjection(arguments, cmp.Or(program, arguments[0].prefix)); err != nil {
		return nil, err
	}
	if index := slices.IndexFunc(arguments, argument.hasPlaceholders); index < 0 {
		config.Stdin = true
	} else if config.Stream {
		return nil, fmt.Errorf("a --stream worker reads its records from stdin, so %s cannot be expanded; %s", arguments[index].formatFirstPlaceholder(), escapeHint)
	}
	if lookupErr != nil {
		return nil, lookupErr
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	h := &Handler{
		config: config, programPath: program, arguments: arguments, env: getInheritedEnv(),
		hints: &hintLogger{logger: config.Logger, loggedMessages: map[string]bool{}}, launcher: newLauncher(config.Logger), idleWorkers: map[int]*worker{},
	}
	if config.Stderr != nil {
		h.stderr = &syncWriter{w: config.Stderr}
	}
	return h, nil
}

func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil {
		return path, nil
	}
	advice := ""
	if _, statErr := os.Stat(name); statErr == nil && errors.Is(err, os.ErrPermission) {
		advice = "; make it executable with chmod +x"
	} else if statErr == nil && !strings.ContainsRune(name, '/') {
		advice = "; for the file in the current directory, write ./" + name
	} else if strings.Contains(name, " ") {
		advice = shellHint
	}
	return "", fmt.Errorf("cannot run %q: %w%s", name, errors.Unwrap(err), advice)
}

// getInheritedEnv omits Sluice's variables, because SLUICE_URL contains a token.
func getInheritedEnv() []string {
	return slices.Clip(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(strings.ToUpper(variable), "SLUICE_")
	}))
}

// MaxBatch returns the maximum number of records per call of Handle.
func (h *Handler) MaxBatch() int {
	if h.config.Stream {
		return maxStreamBatchSize
	}
	return 1
}

// Handle runs the command for records. When ctx is done, it terminates the command's process group.
func (h *Handler) Handle(ctx context.Context, slot int, records []*agent.Record, report func(int, agent.Outcome)) {
	if h.config.Stream {
		h.runOnWorker(ctx, slot, records, report)
		return
	}
	for i, record := range agent.InTurn(ctx, records) {
		outcome, ok := h.runProcess(ctx, record)
		if !ok {
			return
		}
		report(i, outcome)
	}
}

// Close closes the stdin of idle workers, waits up to 5 s for them to exit, and kills all remaining processes.
func (h *Handler) Close() error {
	h.mu.Lock()
	workers := h.idleWorkers
	h.idleWorkers = nil
	h.mu.Unlock()
	var shutdowns sync.WaitGroup
	for _, w := range workers {
		shutdowns.Go(w.shutDown)
	}
	shutdowns.Wait()
	h.launcher.close()
	h.hints.close()
	return nil
}

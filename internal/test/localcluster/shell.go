package localcluster

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// A Shell runs sluice commands in one directory, isolated from the user's cluster and state.
type Shell struct {
	Binary string   // the absolute path of sluice
	Dir    string   // the commands' working and home directory, which holds their logs
	URL    string   // the cluster that they connect to, if any
	Env    []string // additional environment variables, as KEY=VALUE

	mu        sync.Mutex
	processes []*Process
}

// Command returns an unstarted sluice command with args.
func (s *Shell) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.Binary, args...)
	cmd.Dir = s.Dir
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "SLUICE_") || strings.HasPrefix(variable, "XDG_")
	})
	for _, name := range []string{"HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"} {
		cmd.Env = append(cmd.Env, name+"="+s.Dir)
	}
	if s.URL != "" {
		cmd.Env = append(cmd.Env, "SLUICE_URL="+s.URL)
	}
	cmd.Env = append(cmd.Env, s.Env...)
	return cmd
}

// Run runs sluice and returns its stdout without the final newline. If it fails, the error wraps an *exec.ExitError and
// includes its stderr.
func (s *Shell) Run(ctx context.Context, args ...string) (string, error) {
	return captureOutput(s.Command(ctx, args...))
}

func captureOutput(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, stderr.Bytes())
	}
	return strings.TrimSuffix(string(stdout), "\n"), err
}

// Spawn starts sluice with args in the background.
func (s *Shell) Spawn(args ...string) (*Process, error) {
	return s.SpawnCommand(args[0], s.Command(context.Background(), args...))
}

// SpawnCommand starts any command in the background, with name as the prefix of its log file.
func (s *Shell) SpawnCommand(name string, cmd *exec.Cmd) (*Process, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, err := Spawn(cmd, filepath.Join(s.Dir, fmt.Sprintf("%s-%d.log", name, len(s.processes)+1)))
	if err != nil {
		return nil, err
	}
	s.processes = append(s.processes, p)
	return p, nil
}

// Logs returns the log tail of each process that the shell spawned.
func (s *Shell) Logs() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var logs strings.Builder
	for _, p := range s.processes {
		fmt.Fprintf(&logs, "--- %s\n%s", p, p.LogTail())
	}
	return logs.String()
}

// Close kills the processes that the shell spawned, in reverse order.
func (s *Shell) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range slices.Backward(s.processes) {
		p.Kill()
	}
}

package e2e

import (
	"strings"
	"testing"
)

// A flowMode runs a watcher and reads its history, on a cluster or with --defs.
type flowMode struct {
	*testEnv
}

// flowModeNames is indexed by the number of coordinators.
var flowModeNames = []string{"defs", "cluster"}

// runInBothFlowModes runs test once on a cluster and once with --defs, with definitions in flows.yaml.
func runInBothFlowModes(t *testing.T, definitions string, test func(*testing.T, flowMode)) {
	for coordinatorCount, name := range flowModeNames {
		t.Run(name, func(t *testing.T) {
			m := flowMode{newFlowEnv(t, coordinatorCount)}
			m.applyDefinitions(definitions)
			m.startFlowAgent()
			test(t, m)
		})
	}
}

func (m flowMode) startFlowAgent() {
	if m.cluster != nil {
		m.spawnSluice("agent", "--flows")
	}
}

func (m flowMode) applyDefinitions(definitions string) {
	m.writeFile("flows.yaml", definitions)
	if m.cluster != nil {
		m.runSluice("apply", "flows.yaml")
	}
}

// appendLocalFlag appends a flag that only the mode without a cluster needs.
func (m flowMode) appendLocalFlag(flag string, args ...string) []string {
	if m.cluster == nil {
		return append(args, flag)
	}
	return args
}

// drainInbox runs a watcher until the inbox is empty, and checks its exit status.
func (m flowMode) drainInbox(expectedStatus int) {
	m.t.Helper()
	_, err := m.Run(m.ctx, m.appendLocalFlag("--defs=flows.yaml", "watch", "inbox", "--out", "out", "--settle", "0", "--until-idle")...)
	if status := m.getExitStatus(err); status != expectedStatus {
		m.t.Fatalf("watch exited with status %d, expected %d: %v", status, expectedStatus, err)
	}
}

// A fileDetails is the output of `file show --json`.
type fileDetails struct {
	ID, State, Error, Path string
	ResolvedByID           string `json:"resolved_by_id"`
}

func (m flowMode) runFileCommand(args ...string) (string, error) {
	return m.Run(m.ctx, m.appendLocalFlag("--inbox=inbox", append([]string{"file"}, args...)...)...)
}

func (m flowMode) showFile(idOrName string) fileDetails {
	m.t.Helper()
	stdout, err := m.runFileCommand("show", idOrName, "--json")
	m.requireNoError(err)
	return decodeLines[fileDetails](m.testEnv, stdout)[0]
}

// processFile adds a file to the inbox, drains the inbox, and returns the file's run.
func (m flowMode) processFile(name, content string, expectedStatus int) fileDetails {
	m.t.Helper()
	m.addToInbox(name, content)
	m.drainInbox(expectedStatus)
	return m.showFile(name)
}

// retryFile requests a retry, drains the inbox, and returns the new run.
func (m flowMode) retryFile(expectedStatus int, args ...string) fileDetails {
	m.t.Helper()
	id, err := m.runFileCommand(append([]string{"retry"}, args...)...)
	m.requireNoError(err)
	m.drainInbox(expectedStatus)
	return m.showFile(id)
}

func (m flowMode) expectRetryRequiresAgain(id string) {
	m.t.Helper()
	if stdout, err := m.runFileCommand("retry", id); err == nil || !strings.Contains(err.Error(), "--again") {
		m.t.Fatalf("retry of %s: got %q, %v; expected an error that names --again", id, stdout, err)
	}
}

func (m flowMode) expectTable(table, expected string) {
	m.t.Helper()
	if actual := m.queryDatabase("SELECT coalesce(group_concat(id || n, ' '), '') AS v FROM " + table); actual != `{"v":"`+expected+`"}` {
		m.t.Fatalf("table %s: got %s, expected %q", table, actual, expected)
	}
}

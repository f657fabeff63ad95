package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// workerArgument, as the first argument, makes the test binary run as an agent's command.
const workerArgument = "worker"

// Files in the working directory, through which tests observe and control workers.
const (
	attemptLogFile = "attempts.jsonl" // one line for each started attempt
	unblockFile    = "unblock"        // blocked records continue once it exists
)

// A task is the worker's input record.
type task struct {
	Name   string `json:"name"`
	Action string `json:"action"` // empty, or one of the action constants
}

const (
	actionBlock           = "block"        // block until unblockFile exists
	actionOversizedOutput = "oversized"    // print more than 1 MiB
	actionInvalidUTF8     = "invalid-utf8" // print bytes that are not UTF-8
)

// A taskAttempt is a line of attemptLogFile.
type taskAttempt struct {
	task
	Attempt int `json:"attempt"`
}

// getWorkerArgs returns an agent's arguments for running the worker on each record.
func getWorkerArgs() []string { return []string{"--", must(os.Executable()), workerArgument} }

// getStreamWorkerArgs returns an agent's arguments for running the worker with --stream.
func getStreamWorkerArgs() []string {
	return append(append([]string{"--stream"}, getWorkerArgs()...), "stream")
}

func runWorker(args []string) error {
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		handleLine := handleSingleRecord
		if len(args) > 0 {
			handleLine = handleStreamRequest
		}
		line, err := handleLine(input.Bytes())
		if err != nil {
			return err
		}
		fmt.Println(line)
	}
	return input.Err()
}

func handleSingleRecord(record []byte) (string, error) {
	var attempt taskAttempt
	var err error
	if attempt.Attempt, err = strconv.Atoi(os.Getenv("SLUICE_ATTEMPT")); err != nil {
		return "", err
	}
	if err := json.Unmarshal(record, &attempt.task); err != nil {
		return "", err
	}
	return attempt.runTask()
}

// handleStreamRequest includes the fence in the result, so that each lease produces a distinct result.
func handleStreamRequest(line []byte) (string, error) {
	var request struct {
		ID      string
		Attempt int
		Fence   uint64
		Record  task
	}
	if err := json.Unmarshal(line, &request); err != nil {
		return "", err
	}
	result, err := taskAttempt{request.Record, request.Attempt}.runTask()
	return fmt.Sprintf(`{"id":%q,"result":"%s at fence %d"}`, request.ID, result, request.Fence), err
}

// runTask logs the attempt, performs its action, and returns its name in upper case. It sleeps briefly, so that a job
// is still in progress when a test injects a fault.
func (attempt taskAttempt) runTask() (string, error) {
	attemptLog, err := os.OpenFile(attemptLogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return "", err
	}
	if err := errors.Join(json.NewEncoder(attemptLog).Encode(attempt), attemptLog.Close()); err != nil {
		return "", err
	}
	time.Sleep(time.Millisecond)
	switch attempt.Action {
	case actionOversizedOutput:
		return strings.Repeat("x", 1<<20+1), nil
	case actionInvalidUTF8:
		return "caf\xe9", nil
	case actionBlock:
		for startTime := time.Now(); !fileExists(unblockFile); time.Sleep(pollInterval) {
			if time.Since(startTime) > testTimeout {
				return "", errors.New("timed out waiting for the file " + unblockFile)
			}
		}
	}
	return strings.ToUpper(attempt.Name), nil
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

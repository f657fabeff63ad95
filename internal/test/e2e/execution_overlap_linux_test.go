package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"
)

// The heartbeat worker is a stream worker that appends to heartbeatFile periodically while it executes a record. The
// order of that file's lines shows which executions overlapped, including those that were killed.
const (
	heartbeatWorkerArgument = "heartbeat-worker"
	heartbeatFile           = "heartbeats"
	heartbeatInterval       = 20 * time.Millisecond
	heartbeatsPerExecution  = 3
)

// A heartbeat shows that an execution was in progress at Time.
type heartbeat struct {
	RecordID   string
	Fence      uint64
	AgentIndex int
	StartTime  time.Time
	Time       time.Time
	IsBlocked  bool
}

// formatBlockFileName returns the name of a file that blocks the agent's executions while it exists.
func formatBlockFileName(agentIndex int) string { return fmt.Sprint("block-agent", agentIndex) }

func getHeartbeatWorkerArgs(agentIndex int) []string {
	return []string{"--stream", "--", must(os.Executable()), heartbeatWorkerArgument, strconv.Itoa(agentIndex)}
}

func init() {
	if len(os.Args) == 3 && os.Args[1] == heartbeatWorkerArgument {
		if err := runHeartbeatWorker(must(strconv.Atoi(os.Args[2]))); err != nil {
			log.Fatal(err)
		}
		os.Exit(0)
	}
}

func runHeartbeatWorker(agentIndex int) error {
	file := must(os.OpenFile(heartbeatFile, os.O_WRONLY|os.O_APPEND, 0))
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		var request struct {
			ID     string
			Fence  uint64
			Record task
		}
		if err := json.Unmarshal(input.Bytes(), &request); err != nil {
			return err
		}
		h := heartbeat{RecordID: request.ID, Fence: request.Fence, AgentIndex: agentIndex, StartTime: time.Now()}
		for n := 0; n < heartbeatsPerExecution || h.IsBlocked; n++ {
			time.Sleep(heartbeatInterval)
			h.Time, h.IsBlocked = time.Now(), fileExists(formatBlockFileName(agentIndex))
			if err := json.NewEncoder(file).Encode(h); err != nil {
				return err
			}
		}
		fmt.Printf(`{"id":%q,"result":"%s at fence %d"}`+"\n", request.ID, request.Record.Name, request.Fence)
	}
	return input.Err()
}

// An executionLog tails heartbeatFile.
type executionLog struct {
	*testEnv
	file        *os.File
	partialLine []byte
	heartbeats  []heartbeat
	suspensions []agentSuspension
}

type agentSuspension struct {
	agentIndex         int
	startTime, endTime time.Time
}

func newExecutionLog(env *testEnv) *executionLog {
	file := must(os.Create(filepath.Join(env.Dir, heartbeatFile)))
	env.t.Cleanup(func() { file.Close() })
	return &executionLog{testEnv: env, file: file}
}

// readHeartbeats returns all heartbeats written so far.
func (l *executionLog) readHeartbeats() []heartbeat {
	text := slices.Concat(l.partialLine, must(io.ReadAll(l.file)))
	completeBytes := bytes.LastIndexByte(text, '\n') + 1
	l.heartbeats, l.partialLine = append(l.heartbeats, decodeLines[heartbeat](l.testEnv, string(text[:completeBytes]))...), text[completeBytes:]
	return l.heartbeats
}

// waitForHeartbeat returns the index of the first heartbeat, at or after startIndex, for which isSatisfied returns
// true.
func (l *executionLog) waitForHeartbeat(description string, startIndex int, isSatisfied func(heartbeat) bool) int {
	l.waitUntil(description, func() bool { return slices.ContainsFunc(l.readHeartbeats()[startIndex:], isSatisfied) })
	return startIndex + slices.IndexFunc(l.heartbeats[startIndex:], isSatisfied)
}

// blockAgent blocks an agent's executions until unblock is called. It returns the index of a heartbeat of a blocked
// execution.
func (l *executionLog) blockAgent(agentIndex int) (blockedIndex int, unblock func()) {
	startIndex := len(l.readHeartbeats())
	l.writeFile(formatBlockFileName(agentIndex), "")
	blockedIndex = l.waitForHeartbeat("a blocked execution", startIndex, func(h heartbeat) bool { return h.AgentIndex == agentIndex && h.IsBlocked })
	return blockedIndex, func() { l.requireNoError(os.Remove(filepath.Join(l.Dir, formatBlockFileName(agentIndex)))) }
}

// waitForReassignment returns once another agent has written heartbeatsPerExecution heartbeats for the blocked record.
func (l *executionLog) waitForReassignment(blockedIndex int) {
	blocked, index := l.heartbeats[blockedIndex], blockedIndex
	for range heartbeatsPerExecution {
		index = l.waitForHeartbeat("another agent to execute "+blocked.RecordID, index+1, func(h heartbeat) bool { return h.RecordID == blocked.RecordID && h.AgentIndex != blocked.AgentIndex })
	}
}

// checkOverlaps returns the fence of each record's last execution, and the number of executions that continued after a
// later one had started. Such an overlap is an error unless the stale execution's agent was suspended.
func checkOverlaps(heartbeats []heartbeat, suspensions []agentSuspension) (lastFence map[string]uint64, overlapCount int, err error) {
	// An agent may be suspended between its deadline check and the start of an execution.
	const resumeTolerance = 500 * time.Millisecond
	lastFence, staleExecutions := map[string]uint64{}, map[string]bool{}
	for _, h := range heartbeats {
		if h.Fence >= lastFence[h.RecordID] {
			lastFence[h.RecordID] = h.Fence
			continue
		}
		staleExecutions[fmt.Sprint(h.RecordID, " ", h.Fence)] = true
		if !slices.ContainsFunc(suspensions, func(suspension agentSuspension) bool {
			return suspension.agentIndex == h.AgentIndex && suspension.startTime.Before(h.Time) && h.StartTime.Before(suspension.endTime.Add(resumeTolerance))
		}) {
			return nil, 0, fmt.Errorf("an execution overlapped the one with fence %d, but its agent was not suspended: %+v", lastFence[h.RecordID], h)
		}
	}
	return lastFence, len(staleExecutions), nil
}

func TestOverlapIsAllowedOnlyForSuspendedAgent(t *testing.T) {
	unixTime := func(second int64) time.Time { return time.Unix(second, 0) }
	heartbeats := []heartbeat{
		{RecordID: "1/1", Fence: 1, AgentIndex: 0, StartTime: unixTime(10), Time: unixTime(10)},
		{RecordID: "1/1", Fence: 2, AgentIndex: 1, StartTime: unixTime(13), Time: unixTime(13)},
		{RecordID: "1/1", Fence: 1, AgentIndex: 0, StartTime: unixTime(10), Time: unixTime(14)},
	}
	for suspension, isAllowed := range map[agentSuspension]bool{
		{0, unixTime(11), unixTime(15)}: true,
		{1, unixTime(11), unixTime(15)}: false,
		{0, unixTime(5), unixTime(8)}:   false,
		{0, unixTime(15), unixTime(18)}: false,
	} {
		if _, _, err := checkOverlaps(heartbeats, []agentSuspension{suspension}); (err == nil) != isAllowed {
			t.Errorf("with %+v: %v", suspension, err)
		}
	}
}

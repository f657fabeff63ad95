package raftnode

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sluice/sluice/coordinator/internal/stall"
	"github.com/sluice/sluice/internal/atomicfile"
)

// newPaddedEntry returns an entry of size bytes that a listMachine records as name.
func newPaddedEntry(name string, size int) []byte {
	return append([]byte(name), bytes.Repeat([]byte{' '}, max(size-len(name), 0))...)
}

// listMachine records the first word of each entry. Like the real store, it has no write-ahead log: only
// Checkpoint and Restore write to disk.
type listMachine struct {
	dir string
	// applyMu is locked by a test to block Apply.
	applyMu      sync.Mutex
	stallMonitor stall.Monitor

	mu                sync.Mutex
	state             listState
	largestBatchBytes int
}

type listState struct {
	AppliedIndex uint64
	Names        []string
}

func openListMachine(dir string) *listMachine {
	m := &listMachine{dir: dir}
	if text, err := os.ReadFile(filepath.Join(dir, "list")); !errors.Is(err, fs.ErrNotExist) {
		must(0, errors.Join(err, json.Unmarshal(text, &m.state)))
	}
	must(0, os.MkdirAll(dir, 0o700))
	return m
}

func (m *listMachine) Apply(entries []Entry) (replies []any) {
	m.stallMonitor.Begin()
	m.applyMu.Lock()
	m.stallMonitor.End()
	defer m.applyMu.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	size := 0
	for _, e := range entries {
		if e.Index <= m.state.AppliedIndex || len(e.Data) == 0 {
			panic(fmt.Sprintf("entry %d of %d bytes came after entry %d", e.Index, len(e.Data), m.state.AppliedIndex))
		}
		name, _, _ := bytes.Cut(e.Data, []byte{' '})
		m.state = listState{e.Index, append(m.state.Names, string(name))}
		replies = append(replies, string(name))
		size += len(e.Data)
	}
	m.largestBatchBytes = max(m.largestBatchBytes, size)
	return replies
}

func (m *listMachine) GetAppliedIndex() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.AppliedIndex
}

func (m *listMachine) GetStallMonitor() *stall.Monitor { return &m.stallMonitor }

func (m *listMachine) listNames() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.state.Names)
}

func (m *listMachine) Checkpoint(dir string) (uint64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	path := filepath.Join(m.dir, "list")
	return m.state.AppliedIndex, errors.Join(atomicfile.WriteFile(path, must(json.Marshal(m.state)), 0o600), os.Mkdir(dir, 0o700), os.Link(path, filepath.Join(dir, "list")))
}

func (m *listMachine) Restore(dir string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	text, err := os.ReadFile(filepath.Join(dir, "list"))
	m.state = listState{}
	return errors.Join(err, json.Unmarshal(text, &m.state), atomicfile.WriteFile(filepath.Join(m.dir, "list"), text, 0o600))
}

func (m *listMachine) VerifyFile(path string) error {
	text, err := os.ReadFile(path)
	if err == nil && !json.Valid(text) {
		return errors.New("invalid JSON")
	}
	return err
}

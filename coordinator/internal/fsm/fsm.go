// Package fsm is the replicated state machine. It maintains the cluster clock, client
// sessions and versions, and dispatches each command to package lease or catalog. It
// periodically stores the changes of many entries, with the applied index, in one atomic commit.
package fsm

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm/catalog"
	"github.com/sluice/sluice/coordinator/internal/fsm/codec"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/kvstore"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
	"github.com/sluice/sluice/coordinator/internal/stall"
)

const (
	// Format is the version of the data format that this binary stores.
	Format = 1
	// CommandVersion is the newest version of log entries that this binary can apply. A
	// change to the behaviour of any command must increase it, and preserve the old
	// behaviour for older entries, or replicas would diverge during an upgrade.
	CommandVersion = lease.Version2
	// MaxClockAdvance bounds how far one entry advances the cluster clock,
	// so that a suspended leader does not expire every lease when it resumes.
	MaxClockAdvance = time.Second

	metaKey = "m"
)

// FSM implements raftnode.StateMachine.
type FSM struct {
	store        *kvstore.Store
	appliedIndex atomic.Uint64
	freedBytes   atomic.Int64

	mu sync.RWMutex
	// hasUncommittedChanges is true if entries were applied since the last commit to store.
	hasUncommittedChanges bool
	meta                  *fsmpb.Meta
	sessions              *sessionTable
	leases                *lease.Machine
	catalog               *catalog.Catalog
}

// New loads the state in store. Close closes store.
func New(store *kvstore.Store) (*FSM, error) {
	f := &FSM{store: store}
	return f, f.loadState()
}

func (f *FSM) loadState() error {
	f.meta, f.hasUncommittedChanges = &fsmpb.Meta{Format: Format, CommandVersion: 1}, false
	if stored := f.store.Get([]byte(metaKey)); stored != nil {
		if err := proto.Unmarshal(stored, f.meta); err != nil {
			return err
		}
	}
	if f.meta.Format > Format || f.meta.CommandVersion > CommandVersion {
		return fmt.Errorf("the state has format %d and command version %d, and this binary supports up to %d and %d: %w",
			f.meta.Format, f.meta.CommandVersion, Format, CommandVersion, raftnode.ErrNewerFormat)
	}
	f.sessions, f.leases, f.catalog = loadSessionTable(f.store), lease.Open(f.store), catalog.New(f.store)
	f.appliedIndex.Store(f.meta.AppliedIndex)
	return nil
}

// Commit writes all applied changes to the store, and returns the applied
// index. Apply defers that write, because the log can always be replayed.
func (f *FSM) Commit() uint64 {
	f.lockForWrite()
	defer f.mu.Unlock()
	if f.hasUncommittedChanges {
		f.commitLocked()
	}
	return f.meta.AppliedIndex
}

func (f *FSM) commitLocked() {
	f.leases.Flush()
	f.sessions.flushSessions()
	f.store.Set([]byte(metaKey), codec.Encode(f.meta))
	f.store.Commit()
	f.hasUncommittedChanges = false
}

// GetStallMonitor returns the monitor of the store's calls and of lockForWrite.
func (f *FSM) GetStallMonitor() *stall.Monitor { return f.store.GetStallMonitor() }

// lockForWrite acquires mu as a monitored operation, so that a reader that never returns is a stall.
func (f *FSM) lockForWrite() {
	f.GetStallMonitor().Begin()
	defer f.GetStallMonitor().End()
	f.mu.Lock()
}

// GetAppliedIndex returns the index of the last applied entry.
func (f *FSM) GetAppliedIndex() uint64 { return f.appliedIndex.Load() }

// GetCommandVersion returns the version that every member is known to support.
func (f *FSM) GetCommandVersion() uint32 {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.meta.CommandVersion
}

// TakeFreedBytes returns an estimate of the bytes deleted since the previous call.
func (f *FSM) TakeFreedBytes() int64 { return f.freedBytes.Swap(0) }

// Checkpoint writes a durable copy of the state to directory. The copy includes at least the entries up to appliedIndex.
func (f *FSM) Checkpoint(directory string) (appliedIndex uint64, err error) {
	appliedIndex = f.Commit()
	return appliedIndex, f.store.Checkpoint(directory)
}

// Restore replaces the state with the checkpoint in directory.
func (f *FSM) Restore(directory string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.store.Restore(directory); err != nil {
		return err
	}
	return f.loadState()
}

// Close commits the state and closes its store. No other call may be in progress.
func (f *FSM) Close() error {
	f.Commit()
	return f.store.Close()
}

package raftnode

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/atomicfile"
)

// formatVersion covers the files under DIR/raft and the checkpoint stream.
const formatVersion = 1

const identityKey = "SluiceIdentity"

// ErrNewerFormat means that a later release of Sluice wrote the data.
var ErrNewerFormat = errors.New("upgrade Sluice to open it")

func newFormatError(description string, version int) error {
	return fmt.Errorf("%s has format version %d, and this binary supports up to version %d: %w", description, version, formatVersion, ErrNewerFormat)
}

// CheckFormat rejects a data directory of a newer format, without modifying it. Open also checks the
// format, but only after the caller has opened the state machine.
func CheckFormat(dir string) error {
	path := filepath.Join(dir, "raft", "format")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return newCorruptFileError(path, "the content is not a version number")
	}
	if version > formatVersion {
		return newFormatError("the data directory "+dir, version)
	}
	return nil
}

// identity is stored in the log file, so that a node cannot lose its votes and keep its id. Saving the
// cluster id is the commit point of a join, a bootstrap or a restore.
type identity struct {
	NodeID    string `json:"node"`
	ClusterID string `json:"cluster"`
}

// storage is a node's open files, consistent with its state machine.
type storage struct {
	file      *boltFile
	log       *logStore
	stable    stableStore
	snapshots *snapshotStore
	nodeID    string

	mu        sync.Mutex
	clusterID string
}

// openStorage opens DIR/raft. Any later disk failure is passed to stopNode, which must cancel ctx.
func openStorage(ctx context.Context, dir string, machine StateMachine, stopNode func(error)) (*storage, error) {
	if err := CheckFormat(dir); err != nil {
		return nil, err
	}
	raftDir := filepath.Join(dir, "raft")
	if err := os.MkdirAll(filepath.Join(raftDir, "snapshots"), 0o700); err != nil {
		return nil, err
	}
	file, err := openBoltFile(filepath.Join(raftDir, "log.db"))
	if err != nil {
		return nil, err
	}
	s := &storage{file: file}
	if s.log, err = openLog(ctx, file, stopNode); err == nil {
		s.stable = stableStore{s.log}
		err = s.loadState(raftDir, machine, stopNode)
	}
	if err == nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *storage) loadState(raftDir string, machine StateMachine, stopNode func(error)) error {
	encodedIdentity, err := s.file.getValue(identityKey)
	if err != nil {
		return err
	}
	var id identity
	if encodedIdentity != nil {
		err = json.Unmarshal(encodedIdentity, &id)
	} else if _, lastIndex := s.log.getIndexRange(); lastIndex > 0 {
		err = s.file.newCorruptionError("the node's id is missing")
	}
	if err != nil {
		return err
	}
	s.nodeID, s.clusterID = id.NodeID, id.ClusterID
	if s.snapshots, err = openSnapshotStore(filepath.Join(raftDir, "snapshots"), machine.VerifyFile, stopNode); err != nil {
		return err
	}
	if id.ClusterID != "" {
		return s.recoverStateMachine(machine)
	}
	if machine.GetAppliedIndex() > 0 {
		return s.file.newCorruptionError("the state has applied entries, but there is no log")
	}
	return s.initialize(raftDir)
}

// initialize prepares a node that belongs to no cluster. It discards the remains of an interrupted
// bootstrap or restore, which no other node has observed.
func (s *storage) initialize(raftDir string) error {
	s.snapshots.release(s.snapshots.latest)
	s.snapshots.latest = nil
	if err := s.log.trimBefore(math.MaxUint64); err != nil {
		return err
	}
	if s.nodeID != "" {
		return s.stable.SetUint64([]byte(currentTermKey), 0)
	}
	if err := atomicfile.WriteFile(filepath.Join(raftDir, "format"), fmt.Appendln(nil, formatVersion), 0o600); err != nil {
		return err
	}
	dir := filepath.Dir(raftDir)
	if err := atomicfile.SyncDir(dir); err != nil {
		return err
	}
	_ = atomicfile.SyncDir(filepath.Dir(dir)) // if the parent is unreadable, this process did not just create dir in it
	s.nodeID = generateID()
	return s.saveClusterID("")
}

// recoverStateMachine restores machine if it is behind the latest snapshot. With NoSnapshotRestoreOnStart,
// Raft assumes that the snapshot is applied, but a follower can crash between saving a snapshot and
// restoring it.
func (s *storage) recoverStateMachine(machine StateMachine) error {
	firstIndex, lastKnownIndex := s.log.getIndexRange()
	if latest := s.snapshots.latest; latest != nil {
		if err := s.log.alignWithSnapshot(latest.Meta.Index, latest.Meta.Term); err != nil {
			return err
		}
		c := latest.getCheckpoint()
		if c.AppliedIndex > machine.GetAppliedIndex() {
			if err := c.writeTo(io.Discard, machine.VerifyFile); err != nil {
				return err
			}
			if err := machine.Restore(c.dir); err != nil {
				return fmt.Errorf("restore the snapshot in %s: %w", c.dir, err)
			}
		}
		lastKnownIndex = max(lastKnownIndex, c.AppliedIndex)
	} else if firstIndex > 1 {
		return newCorruptFileError(s.snapshots.dir, "the snapshot is missing")
	}
	if appliedIndex := machine.GetAppliedIndex(); appliedIndex > lastKnownIndex {
		return s.file.newCorruptionError("the log ends at entry %d, but the state has entry %d", lastKnownIndex, appliedIndex)
	}
	return nil
}

func (s *storage) getClusterID() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clusterID
}

// joinCluster saves clusterID after prepare succeeds. It does nothing if the node already belongs to a
// cluster.
func (s *storage) joinCluster(clusterID string, prepare func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clusterID != "" {
		return nil
	}
	if err := prepare(); err != nil {
		return err
	}
	return s.saveClusterID(clusterID)
}

func (s *storage) saveClusterID(clusterID string) error {
	text, _ := json.Marshal(identity{NodeID: s.nodeID, ClusterID: clusterID}) // strings cannot fail
	if err := s.file.setValue(identityKey, text); err != nil {
		return s.log.stopOnError(err)
	}
	s.clusterID = clusterID
	return nil
}

func (s *storage) close() error {
	if s.log != nil {
		s.log.writeMu.Lock() // waits for a pending append
		defer s.log.writeMu.Unlock()
	}
	return s.file.db.Close()
}

func generateID() string {
	var id [8]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

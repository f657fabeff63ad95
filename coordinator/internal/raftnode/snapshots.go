package raftnode

// Raft's FileSnapshotStore copies the whole state each time. Here a snapshot is a checkpoint of hard links,
// which is serialized only when a follower needs it. Each snapshot has a directory, which is valid once its
// meta file exists:
//
//	snapshots/ID/files/  the checkpoint
//	snapshots/ID/meta    Raft's metadata and the manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/sluice/sluice/internal/atomicfile"
)

var errSuperseded = errors.New("this node already has a newer snapshot")

// snapshotStore is a raft.SnapshotStore that retains the latest snapshot, and an older one only while it
// has readers. A slow reader therefore blocks nothing.
type snapshotStore struct {
	dir      string
	stopNode func(error)
	verifier fileVerifier

	mu     sync.Mutex
	latest *snapshot // nil until the first snapshot
}

type snapshot struct {
	Meta     raft.SnapshotMeta `json:"raft"`
	Manifest manifest          `json:"manifest"`

	dir      string
	refCount int // one for each reader, and one for the store while this is the latest
}

func (s *snapshot) getCheckpoint() checkpoint {
	if s == nil {
		return checkpoint{}
	}
	return checkpoint{filepath.Join(s.dir, "files"), s.Manifest}
}

// openSnapshotStore finds the latest snapshot in dir, and removes everything else, such as incomplete
// snapshots.
func openSnapshotStore(dir string, verifier fileVerifier, stopNode func(error)) (*snapshotStore, error) {
	dirEntries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	store := &snapshotStore{dir: dir, stopNode: stopNode, verifier: verifier}
	for _, dirEntry := range dirEntries {
		if !dirEntry.IsDir() {
			continue
		}
		s := &snapshot{dir: filepath.Join(dir, dirEntry.Name()), refCount: 1}
		path := filepath.Join(s.dir, "meta")
		checksummed, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if text, ok := verifyChecksum(checksummed); !ok || json.Unmarshal(text, s) != nil {
			return nil, newCorruptFileError(path, "checksum mismatch")
		}
		if store.latest == nil || s.Meta.Index > store.latest.Meta.Index {
			store.latest = s
		}
	}
	for _, dirEntry := range dirEntries {
		if path := filepath.Join(dir, dirEntry.Name()); store.latest == nil || path != store.latest.dir {
			if err := os.RemoveAll(path); err != nil {
				return nil, err
			}
		}
	}
	return store, nil
}

// acquireLatest returns the latest snapshot or nil. Its files are retained until release.
func (st *snapshotStore) acquireLatest() *snapshot {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.latest != nil {
		st.latest.refCount++
	}
	return st.latest
}

func (st *snapshotStore) release(s *snapshot) {
	if s == nil {
		return
	}
	st.mu.Lock()
	s.refCount--
	isUnreferenced := s.refCount == 0
	st.mu.Unlock()
	if isUnreferenced {
		_ = os.RemoveAll(s.dir) // openSnapshotStore removes any remainder
	}
}

// getLatestIndex returns the last index that the latest snapshot covers, or 0.
func (st *snapshotStore) getLatestIndex() uint64 {
	if list, _ := st.List(); len(list) > 0 {
		return list[0].Index
	}
	return 0
}

func (st *snapshotStore) List() ([]*raft.SnapshotMeta, error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.latest == nil {
		return nil, nil
	}
	return []*raft.SnapshotMeta{&st.latest.Meta}, nil
}

func (st *snapshotStore) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	s := st.acquireLatest()
	if s == nil || s.Meta.ID != id {
		st.release(s)
		return nil, nil, errSuperseded
	}
	return &s.Meta, &snapshotSource{store: st, snapshot: s}, nil
}

// snapshotSource is an open snapshot. The transport copies it with WriteTo, and the state machine restores
// from its directory.
type snapshotSource struct {
	store     *snapshotStore
	snapshot  *snapshot
	closeOnce sync.Once
}

func (src *snapshotSource) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }

func (src *snapshotSource) WriteTo(w io.Writer) (int64, error) {
	if err := src.store.streamCheckpoint(src.snapshot.getCheckpoint(), w); err != nil {
		return 0, err
	}
	return src.snapshot.Meta.Size, nil
}

func (src *snapshotSource) Close() error {
	src.closeOnce.Do(func() { src.store.release(src.snapshot) })
	return nil
}

// streamCheckpoint writes c to w. It stops the node if c is corrupt, because its files are hard links to
// the live state's.
func (st *snapshotStore) streamCheckpoint(c checkpoint, w io.Writer) error {
	return st.stopIfCorrupt(c.writeTo(w, st.verifier))
}

func (st *snapshotStore) stopIfCorrupt(err error) error {
	if errors.Is(err, ErrCorrupt) {
		st.stopNode(err)
	}
	return err
}

func (st *snapshotStore) Create(version raft.SnapshotVersion, index, term uint64, configuration raft.Configuration, configurationIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	sink, err := st.createSink()
	if err != nil {
		return nil, err
	}
	sink.snapshot.Meta = raft.SnapshotMeta{Version: version, Index: index, Term: term, Configuration: configuration, ConfigurationIndex: configurationIndex}
	return sink, nil
}

func (st *snapshotStore) createSink() (*snapshotSink, error) {
	s := &snapshot{dir: filepath.Join(st.dir, generateID()), refCount: 1}
	return &snapshotSink{store: st, snapshot: s}, st.stopOnError(os.Mkdir(s.dir, 0o700))
}

// stopOnError stops the node if err is not nil. Without snapshots, the log would fill the disk.
func (st *snapshotStore) stopOnError(err error) error {
	if err != nil {
		err = fmt.Errorf("save a snapshot: %w", err)
		st.stopNode(err)
	}
	return err
}

// snapshotSink is an incomplete snapshot, which createCheckpoint or ReadFrom fills.
type snapshotSink struct {
	store    *snapshotStore
	snapshot *snapshot
}

func (sink *snapshotSink) ID() string { return filepath.Base(sink.snapshot.dir) }

func (sink *snapshotSink) Write([]byte) (int, error) { return 0, errors.ErrUnsupported }

// createCheckpoint checkpoints machine. It calls getTerm afterwards, because entries are applied
// concurrently.
func (sink *snapshotSink) createCheckpoint(machine StateMachine, term func() uint64) error {
	previous := sink.store.acquireLatest()
	defer sink.store.release(previous)
	c := sink.snapshot.getCheckpoint()
	appliedIndex, err := machine.Checkpoint(c.dir)
	if err == nil {
		c.manifest = manifest{Format: formatVersion, AppliedIndex: appliedIndex, Term: term()}
		err = c.scanFiles(previous.getCheckpoint(), sink.store.verifier)
	}
	sink.snapshot.Manifest = c.manifest
	return err
}

// ReadFrom receives the leader's stream from Raft's io.Copy. An invalid stream is rejected without stopping
// the node, and the leader resends it.
func (sink *snapshotSink) ReadFrom(r io.Reader) (int64, error) {
	c, err := readCheckpoint(r, sink.snapshot.getCheckpoint().dir)
	if err == nil {
		err = sink.store.verifier.checkReceivedFiles(c)
	}
	if isIOError(err) {
		return 0, sink.store.stopOnError(err)
	} else if err != nil {
		return 0, err
	}
	sink.snapshot.Manifest = c.manifest
	return c.countStreamBytes(), nil
}

func (sink *snapshotSink) Cancel() error { return os.RemoveAll(sink.snapshot.dir) }

// Close makes the snapshot the latest. It rejects a snapshot that an install has superseded, which would
// otherwise move Raft's last snapshot index backwards.
func (sink *snapshotSink) Close() error {
	st, s := sink.store, sink.snapshot
	s.Meta.ID, s.Meta.Size = sink.ID(), s.Manifest.countStreamBytes()
	text, err := json.Marshal(s)
	if err == nil {
		err = errors.Join(atomicfile.WriteFile(filepath.Join(s.dir, "meta"), appendChecksum(text), 0o600), atomicfile.SyncDir(st.dir))
	}
	if err != nil {
		return st.stopOnError(err)
	}
	st.mu.Lock()
	if st.latest != nil && st.latest.Meta.Index > s.Meta.Index {
		err = errSuperseded
	} else {
		s, st.latest = st.latest, s
	}
	st.mu.Unlock()
	st.release(s)
	return err
}

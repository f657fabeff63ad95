package watcher

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/atomicfile"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A writer's handle survives the rename of its file, so a sender that was not detected can still
// write to done/. Each file there has a checkpoint, which watchers compare with it for monitorDuration.
// A mismatch recreates the run's work directory, and the holder of the run's claim then fails the run.
const (
	checkpointDirectory = stateDirectory + "/checkpoints"
	// modifiedMarker is the mismatched checkpoint, within a recreated work directory.
	modifiedMarker = "modified"

	monitorDuration  = 24 * time.Hour
	monitorInterval  = time.Second // between passes over the checkpoints
	monitorBatchSize = 100         // checkpoints for each poll, so that a pass does not delay new files
)

// A checkpoint describes a file as its run read it. It is stored on disk: a change here needs a migration.
type checkpoint struct {
	RunID, Name string
	Path        string // relative to the inbox
	Size        int64
	ModTime     time.Time
	SHA256      string
	ExpireTime  time.Time
}

// isModified compares the file at path with c. It hashes the file only if nothing but
// the modification time differs, and updates c.ModTime if the content is the same.
func (c *checkpoint) isModified(path string) (bool, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return false, err
	} else if info.Size() != c.Size || info.ModTime().Equal(c.ModTime) {
		return info.Size() != c.Size, nil
	}
	sha256, err := hashFile(path)
	if err != nil {
		return false, err
	} else if sha256 == c.SHA256 {
		c.ModTime = info.ModTime()
	}
	return sha256 != c.SHA256, nil
}

func (a *attempt) newCheckpoint() *checkpoint {
	f := a.file
	return &checkpoint{RunID: f.Id, Name: f.Name, Path: f.Path, Size: f.Size, ModTime: a.state.ModTime, SHA256: f.Sha256, ExpireTime: time.Now().Add(monitorDuration)}
}

// getCheckpointPath depends only on the archived path, so a file that reuses a path replaces the old checkpoint.
func (in *inbox) getCheckpointPath(c *checkpoint) string {
	return in.joinPath(checkpointDirectory, hashName(c.Path))
}

func (in *inbox) writeCheckpoint(c *checkpoint) error {
	text, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(in.getCheckpointPath(c), text, 0o666)
}

func readCheckpoint(path string) (*checkpoint, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	c := new(checkpoint)
	if err := json.Unmarshal(text, c); err != nil {
		return nil, fmt.Errorf("invalid checkpoint %s: %w", path, err)
	}
	return c, nil
}

// A modificationMonitor makes repeated passes over the checkpoints of an inbox.
type modificationMonitor struct {
	inbox        *inbox
	pending      []fs.DirEntry // the remainder of the current pass
	nextPassTime time.Time
}

// verifyNextBatch continues the current pass, or starts one if it is due.
func (m *modificationMonitor) verifyNextBatch() (err error) {
	if len(m.pending) == 0 && time.Now().After(m.nextPassTime) {
		m.nextPassTime = time.Now().Add(monitorInterval)
		m.pending, err = os.ReadDir(m.inbox.joinPath(checkpointDirectory))
	}
	batch := m.pending[:min(len(m.pending), monitorBatchSize)]
	m.pending = m.pending[len(batch):]
	return errors.Join(err, m.verifyEntries(batch))
}

// verifyAll makes a whole pass.
func (m *modificationMonitor) verifyAll() error {
	entries, err := os.ReadDir(m.inbox.joinPath(checkpointDirectory))
	return errors.Join(err, m.verifyEntries(entries))
}

func (m *modificationMonitor) verifyEntries(entries []fs.DirEntry) (err error) {
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") { // a temporary file
			continue
		}
		// ErrNotExist and errNameInUse mean that another watcher acted first.
		cause := m.verifyCheckpoint(m.inbox.joinPath(checkpointDirectory, entry.Name()))
		if !errors.Is(cause, fs.ErrNotExist) && !errors.Is(cause, errNameInUse) {
			err = errors.Join(err, cause)
		}
	}
	return err
}

func (m *modificationMonitor) verifyCheckpoint(checkpointPath string) error {
	c, err := readCheckpoint(checkpointPath)
	if err != nil {
		return err
	}
	modTime := c.ModTime
	isModified, err := c.isModified(m.inbox.joinPath(c.Path))
	switch {
	case isModified:
		return m.reopenRun(c)
	case errors.Is(err, fs.ErrNotExist), time.Now().After(c.ExpireTime):
		return os.Remove(checkpointPath)
	case !c.ModTime.Equal(modTime):
		return m.inbox.writeCheckpoint(c)
	}
	return err
}

// reopenRun moves c into a new work directory for its run. While a run of the same name is in
// progress it does nothing, because that run may have reused the path and not yet replaced c.
func (m *modificationMonitor) reopenRun(c *checkpoint) error {
	in, r := m.inbox, run{id: c.RunID, nameHash: hashName(c.Name)}
	if runs, err := in.listRuns(); err != nil || slices.ContainsFunc(runs, r.hasSameName) {
		return err
	}
	if current, err := readCheckpoint(in.getCheckpointPath(c)); err != nil || current.RunID != c.RunID {
		return err
	}
	if err := in.reserveName(r); err != nil {
		return err
	}
	if err := atomicfile.SyncDir(in.joinPath(workDirectory)); err != nil {
		return err
	}
	if err := os.Rename(in.getCheckpointPath(c), filepath.Join(in.getWorkDirectory(r), modifiedMarker)); err != nil {
		return err
	}
	return atomicfile.SyncDir(in.getWorkDirectory(r))
}

func (a *attempt) markModified() {
	a.markFailed(fmt.Errorf("%s was modified after its %d bytes were read, so its targets may hold incomplete rows; delete those rows, then retry it with --again", a.file.Name, a.file.Size))
	a.file.Modified, a.file.RequiresAgain, a.file.RowSample = true, true, nil
}

// failReopenedRun fails a done or duplicate run, and moves its file from done/ to error/.
func (a *attempt) failReopenedRun(ctx context.Context, ended *pb.File) error {
	a.file = ended
	a.markModified()
	errorPath, err := a.archiveFile(a.inbox.joinPath(doneDirectory, path.Base(ended.Path)), errorDirectory, truncateText(ended.Name, maxNameBytes), "input")
	if err == nil {
		a.file.Path = errorPath
	} else if !errors.Is(err, fs.ErrNotExist) { // the run fails even if its file has just been deleted
		return err
	}
	// With no plan, the sample stays unknown, and the run conflicts with every other file of its name.
	if a.compilePlan(ended) == nil {
		if a.file.RowSample, err = a.sampleRows(ctx, a.inbox.joinPath(a.file.Path)); err != nil {
			return err
		}
	}
	if err := a.writeErrorReport(); err != nil {
		return err
	}
	return a.recordEnd(ctx)
}

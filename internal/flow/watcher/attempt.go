package watcher

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/atomicfile"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/history"
	"github.com/sluice/sluice/internal/flow/target"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// An attempt is the work on a run under one claim.
type attempt struct {
	*watcher
	run
	claim claim

	file  *pb.File
	state runState
	plan  *flow.Plan // nil if no route matched
}

// runState is the content of the state file, which exists once the run is committed.
// It is stored on disk: a change here needs a migration.
type runState struct {
	File    []byte    // a serialized pb.File without its definitions, which are read only from the history
	Fence   uint64    // the fencing token of the attempt that staged the rows
	Now     time.Time // Plan.Now, with the UTC offset of that attempt
	Rows    []int64   // the staged row count of each sink
	ModTime time.Time // the input's modification time when it was read; zero in data format 1
}

const stateFile = "state.json"

func (a *attempt) joinPath(elements ...string) string {
	return filepath.Join(a.inbox.getWorkDirectory(a.run), filepath.Join(elements...))
}

// finishRun resumes a run from its last durable step and ends it. After an error, a later attempt can resume it.
func (a *attempt) finishRun(ctx context.Context) error {
	if err := a.fenceWorkDirectory(); err != nil {
		return err
	}
	recorded, err := a.backend.Get(ctx, a.id)
	if err != nil && !errors.Is(err, apierror.NotFound) {
		return err
	}
	if history.HasEnded(recorded) {
		if _, err := os.Lstat(a.joinPath(modifiedMarker)); err == nil && recorded.State != pb.FileState_FILE_STATE_FAILED {
			return a.failReopenedRun(ctx, recorded)
		}
		return a.returnInputToInbox()
	}
	isCommitted, err := a.loadState(recorded)
	if err != nil {
		return err
	}
	if !isCommitted {
		name, err := a.findInput(ctx, recorded)
		if name == "" || err != nil {
			return err
		}
		if err := a.prepareRun(ctx, name); err != nil {
			return err
		}
	}
	if !history.HasEnded(a.file) {
		if err := a.deliverOutputs(ctx); err != nil {
			return err
		}
	}
	return a.archiveRun(ctx)
}

// fenceWorkDirectory renames the run's work directory, if it exists, to include this claim's fencing token.
func (a *attempt) fenceWorkDirectory() error {
	runs, err := a.inbox.listRuns()
	if err != nil {
		return err
	}
	index := slices.IndexFunc(runs, func(r run) bool { return r.id == a.id })
	if index < 0 {
		a.fence = a.claim.getFence(0)
		return nil
	}
	if a.fence = a.claim.getFence(runs[index].fence); a.fence <= runs[index].fence {
		return fmt.Errorf("another watcher has claimed the run: its fence is %d, and this watcher's is %d", runs[index].fence, a.fence)
	}
	if err := os.Rename(a.inbox.getWorkDirectory(runs[index]), a.joinPath()); err != nil {
		return err
	}
	a.onStep()
	return atomicfile.SyncDir(a.inbox.joinPath(workDirectory))
}

func (a *attempt) loadState(recorded *pb.File) (isCommitted bool, err error) {
	text, err := os.ReadFile(a.joinPath(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	a.file = new(pb.File)
	if err == nil {
		err = json.Unmarshal(text, &a.state)
	}
	if err == nil {
		err = proto.Unmarshal(a.state.File, a.file)
	}
	switch {
	case err != nil:
		return false, fmt.Errorf("cannot read %s: %w", a.joinPath(stateFile), err)
	case recorded == nil || recorded.Name != a.file.Name || a.file.Id != a.id:
		return false, fmt.Errorf("%s belongs to a different file history; finish it with the cluster or the --defs mode that started it", a.joinPath())
	}
	if err := a.compilePlan(recorded); err != nil && !history.HasEnded(a.file) {
		return false, err
	}
	return true, nil
}

// compilePlan compiles the definitions that the history stored for the run.
func (a *attempt) compilePlan(recorded *pb.File) (err error) {
	a.plan, err = flow.ParsePlan(recorded.Definitions, recorded.Name, a.state.Now)
	return err
}

// commitState saves the state of a run that may have failed. A failed run needs a row sample, which identifies corrections.
func (a *attempt) commitState(ctx context.Context) (err error) {
	if a.file.State == pb.FileState_FILE_STATE_FAILED && a.file.RowSample == nil {
		if a.file.RowSample, err = a.sampleRows(ctx, a.joinPath(inputDirectory, a.file.Name)); err != nil {
			return err
		}
	}
	return a.saveState()
}

func (a *attempt) saveState() (err error) {
	a.onStep()
	defer a.onStep()
	if a.state.File, err = proto.Marshal(a.file); err != nil {
		return err
	}
	text, err := json.Marshal(a.state)
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(a.joinPath(stateFile), text, 0o666)
}

// findInput returns the name of the run's input file, restoring it first for a retry. It returns ""
// if the move into the work directory was interrupted, or if it failed the run because the file is missing.
func (a *attempt) findInput(ctx context.Context, recorded *pb.File) (string, error) {
	entries, err := os.ReadDir(a.joinPath(inputDirectory))
	switch {
	case len(entries) > 0:
		return entries[0].Name(), atomicfile.SyncDir(a.joinPath(inputDirectory))
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", err
	case recorded == nil:
		return "", nil
	}
	failure := errors.New("the file is missing from the work directory")
	if recorded.State == pb.FileState_FILE_STATE_WAITING {
		if failure, err = a.restoreInput(ctx, recorded); err != nil {
			return "", err
		} else if failure == nil {
			return recorded.Name, nil
		}
	}
	if err := a.claim.checkHeld(); err != nil {
		return "", err
	}
	a.file, recorded.DeliveryId = recorded, ""
	a.markFailed(fmt.Errorf("cannot run %s: %w; drop the file into the inbox again", recorded.Name, failure))
	return "", a.recordEnd(ctx)
}

// returnInputToInbox moves any input that remains in the work directory of an ended run to the inbox, so that no file is deleted.
func (a *attempt) returnInputToInbox() error {
	entries, _ := os.ReadDir(a.joinPath(inputDirectory))
	for _, entry := range entries {
		move := target.Move{From: a.joinPath(inputDirectory, entry.Name()), To: a.inbox.joinPath(entry.Name()), OnExisting: flow.OnExistingError, JournalPath: a.joinPath("back")}
		if _, err := move.Execute(); err != nil {
			return err
		}
	}
	return nil
}

// removeWorkDirectory deletes the work directory. It fails if that still holds an input file.
func (a *attempt) removeWorkDirectory() error {
	if err := os.Remove(a.joinPath(inputDirectory)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	a.onStep()
	return os.RemoveAll(a.joinPath())
}

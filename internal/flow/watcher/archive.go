package watcher

import (
	"context"
	"fmt"
	"os"
	"path"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/atomicfile"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/history"
	"github.com/sluice/sluice/internal/flow/target"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// maxNameBytes leaves space for a number and a suffix within the usual limit of 255 bytes.
const maxNameBytes = 220

// archiveRun moves the input and its rejects to done/ or error/, and ends the run in the history.
func (a *attempt) archiveRun(ctx context.Context) (err error) {
	if a.plan != nil {
		a.newStage().RemoveStagingDirectories(a.id + "-")
	}
	f, directory := a.file, doneDirectory
	if f.State == pb.FileState_FILE_STATE_FAILED {
		directory = errorDirectory
	}
	if f.Rejected > 0 {
		if f.RejectsPath, err = a.archiveFile(a.newStage().GetRejectsPath(), errorDirectory, target.FormatRejectsName(truncateText(f.Name, maxNameBytes)), "rejects"); err != nil {
			return err
		}
	}
	if f.Path, err = a.archiveFile(a.joinPath(inputDirectory, f.Name), directory, truncateText(f.Name, maxNameBytes), "input"); err != nil {
		return err
	}
	if directory == errorDirectory {
		err = a.writeErrorReport()
	} else {
		err = a.inbox.writeCheckpoint(a.newCheckpoint())
	}
	if err != nil {
		return err
	}
	return a.recordEnd(ctx)
}

// archiveFile moves a file into a subdirectory of the inbox under an unused name, and returns its
// path relative to the inbox. step names the move within the work directory, which makes it idempotent.
func (a *attempt) archiveFile(from, directory, name, stepName string) (string, error) {
	a.onStep()
	if err := os.MkdirAll(a.inbox.joinPath(directory), 0o777); err != nil {
		return "", err
	}
	name, err := target.Move{From: from, To: a.inbox.joinPath(directory, name), OnExisting: flow.OnExistingNumber, JournalPath: a.joinPath(stepName + ".name")}.Execute()
	return path.Join(directory, name), err
}

func (a *attempt) writeErrorReport() error {
	f, temporaryPath := a.file, a.joinPath("note")
	if _, err := os.Lstat(temporaryPath + ".name"); err != nil {
		var report strings.Builder
		fmt.Fprintf(&report, "%s failed: %s\n", f.Name, f.Error)
		if f.RejectsPath != "" {
			fmt.Fprintf(&report, "Its rejected rows are in %s.\n", path.Base(f.RejectsPath))
		}
		for _, o := range f.Outputs {
			fmt.Fprintf(&report, "Target %s has its rows (%d in %s).\n", o.Target, o.Rows, o.Place)
		}
		retryCommand := "sluice file retry " + f.Id + a.formatInboxFlag()
		switch {
		case f.RequiresAgain:
			fmt.Fprintf(&report, "To deliver this file to every target, run: %s --again\n", retryCommand)
		case history.HasDeliveredRows(f):
			fmt.Fprintf(&report, "To deliver the unchanged file to the remaining targets, run: %s\n", retryCommand)
			fmt.Fprintln(&report, "If you edit the file, delete the rows listed above and add --again, which delivers to every target.")
		default:
			fmt.Fprintf(&report, "After a fix, drop it into the inbox again, or run: %s\n", retryCommand)
		}
		if err := atomicfile.WriteFile(temporaryPath, []byte(report.String()), 0o666); err != nil {
			return err
		}
	}
	_, err := a.archiveFile(temporaryPath, errorDirectory, path.Base(f.Path)+".error.txt", "note")
	return err
}

func (a *attempt) formatInboxFlag() string {
	if a.backend.getQueueClient() == nil {
		return " --inbox " + a.inbox.path
	}
	return ""
}

func (a *attempt) recordEnd(ctx context.Context) error {
	a.onStep()
	a.file.FinishTime = timestamppb.Now()
	ended, err := a.backend.recordRun(ctx, a.file)
	if err == nil && a.OnRunEnded != nil {
		a.OnRunEnded(ended)
	}
	a.onStep()
	return err
}

package watcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/internal/atomicfile"
	"github.com/sluice/sluice/internal/flow/history"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// restoreInput copies a retry's file from done/ or error/ into its work directory.
// failure is why the run must fail; err is an error after which it is attempted again.
func (a *attempt) restoreInput(ctx context.Context, retry *pb.File) (failure, err error) {
	if filepath.Base(retry.Name) != retry.Name {
		return errors.New("the name contains a path separator"), nil
	}
	earlier, err := a.backend.Get(ctx, retry.EarlierId)
	if errors.Is(err, apierror.NotFound) {
		return err, nil
	} else if err != nil {
		return nil, err
	}
	copyPath := a.joinPath("copy")
	_ = os.Remove(copyPath) // a copy that a crash left would keep reserveName from removing the directory
	if err := a.inbox.reserveName(a.run); err != nil {
		return nil, err
	}
	if failure = a.copyArchivedFile(retry.Path, copyPath); failure != nil {
		return failure, nil
	}
	sha256, failure := hashFile(copyPath)
	if failure == nil && sha256 != earlier.Sha256 {
		failure, err = a.checkEditedFile(ctx, earlier, sha256)
	}
	if failure != nil || err != nil {
		return failure, err
	}
	if a.settledInfo, err = os.Stat(copyPath); err != nil {
		return nil, err
	}
	return nil, errors.Join(os.Rename(copyPath, a.joinPath(inputDirectory, retry.Name)), atomicfile.SyncDir(a.inbox.joinPath(workDirectory)))
}

func (a *attempt) copyArchivedFile(archivePath, copyPath string) error {
	source, err := os.OpenInRoot(a.inbox.path, archivePath)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	destination, err := os.OpenFile(copyPath, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, info.Mode().Perm()|0o200)
	if err != nil {
		return err
	}
	_, err = io.Copy(destination, source)
	return errors.Join(err, destination.Sync(), destination.Close())
}

// checkEditedFile accepts an archived file whose hash differs from that of its run only as
// the correction of a failure. Once an archived file is deleted, a later file can take its path.
func (a *attempt) checkEditedFile(ctx context.Context, earlier *pb.File, sha256 string) (failure, err error) {
	if earlier.State != pb.FileState_FILE_STATE_FAILED {
		return fmt.Errorf("%s is not the file of run %s (its SHA-256 is %.12s, expected %.12s)", earlier.Path, earlier.Id, sha256, earlier.Sha256), nil
	}
	request := &pb.ListFilesRequest{States: []pb.FileState{pb.FileState_FILE_STATE_FAILED}}
	for {
		page, err := a.backend.List(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, f := range page.Files {
			if f.Id <= earlier.Id {
				return nil, nil
			} else if f.InboxId == earlier.InboxId && f.Path == earlier.Path && history.HasStarted(f) {
				return fmt.Errorf("%s is not the file of run %s (the later run %s stored its file at that path)", earlier.Path, earlier.Id, f.Id), nil
			}
		}
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return nil, nil
		}
	}
}

package watcher

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/data/table/sqltable/sqlwriter"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/history"
	"github.com/sluice/sluice/internal/flow/mapping"
	"github.com/sluice/sluice/internal/flow/target"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// prepareRun reads the file and commits the run: as staged for delivery, as failed, or as a duplicate.
func (a *attempt) prepareRun(ctx context.Context, name string) error {
	source := a.joinPath(inputDirectory, name)
	for {
		if err := a.waitUntilSettled(ctx, source); err != nil {
			return err
		}
		failure, err := a.startRun(ctx, source)
		if err != nil {
			return err
		}
		a.onStep()
		if failure == nil && a.file.State == pb.FileState_FILE_STATE_RUNNING {
			failure = a.stageRows(ctx, source)
		}
		if isTransient(ctx, failure) {
			return failure
		}
		if a.inbox.probeWriter(source) == writerPresent {
			return errOpenForWriting
		}
		if info, _ := os.Lstat(source); !isUnchanged(a.settledInfo, info) {
			a.Logger.Info("the file changed while it was read, so it will be read again", "file", name)
			continue
		}
		if failure != nil {
			a.markFailed(failure)
		}
		if err := a.claim.checkHeld(); err != nil {
			return err
		}
		return a.commitState(ctx)
	}
}

// waitUntilSettled waits for a writer that opened the file before it was renamed into the work directory.
func (a *attempt) waitUntilSettled(ctx context.Context, source string) error {
	for {
		settleTime, err := a.inbox.getSettleTime(source)
		if err != nil {
			return err
		}
		info, err := os.Lstat(source)
		if err != nil || isUnchanged(a.settledInfo, info) {
			return err
		}
		if a.settledInfo == nil { // a resumed run, whose file settled in the inbox
			settleTime = a.SettleTime
		}
		a.settledInfo = info
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(settleTime):
		}
	}
}

// startRun records the run in the history and compiles its plan.
// failure is why the run must fail; err is an error after which it is attempted again.
func (a *attempt) startRun(ctx context.Context, source string) (failure, err error) {
	ds, version, err := a.backend.loadDefinitions(ctx)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	update := &pb.File{
		Id: a.id, Name: filepath.Base(source), State: pb.FileState_FILE_STATE_RUNNING, Size: a.settledInfo.Size(),
		Inbox: strings.ToValidUTF8(a.inbox.path, "_"), InboxId: a.inbox.id, Version: version, StartTime: timestamppb.New(now),
	}
	plan, planErr := ds.Plan(update.Name, now)
	if planErr == nil {
		update.Route, update.Definitions = plan.Route, plan.FormatDefinitions()
	}
	update.Sha256, failure = hashFile(source)
	if a.file, err = a.backend.recordRun(ctx, update); err != nil {
		return nil, err
	}
	a.state = runState{Fence: a.fence, Now: a.file.StartTime.AsTime().Local(), ModTime: a.settledInfo.ModTime()}
	switch {
	case failure != nil || a.file.State != pb.FileState_FILE_STATE_RUNNING:
	case a.file.Definitions == "" && planErr != nil:
		failure = planErr
	default:
		failure = a.compilePlan(a.file)
	}
	if failure == nil && a.file.State == pb.FileState_FILE_STATE_RUNNING && a.file.SampleRequired {
		if update.RowSample, err = a.sampleRows(ctx, source); err != nil {
			return nil, err
		}
		if a.file, err = a.backend.recordRun(ctx, update); err != nil {
			return nil, err
		}
	}
	a.file.Definitions = ""
	return failure, nil
}

// sampleRows returns the row sample of the file at path, which is empty if the run has no plan.
func (a *attempt) sampleRows(ctx context.Context, path string) (*pb.RowSample, error) {
	if a.plan == nil {
		return new(pb.RowSample), nil
	}
	return mapping.SampleRows(ctx, a.plan, path)
}

func hashFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the file: %w", errors.Unwrap(err))
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	return hex.EncodeToString(sum.Sum(nil)), err
}

func (a *attempt) newStage() *target.Stage {
	return &target.Stage{Plan: a.plan, OutputDirectory: a.OutputDirectory, WorkDirectory: a.joinPath(), AttemptID: fmt.Sprintf("%s-%d", a.id, a.state.Fence)}
}

// isPending reports whether neither this run nor an earlier one with the same content has delivered to sink.
func (a *attempt) isPending(sink *flow.Sink) bool {
	return !slices.ContainsFunc(a.file.Outputs, func(o *pb.FileOutput) bool { return o.Target == sink.Name })
}

func (a *attempt) stageRows(ctx context.Context, source string) error {
	stage := a.newStage()
	for i := range a.plan.Sinks {
		if sink := &a.plan.Sinks[i]; a.isPending(sink) {
			if err := stage.CheckSink(sink, a.backend.getQueueClient()); err != nil {
				return err
			}
		}
	}
	staged, err := stage.Write(ctx, source, a.backend.newRunner(a.file, a.Logger), a.isPending)
	if err != nil {
		return err
	}
	a.file.Rows, a.file.Rejected, a.state.Rows = staged.RowCount, staged.RejectedCount, staged.SinkRowCounts
	for _, r := range staged.Rejects {
		a.file.Rejects = append(a.file.Rejects, &pb.FileReject{Line: r.Line, Field: truncateText(r.Field, history.MaxFieldBytes), Cause: truncateText(r.Cause, history.MaxCauseBytes)})
	}
	for _, warning := range staged.Warnings {
		a.file.Notes = append(a.file.Notes, truncateMessage(warning))
	}
	return staged.CheckRejectLimit(a.plan)
}

// isTransient reports whether err is independent of the file and its definitions, so that a later attempt may succeed.
func isTransient(ctx context.Context, err error) bool {
	if err == nil {
		return false
	}
	response, isRPCError := status.FromError(err)
	return ctx.Err() != nil || errors.Is(err, sqlwriter.ErrUnavailable) || errors.Is(err, target.ErrNotStaged) ||
		isRPCError && response.Code() != codes.InvalidArgument && response.Code() != codes.AlreadyExists
}

func (a *attempt) markFailed(cause error) {
	a.file.State, a.file.Error = pb.FileState_FILE_STATE_FAILED, truncateMessage(cause.Error())
}

// truncateMessage limits text to the size that the history stores.
func truncateMessage(text string) string { return truncateText(text, 4<<10) }

func truncateText(text string, maxBytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), maxBytes)], "")
}

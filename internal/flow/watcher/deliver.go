package watcher

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// deliverOutputs delivers to the pending targets. Tables and queues come
// first, because they can reject rows and a published file cannot be rolled back.
func (a *attempt) deliverOutputs(ctx context.Context) error {
	if len(a.state.Rows) != len(a.plan.Sinks) {
		return fmt.Errorf("%s has row counts for %d targets, but the run's definitions have %d", a.joinPath(stateFile), len(a.state.Rows), len(a.plan.Sinks))
	}
	stage, input := a.newStage(), a.newCheckpoint()
	for _, isFilePhase := range []bool{false, true} {
		for i := range a.plan.Sinks {
			sink := &a.plan.Sinks[i]
			if !a.isPending(sink) || (sink.Path != "") != isFilePhase {
				continue
			}
			if err := a.claim.checkHeld(); err != nil {
				return err
			}
			if isModified, err := input.isModified(a.joinPath(inputDirectory, a.file.Name)); err != nil {
				return err
			} else if isModified {
				a.markModified()
				return a.commitState(ctx)
			}
			location, err := stage.Deliver(ctx, i, a.file.DeliveryId, a.backend.getQueueClient())
			if err != nil {
				return a.handleDeliveryError(ctx, fmt.Errorf("target %s: %w", sink.Name, err))
			}
			a.file.Outputs = append(a.file.Outputs, &pb.FileOutput{Target: sink.Name, Place: location, Rows: a.state.Rows[i], Upserted: len(sink.Key) > 0})
			if !isFilePhase {
				// A queue's idempotency key lasts only as long as the job, so record the delivery now.
				if err := a.saveState(); err != nil {
					return err
				}
			}
			a.onStep()
		}
	}
	a.file.State = pb.FileState_FILE_STATE_DONE
	return a.saveState()
}

// handleDeliveryError fails the run, or records a transient error in the history and returns it.
func (a *attempt) handleDeliveryError(ctx context.Context, cause error) error {
	if !isTransient(ctx, cause) {
		a.markFailed(cause)
		return a.commitState(ctx)
	}
	update := proto.CloneOf(a.file)
	update.Error = truncateMessage(cause.Error())
	_, _ = a.backend.recordRun(ctx, update) // best effort: the caller also logs the cause
	return cause
}

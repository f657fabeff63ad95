package history

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// Migrate builds the failure index of a history that data format 1 wrote, by replaying its runs.
// Call it before Record and Retry. It can resume after an interruption, and costs one read once it has completed.
func (h History) Migrate(ctx context.Context) error {
	marker, err := h.Store.Get(indexedKey)
	if err != nil || marker.Value != nil {
		return err
	}
	runs, err := h.loadRunSummaries()
	if err != nil {
		return err
	}
	namesWithFailures := map[string]bool{}
	for _, f := range slices.Backward(runs) {
		switch nameKey := buildIndexPrefix(failurePrefix, f); {
		case f.State == pb.FileState_FILE_STATE_FAILED:
			namesWithFailures[nameKey] = true
			batch := &batch{store: h.Store}
			batch.indexFailure(f)
			err = batch.commit(ctx)
		case namesWithFailures[nameKey]:
			err = h.resolveFailures(ctx, f)
		}
		if err != nil {
			return err
		}
	}
	batch := &batch{store: h.Store}
	batch.set(indexedKey, []byte("1"))
	return batch.commit(ctx)
}

// loadRunSummaries returns the indexed fields of done runs and unresolved failures, newest first.
func (h History) loadRunSummaries() (runs []*pb.File, _ error) {
	for after := ""; ; {
		entries, err := h.Store.List(runPrefix, after, maxPageSize)
		if err != nil || len(entries) == 0 {
			return runs, err
		}
		for _, entry := range entries {
			f := new(pb.File)
			if err := proto.Unmarshal(entry.Value, f); err != nil {
				return nil, err
			}
			after = entry.Key
			if f.State == pb.FileState_FILE_STATE_DONE || f.State == pb.FileState_FILE_STATE_FAILED && f.ResolvedById == "" {
				runs = append(runs, &pb.File{Id: f.Id, InboxId: f.InboxId, Name: f.Name, State: f.State, Sha256: f.Sha256, Outputs: f.Outputs})
			}
		}
	}
}

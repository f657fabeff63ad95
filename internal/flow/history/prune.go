package history

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// retentionPeriod is how long a run stays in the history after it ends.
const retentionPeriod = 90 * 24 * time.Hour

// Prune deletes the runs that ended more than retentionPeriod before now. It keeps their receipts, for duplicate detection.
func (h History) Prune(ctx context.Context, now time.Time) error {
	cutoff := now.Add(-retentionPeriod)
	for after := buildRunKey(NewID(cutoff)); ; {
		entries, err := h.Store.List(runPrefix, after, maxPageSize)
		if err != nil || len(entries) == 0 {
			return err
		}
		batch := &batch{store: h.Store}
		for _, entry := range entries {
			f := new(pb.File)
			if err := proto.Unmarshal(entry.Value, f); err != nil {
				return err
			}
			if after = entry.Key; HasEnded(f) && f.FinishTime.AsTime().Before(cutoff) {
				batch.set(buildIndexKey(failurePrefix, f), nil)
				batch.set(buildIndexKey(deliveryPrefix, f), nil)
				batch.entries = append(batch.entries, Entry{Key: entry.Key, Version: entry.Version})
			}
		}
		if err := batch.commit(ctx); err != nil {
			return err
		}
	}
}

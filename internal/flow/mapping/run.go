package mapping

import (
	"context"
	"errors"
	"io"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/flow"
)

// A Runner maps a whole file and passes the batches to deliver, sequentially and in input order.
type Runner func(ctx context.Context, plan *flow.Plan, r *Reader, deliver func(*Mapped) error) error

// Run is the Runner that uses this host's CPUs. Its memory use is independent of the file size.
func Run(ctx context.Context, plan *flow.Plan, r *Reader, deliver func(*Mapped) error) error {
	// A worker reads, maps and delivers a batch, so the batch stays in its CPU's cache. readToken grants exclusive use of
	// r, and carries a channel that is closed once the previous batch has been delivered.
	readToken := make(chan chan struct{}, 1)
	noPreviousBatch := make(chan struct{})
	close(noPreviousBatch)
	readToken <- noPreviousBatch

	group, ctx := errgroup.WithContext(ctx)
	for range min(runtime.GOMAXPROCS(0)+1, maxWorkers) {
		group.Go(func() error {
			mapper, err := NewMapper(plan, r.Layout)
			var batch Batch
			var mapped Mapped
			for err == nil {
				previousDelivered, delivered := <-readToken, make(chan struct{})
				if previousDelivered == nil { // end of file, or a read error
					readToken <- nil
					return nil
				}
				if err := errors.Join(ctx.Err(), r.readUnparsed(&batch)); err != nil {
					readToken <- nil
					return ignoreEOF(ctx, err)
				}
				readToken <- delivered
				if err = mapper.Map(&batch, &mapped); err != nil {
					break
				}
				select {
				case <-previousDelivered:
				case <-ctx.Done():
					return ctx.Err()
				}
				if err = deliver(&mapped); err == nil {
					close(delivered)
				}
			}
			return err
		})
	}
	return group.Wait()
}

// maxWorkers is above the count at which reading, which is serialized, becomes the bottleneck.
const maxWorkers = 16

func ignoreEOF(ctx context.Context, err error) error {
	if errors.Is(err, io.EOF) {
		return ctx.Err()
	}
	return err
}

package agent

import "context"

// Wrap returns a Handler that calls middleware in place of next.Handle, as for tracing, logging or metrics.
// It receives the same batches as next would, whereas a struct that embeds a Handler receives one record per call.
//
// middleware has the contract of [Handler.Handle]. It should call next.Handle with ctx or a context derived from it.
func Wrap(next Handler, middleware func(ctx context.Context, slot int, records []*Record, report func(int, Outcome))) Handler {
	return middlewareHandler{batchPolicy: getBatchPolicy(next), middleware: middleware}
}

type middlewareHandler struct {
	batchPolicy batchPolicy
	middleware  func(context.Context, int, []*Record, func(int, Outcome))
}

func (w middlewareHandler) MaxBatch() int { return w.batchPolicy.maxBatchSize }

func (w middlewareHandler) Handle(ctx context.Context, slot int, records []*Record, report func(int, Outcome)) {
	w.middleware(ctx, slot, records, report)
}

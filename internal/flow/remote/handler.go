package remote

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/encoding/json"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/mapping"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const maxCachedPlans = 64

type handler struct {
	flows      pb.FlowServiceClient
	bufferPool sync.Pool

	mu    sync.Mutex
	plans map[string]*flow.Plan // by job id
}

type mappingBuffers struct {
	batch  mapping.Batch
	mapped mapping.Mapped
	mapper *mapping.Mapper
	plan   *flow.Plan // the plan that mapper was built for
	layout mapping.Layout
}

// NewHandler returns the agent handler for Queue. It only evaluates formulas, and accesses no file or target.
func NewHandler(c *client.Client) agent.Handler {
	h := &handler{flows: c.Flows(), plans: map[string]*flow.Plan{}}
	h.bufferPool.New = func() any { return new(mappingBuffers) }
	return agent.Each(func(ctx context.Context, r *agent.Record) agent.Outcome {
		plan, err := h.getPlan(ctx, r)
		if err != nil {
			return agent.Outcome{Err: err}
		}
		result, err := h.handleRecord(plan, r.JSON())
		return agent.Outcome{Result: result, Err: err, Permanent: err != nil}
	})
}

func (h *handler) getPlan(ctx context.Context, r *agent.Record) (*flow.Plan, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if plan := h.plans[r.JobID()]; plan != nil {
		return plan, nil
	}
	response, err := h.flows.GetFile(ctx, &pb.GetFileRequest{Id: r.Args()[argFile]})
	if err != nil {
		return nil, err
	}
	now, err := time.Parse(time.RFC3339Nano, r.Args()[argNow])
	if err != nil {
		return nil, err
	}
	if len(h.plans) == maxCachedPlans {
		clear(h.plans)
	}
	h.plans[r.JobID()], err = flow.ParsePlan(response.File.Definitions, response.File.Name, now)
	return h.plans[r.JobID()], err
}

func (h *handler) handleRecord(plan *flow.Plan, record []byte) ([]byte, error) {
	b := h.bufferPool.Get().(*mappingBuffers)
	defer h.bufferPool.Put(b)
	if err := b.mapRecord(plan, record); err != nil {
		return nil, err
	}
	r := batchResponse{RowCount: b.mapped.RowCount, SinkRowCounts: b.mapped.SinkRowCounts, Rejects: b.mapped.Rejects}
	for _, rows := range b.mapped.Sinks {
		compressed, err := chunk.Compress(nil, rows)
		if err != nil {
			return json.Marshal(batchResponse{IsTooLarge: true})
		}
		r.Sinks = append(r.Sinks, compressed)
	}
	result, err := json.Marshal(r)
	if len(result) > chunk.MaxItemBytes {
		return json.Marshal(batchResponse{IsTooLarge: true})
	}
	return result, err
}

func (b *mappingBuffers) mapRecord(plan *flow.Plan, record []byte) error {
	layout, err := decodeRequest(record, &b.batch)
	if err != nil {
		return err
	}
	if b.plan != plan || !slices.Equal(b.layout.Columns, layout.Columns) {
		mapper, err := mapping.NewMapper(plan, layout)
		if err != nil {
			return err
		}
		b.mapper, b.plan, b.layout = mapper, plan, layout
	}
	return b.mapper.Map(&b.batch, &b.mapped)
}

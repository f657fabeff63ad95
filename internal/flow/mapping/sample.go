package mapping

import (
	"context"
	"errors"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/rowsample"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// SampleRows samples the rows of the file at path that are valid under the plan's source schema.
// It stops at a read error, which mapping the file reports; the only error that it returns is that of ctx.
func SampleRows(ctx context.Context, plan *flow.Plan, path string) (*pb.RowSample, error) {
	sample := &pb.RowSample{FirstField: new(pb.RowSample)}
	reader, err := Open(plan, path)
	if err != nil {
		return sample, ctx.Err()
	}
	defer reader.Close()
	mapper := newRowParser(plan, reader.Layout)
	var hasher rowHasher
	for ctx.Err() == nil {
		_, cells, err := reader.cells.Next()
		if _, isMalformedRow := errors.AsType[*table.RowError](err); isMalformedRow {
			continue
		} else if err != nil {
			break
		}
		if _, err := mapper.parseRow(cells); err == nil {
			rowsample.Add(sample, hasher.hashValues(mapper.row.Values[:len(plan.Source.Fields)]))
			rowsample.Add(sample.FirstField, hasher.hashValues(mapper.row.Values[:min(1, len(plan.Source.Fields))]))
		}
	}
	return sample, ctx.Err()
}

// A rowHasher holds the buffers of hashValues.
type rowHasher struct{ text, keys []byte }

// hashValues returns a hash that does not depend on the file's format, on number formatting or on blank fields.
// Hashes are stored in the history, so the function must not change.
func (h *rowHasher) hashValues(values []formula.Value) uint64 {
	h.keys = h.keys[:0]
	for _, value := range values {
		if !value.IsBlank() {
			h.text = value.AppendText(h.text[:0])
			h.keys = formula.AppendKey(h.keys, formula.Text(formula.BorrowString(h.text)))
		}
	}
	return xxhash.Sum64(h.keys)
}

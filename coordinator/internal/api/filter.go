package api

import (
	"context"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/data/fieldpath"
	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const maxCachedFilters = 4096

// A fieldChecker rejects a field that no record of a queue has, because it is far more often misspelt than rare.
type fieldChecker struct {
	state      fsm.Reader
	validators *validation.Cache
	// Both hold only what has passed the check.
	filters *lru.Cache[queueText, *scheduler.Filter]
	fields  *lru.Cache[queueText, struct{}]
}

// queueText is a filter's source or a field's name, under one version of a queue's settings.
type queueText struct {
	settings *pb.QueueSettings
	text     string
}

func newFieldChecker(state fsm.Reader, validators *validation.Cache) *fieldChecker {
	// New fails only for a size below 1.
	filters, _ := lru.New[queueText, *scheduler.Filter](maxCachedFilters)
	fields, _ := lru.New[queueText, struct{}](maxCachedFilters)
	return &fieldChecker{state, validators, filters, fields}
}

// compileLeaseFilter is compileFilter for an agent or a call of Lease.
func (c *fieldChecker) compileLeaseFilter(ctx context.Context, queue, where string) (*scheduler.Filter, error) {
	validator, err := c.validators.Get(queue)
	if err != nil || where == "" {
		return nil, err
	}
	if err := validator.CheckLeaseFilter(where); err != nil {
		return nil, err
	}
	return c.compileFilter(ctx, queue, where)
}

// compileFilter compiles a condition on a queue's records and checks its fields, or returns nil for "".
func (c *fieldChecker) compileFilter(ctx context.Context, queue, where string) (*scheduler.Filter, error) {
	validator, err := c.validators.Get(queue)
	if err != nil || where == "" {
		return nil, err
	}
	key := queueText{validator.Settings, where}
	if filter, ok := c.filters.Get(key); ok {
		return filter, nil
	}
	filter, err := validator.CompileFilter(where)
	if err != nil {
		return nil, err
	}
	isConfirmed, err := c.checkFieldsExist(ctx, validator, filter.Fields())
	if isConfirmed {
		c.filters.Add(key, filter)
	}
	return filter, err
}

// checkFieldsExist rejects a name that is not declared and that no record of the queue has. If the
// queue is too large to read, the names are accepted, since a filter may select one rare record.
// isConfirmed is false, with no error, while the queue does not exist or has neither a schema nor a record.
func (c *fieldChecker) checkFieldsExist(ctx context.Context, validator *validation.Validator, names []string) (isConfirmed bool, err error) {
	unchecked := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return c.fields.Contains(queueText{validator.Settings, name}) })
	scan := fieldScan{state: c.state, search: fieldpath.NewExactSearch(unchecked), passCount: 1}
	scan.search.AddNames(validator.ListDeclaredFields())
	if err := scan.scanQueue(validator.Queue, func(jobID uint64) error {
		_, err := scan.scanJob(ctx, jobID, 1)
		return err
	}); err != nil {
		return false, err
	}
	if !scan.hasFoundAll() && !scan.truncated {
		if !scan.hasReadableRecord && validator.Schema == nil {
			return false, nil
		}
		return false, apierror.InvalidFormula.Errorf("%v", formula.NewUnknownFieldError(scan.search.ListMissing()[0], scan.search.ListKnown()))
	}
	if validator.Settings == nil {
		return false, nil
	}
	for _, name := range unchecked {
		c.fields.Add(queueText{validator.Settings, name}, struct{}{})
	}
	return true, nil
}

package agent

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/protocol/rpc"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// maxCachedFieldChecks is the capacity of fieldCheckCache.
const maxCachedFieldChecks = 1024

func getMissingField(err error) (field string, ok bool) {
	if e, ok := errors.AsType[*MissingFieldError](err); ok {
		return e.Field, true
	}
	e, ok := errors.AsType[MissingFieldError](err)
	return e.Field, ok
}

// handleMissingField reports whether a record that lacks field should fail. If the whole job lacks it, the
// record is not the cause: the agent refuses the job or, if field is probably misspelt, shuts down.
func (a *agent) handleMissingField(ctx context.Context, jobID, field string, handlerErr error) (shouldFail bool) {
	a.mu.Lock()
	lastSucceededJobID := a.lastSucceededJobID
	a.mu.Unlock()
	if lastSucceededJobID == jobID {
		return true
	}
	check, err := a.fieldChecks.checkField(ctx, a.client, jobID, field)
	if err != nil {
		return ctx.Err() == nil && !errors.Is(err, client.ErrUnreachable)
	}
	isHandlerValid := lastSucceededJobID != "" || check.isInOtherJobs
	// A refusal lasts until the agent exits, so it would also block a standing job's later records.
	if !check.isMissing || check.isStanding && isHandlerValid {
		return true
	}
	if err := newJobFieldError(jobID, field, check.knownFields, handlerErr); isHandlerValid {
		a.refuseJob(jobID, err)
	} else {
		a.shutDown(a.Grace, err)
	}
	return false
}

// messageOverrideError replaces the message of the error that it wraps.
type messageOverrideError struct {
	error
	message string
}

func (e messageOverrideError) Error() string { return e.message }

func (e messageOverrideError) Unwrap() error { return e.error }

// newJobFieldError returns the error for a field that no record of a job has.
func newJobFieldError(jobID, field string, knownFields []string, handlerErr error) error {
	switch {
	case strings.HasPrefix(field, "arg."): // handlerErr explains how to set a job argument
		return fmt.Errorf("job %s: %w", jobID, handlerErr)
	case len(knownFields) == 0:
		return messageOverrideError{handlerErr, fmt.Sprintf("no record of job %s has the field %q", jobID, field)}
	default:
		return messageOverrideError{handlerErr, fmt.Sprintf("no record of job %s has the field %q (they have %s)", jobID, field, strings.Join(knownFields, ", "))}
	}
}

// A fieldCheck is the result of CheckFields for one field of one job.
type fieldCheck struct {
	isMissing     bool
	isInOtherJobs bool
	isStanding    bool // set only with isMissing
	knownFields   []string
}

// fieldCheckCache limits calls of CheckFields, each of which may scan many records.
type fieldCheckCache struct {
	mu      sync.Mutex
	entries *simplelru.LRU[jobField, fieldCheckEntry]
}

func newFieldCheckCache() *fieldCheckCache {
	entries, _ := simplelru.NewLRU[jobField, fieldCheckEntry](maxCachedFieldChecks, nil) // fails only for a size below 1
	return &fieldCheckCache{entries: entries}
}

type jobField struct{ jobID, field string }

type fieldCheckEntry struct {
	fieldCheck
	lookupCount uint
}

// checkField refreshes an entry on lookups 1, 2, 4, 8 and so on, because a standing job gains records.
func (c *fieldCheckCache) checkField(ctx context.Context, sdk *client.Client, jobID, field string) (_ fieldCheck, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := jobField{jobID, field}
	entry, _ := c.entries.Get(key)
	if entry.lookupCount++; bits.OnesCount(entry.lookupCount) == 1 {
		if entry.fieldCheck, err = fetchFieldCheck(ctx, sdk, jobID, field); err != nil {
			return fieldCheck{}, err
		}
	}
	c.entries.Add(key, entry)
	return entry.fieldCheck, nil
}

func fetchFieldCheck(ctx context.Context, sdk *client.Client, jobID, field string) (fieldCheck, error) {
	response, err := sdk.Jobs().CheckFields(ctx, &pb.CheckFieldsRequest{Id: jobID, Fields: []string{rpc.ToValidUTF8(field)}})
	if err != nil || len(response.Missing) == 0 {
		return fieldCheck{}, err
	}
	job, err := sdk.Job(jobID).Status(ctx)
	return fieldCheck{isMissing: true, isInOtherJobs: len(response.InOtherJobs) > 0, isStanding: job.GetStanding(), knownFields: response.Known}, err
}

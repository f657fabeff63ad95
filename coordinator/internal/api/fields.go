package api

import (
	"context"
	"slices"
	"strings"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/data/fieldpath"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// sampleRangeCount is how many ranges of a job's rows share the budget of CheckFields.
	sampleRangeCount = 16
	// maxCheckedNames bounds the lookups that CheckFields makes in one record.
	maxCheckedNames = 100
	// minStandingSampleRows is how many consecutive added records must lack a name for it to count as misspelt.
	minStandingSampleRows = 8
)

// countLookups validates the names of a CheckFields request, and returns how many path segments they have.
func countLookups(names []string) (lookupCount int, err error) {
	for _, name := range names {
		if err := validation.CheckName("a field's name", name); err != nil {
			return 0, err
		}
		lookupCount += 1 + strings.Count(name, ".")
	}
	if lookupCount > maxCheckedNames {
		return 0, apierror.InvalidRequest.Errorf("fields has %d names, counting each part of a dotted path; send at most %d in all", lookupCount, maxCheckedNames)
	}
	return lookupCount, nil
}

// CheckFields reports a name as missing only on evidence about the job as a whole, because
// an agent then refuses the job, and no single record may cause that.
func (s *jobService) CheckFields(ctx context.Context, request *pb.CheckFieldsRequest) (*pb.CheckFieldsResponse, error) {
	job, err := ids.ParseJob(request.Id)
	if err != nil {
		return nil, err
	}
	lookupCount, err := countLookups(request.Fields)
	if err != nil {
		return nil, err
	}
	var queue string
	var isStanding bool
	var totalRows int64
	if err := s.state.ReadJob(job, func(_ fsm.View, j *lease.Job) error {
		queue, isStanding, totalRows = j.QueueName, j.Standing, j.Counts.Total
		return nil
	}); err != nil {
		return nil, err
	}
	validator, err := s.validators.Get(queue)
	if err != nil {
		return nil, err
	}
	scan := fieldScan{state: s.state, search: fieldpath.NewSearch(request.Fields), passCount: lookupCount}
	scan.search.AddNames(validator.ListDeclaredFields())
	isConclusive, err := scan.sampleJob(ctx, job, totalRows, isStanding)
	if err != nil {
		return nil, err
	}
	response := &pb.CheckFieldsResponse{Known: scan.search.ListKnown()}
	for _, name := range scan.search.ListMissing() {
		if isConclusive || validator.Schema != nil && !matchesAnyField(validator.ListDeclaredFields(), name) {
			response.Missing = append(response.Missing, name)
		}
	}
	response.InOtherJobs, err = s.findInOtherJobs(ctx, queue, job, response.Missing, lookupCount)
	return response, err
}

// sampleJob scans a job, and reports whether the sample represents all of its records.
func (s *fieldScan) sampleJob(ctx context.Context, job uint64, totalRows int64, isStanding bool) (isConclusive bool, err error) {
	if !isStanding {
		headerLacksAll, err := s.scanJob(ctx, job, sampleRangeCount)
		return headerLacksAll || s.rowCount == totalRows || s.recordCost >= fieldScanBudget/2, err
	}
	// Records that succeeded may have been deleted, and the failed ones that remain would bias
	// the sample. It is conclusive only if the latest rows are all still stored.
	latestRows := recordCursor{jobID: job, nextRow: max(totalRows-minStandingSampleRows, 0) + 1, lastRow: totalRows}
	if err := s.scanRows(ctx, latestRows, fieldScanBudget/2); err != nil {
		return false, err
	}
	isConclusive = s.rowCount == minStandingSampleRows
	_, err = s.scanJob(ctx, job, sampleRangeCount)
	return isConclusive, err
}

// findInOtherJobs returns those of names that a job of the queue other than exceptJob has.
func (s *jobService) findInOtherJobs(ctx context.Context, queue string, exceptJob uint64, names []string, lookupCount int) ([]string, error) {
	scan := fieldScan{state: s.state, search: fieldpath.NewSearch(names), passCount: lookupCount}
	err := scan.scanQueue(queue, func(job uint64) error {
		if job == exceptJob {
			return nil
		}
		// Columns and arguments outlive the records of a job that keeps none.
		var declared []string
		if err := s.state.ReadJob(job, func(_ fsm.View, j *lease.Job) error {
			declared = slices.Clone(j.Columns)
			for key := range j.Settings.GetArgs() {
				declared = append(declared, "arg."+key)
			}
			return nil
		}); err != nil {
			return err
		}
		scan.addNames(declared)
		_, err := scan.scanJob(ctx, job, 1)
		return err
	})
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(scan.search.ListMissing(), name) }), err
}

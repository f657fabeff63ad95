// Package ids formats and parses the ids of jobs, records and leases.
package ids

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/protocol/apierror"
)

// IsValidName reports whether text can name a queue or a definition: up to 128 letters,
// digits, dots, dashes and underscores, of which the first is a letter or digit.
func IsValidName(text string) bool {
	for i, r := range text {
		if !unicode.IsLetter(r) && !unicode.IsNumber(r) && (i == 0 || !strings.ContainsRune("._-", r)) {
			return false
		}
	}
	return text != "" && utf8.RuneCountInString(text) <= 128
}

// FormatJob returns a job's id.
func FormatJob(job uint64) string { return strconv.FormatUint(job, 10) }

// ParseJob is the inverse of FormatJob.
func ParseJob(id string) (uint64, error) {
	job, err := strconv.ParseUint(id, 10, 63)
	if err != nil {
		return 0, apierror.NotFound.Errorf("no job %.40q: a job's id is a number, such as 12", id)
	}
	return job, nil
}

// FormatRecord returns a record's id, JOB/ROW.
func FormatRecord(jobID string, row int64) string { return jobID + "/" + strconv.FormatInt(row, 10) }

// ParseRecord returns the job and row in a record's id.
func ParseRecord(id string) (job uint64, row int64, err error) {
	jobID, rowText, _ := strings.Cut(id, "/")
	job, jobErr := ParseJob(jobID)
	row, rowErr := strconv.ParseInt(rowText, 10, 62)
	if jobErr != nil || rowErr != nil || row < 1 {
		return 0, 0, apierror.InvalidRequest.Errorf("%.40q is not a record id; write JOB/ROW, such as 12/7", id)
	}
	return job, row, nil
}

// FormatUID returns a record's uid, given its job's prefix.
func FormatUID(prefix string, row int64) string { return prefix + strconv.FormatInt(row, 10) }

// FormatLease returns a lease's id. It includes clusterID, so that another cluster rejects it.
func FormatLease(clusterID string, fence uint64) string {
	return clusterID + "-" + strconv.FormatUint(fence, 10)
}

// ParseLease returns the fence in id, or an error if the cluster with clusterID did not issue it.
func ParseLease(clusterID, id string) (uint64, error) {
	issuer, fenceText, _ := strings.Cut(id, "-")
	fence, err := strconv.ParseUint(fenceText, 10, 64)
	if err != nil || issuer != clusterID {
		return 0, apierror.LeaseEnded.Errorf("%.80q is not a lease of this cluster", id)
	}
	return fence, nil
}

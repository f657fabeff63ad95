package simulation

import (
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/coordinator/internal/api"
	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"

	"google.golang.org/protobuf/proto"
)

// Helpers for the scenario tests. Each returns once the leader is idle.

const testQueue = "q"

func (w *world) tryCommit(command proto.Message) (reply *leasepb.Reply, err error) {
	w.proposeCommand(fsm.NewLeaseCommand(command), func(r *fsmpb.Reply) { reply, err = r.Lease, cause.FromProto(r.Error) })
	w.runUntilIdle()
	return reply, err
}

func (w *world) mustCommit(command proto.Message) *leasepb.Reply {
	w.t.Helper()
	reply, err := w.tryCommit(command)
	w.requireNoError(err)
	return reply
}

func (w *world) assertRejected(command proto.Message, reason apierror.Reason) {
	w.t.Helper()
	_, err := w.tryCommit(command)
	w.assertEqual("the error reason", apierror.Reason(apierror.ToProto(err).GetReason()), reason)
}

// newRecord returns the record of a row. Its category is 1 in odd rows and 2 in even ones.
func newRecord(row int) []byte { return []byte(fields{K: row, C: 2 - row%2}.String()) }

func (w *world) submitJob(rows int, settings string) uint64 {
	w.t.Helper()
	job := w.uploadRows(&pb.BeginUploadRequest{Queue: testQueue, Settings: parseText[pb.JobSettings](settings)}, rows, newRecord)
	return w.mustCommit(newCommitCommand(job, rows)).Job
}

func newCommitCommand(job uint64, rows int) *leasepb.Commit {
	return &leasepb.Commit{Job: job, Request: &pb.CommitUploadRequest{Rows: int64(rows)}}
}

func (w *world) uploadRows(begin *pb.BeginUploadRequest, rows int, record func(row int) []byte) uint64 {
	w.t.Helper()
	job := w.mustCommit(begin).Job
	var b chunk.Builder
	for row := 1; row <= rows; row++ {
		if b.Add(record(row), 0); b.Len() == 500 || row == rows {
			first := int64(row - b.Len() + 1)
			w.mustCommit(&leasepb.Append{Job: job, FirstRow: first, Chunk: b.Finish()})
		}
	}
	return job
}

func newAddCommand(rows ...int) *leasepb.Add {
	add := &leasepb.Add{Queue: testQueue}
	for _, row := range rows {
		add.Records = append(add.Records, newRecord(row))
	}
	return add
}

func (w *world) controlJob(job uint64, text string) {
	w.t.Helper()
	c := parseText[leasepb.Control](text)
	c.Job = job
	w.mustCommit(c)
}

// leaseRecords calls Lease.
func (w *world) leaseRecords(count int, filter condition) (claims []claim) {
	w.sendLeaseCall(newLeaseCall(testQueue, count, filter, func(granted []claim) { claims = granted }))
	w.runUntilIdle()
	return claims
}

func (w *world) releaseRecords(claims []claim, outcome outcomeFunc) {
	w.t.Helper()
	for _, release := range buildReleases(claims, outcome) {
		w.mustCommit(release)
	}
}

func (w *world) runAgent(slots int) *agent {
	a := w.startAgent(testQueue, slots, noFilter)
	w.runUntilIdle()
	return a
}

// releaseAll reports an outcome for every record that the agent holds.
func (w *world) releaseAll(a *agent, outcome outcomeFunc) {
	w.sendReport(a, len(a.claims), outcome)
	w.runUntilIdle()
}

// runHandlers makes every agent finish all that it holds once in each handler duration.
func (w *world) runHandlers(total, handler time.Duration) {
	for ; total > 0; total -= handler {
		w.runFor(handler)
		for _, a := range w.agents {
			w.releaseAll(a, succeed)
		}
	}
}

func (w *world) getJob(id uint64) *lease.Job {
	w.t.Helper()
	j, err := w.getView().GetJob(id)
	w.requireNoError(err)
	return j
}

func (w *world) getRecord(job uint64, row int64) lease.Record {
	w.t.Helper()
	record, err := w.getView().GetRecord(w.getJob(job), row)
	w.requireNoError(err)
	return record
}

func (w *world) assertEqual(description string, actual, expected any) {
	w.t.Helper()
	if fmt.Sprint(actual) != fmt.Sprint(expected) {
		w.t.Fatalf("%s: got %v, expected %v", description, actual, expected)
	}
}

// assertCounts compares a job's counts that are not zero, as in "ready=949 done=51".
func (w *world) assertCounts(job uint64, expected string) {
	w.t.Helper()
	var actual []string
	for status := lease.Waiting; status <= lease.Cancelled; status++ {
		if n := *lease.GetStatusCounter(w.getJob(job).Counts, status); n != 0 {
			actual = append(actual, fmt.Sprint(strings.ToLower(strings.TrimPrefix(status.String(), "RECORD_STATUS_")), "=", n))
		}
	}
	w.assertEqual(fmt.Sprint("job ", job), strings.Join(actual, " "), expected)
}

// assertWaitReason compares a job's wait reason, as in "WATERMARK", and a part of the sentence.
func (w *world) assertWaitReason(job uint64, expected, detail string) {
	w.t.Helper()
	wait := w.scheduler.GetWaitReason(w.getView().State, w.getJob(job), w.wall)
	reason, reasonDetail := wait.Reason, api.DescribeWait(w.getView().State, w.getJob(job), wait, w.wall)
	if reason.String() != "WAIT_REASON_"+expected || !strings.Contains(reasonDetail, detail) {
		w.t.Fatalf("job %d waits for %v (%s), expected %s (%s)", job, reason, reasonDetail, expected, detail)
	}
}

func listRows(claims []claim) (rows []int64) {
	for _, c := range claims {
		rows = append(rows, c.row)
	}
	return rows
}

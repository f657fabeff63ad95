package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/localcluster"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestWatermarkHoldsThroughALeaderKill(t *testing.T) {
	t.Parallel()
	const rowCount, maxUnfinished = 10_000, 500 + 450 - 1
	pg, err := localcluster.StartPostgres(t.Context())
	if errors.Is(err, exec.ErrNotFound) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	defer pg.Close()
	env := newTestEnv(t, 3)
	env.requireNoError(pg.Exec(env.ctx, fmt.Sprintf(`CREATE TABLE entries AS
		SELECT 'São Tomé, ' || n AS name, CASE WHEN n > %d THEN '%s' END AS action FROM generate_series(1, %d) AS n`, rowCount-500, actionBlock, rowCount)))
	env.Env = []string{"ENTRIES=" + pg.URL}
	job := env.runSluice("submit", "backfill", "--db-env", "ENTRIES", "--table", "entries", "--block-size", "500", "--watermark", "450")
	env.startAgent("backfill", getStreamWorkerArgs()...)
	env.startAgent("backfill", getStreamWorkerArgs()...)

	waitForDoneCount := func(doneCount int64) {
		env.waitForJob(job, func(job *pb.Job) bool {
			counts := job.Counts
			if unfinishedCount := counts.Ready + counts.Leased + counts.Delayed; unfinishedCount > maxUnfinished || unfinishedCount+counts.Waiting+counts.Done != rowCount {
				t.Fatalf("expected at most %d unfinished of %d, got %v", maxUnfinished, rowCount, counts)
			}
			return counts.Done >= doneCount
		})
	}
	leader := env.findLeader()
	waitForDoneCount(rowCount / 3)
	leader.Kill()
	env.unblockWorkers()
	waitForDoneCount(rowCount)

	env.checkResults(job, rowCount)
	if jobs := env.runSluice("job", "list", "--json"); jobs == "" || strings.Contains(jobs, "\n") {
		t.Errorf("expected one line in the list of jobs, got %q", jobs)
	}
}

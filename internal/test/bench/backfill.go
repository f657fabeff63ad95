package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/test/localcluster"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const blockSize, watermark = 500, 450

var errNoPostgres = errors.New("install PostgreSQL")

func (b *bench) measureBackfill(ctx context.Context) ([]measurement, error) {
	recordCount := b.scaleCount(1_000_000)
	pg, err := localcluster.StartPostgres(ctx)
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errNoPostgres
	} else if err != nil {
		return nil, err
	}
	defer pg.Close()
	err = pg.Exec(ctx, fmt.Sprintf(`CREATE TABLE entries AS
		SELECT id, md5(id::text) AS name, (id %% 100000 / 100.0)::numeric(8, 2) AS amount, now() AS created
		FROM generate_series(1, %d) AS id`, recordCount), "CHECKPOINT")
	if err != nil {
		return nil, err
	}
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) ([]measurement, error) {
		c.Env = []string{"ENTRIES=" + pg.URL}
		start := time.Now()
		id, err := c.Run(ctx, "submit", "backfill", "--db-env", "ENTRIES", "--table", "entries",
			"--block-size", fmt.Sprint(blockSize), "--watermark", fmt.Sprint(watermark))
		if err != nil {
			return nil, err
		}
		maxUnfinished, err := c.runBackfillWithFailover(ctx, id, recordCount)
		if err != nil {
			return nil, err
		}
		elapsed := time.Since(start)
		jobs, err := c.Run(ctx, "job", "list", "--json")
		return []measurement{
			{label: sprintf("%d PostgreSQL rows, blocks of 500, watermark 450, the leader killed", recordCount), unit: perSecond, value: computeRate(recordCount, elapsed)},
			{label: "maximum unfinished records", unit: recordsUnit, value: float64(maxUnfinished), maxValue: blockSize + watermark - 1},
		}, errors.Join(err, checkCount("lines of job list", strings.Count(jobs, "\n")+1, 1))
	})
}

// runBackfillWithFailover runs a job, kills the leader after a third of it, and returns the maximum number of
// unfinished admitted records. It samples the job's counts, and also computes a lower bound in the handler: when a row
// starts, its entire block has been admitted, and only handled rows can have finished.
func (c *cluster) runBackfillWithFailover(ctx context.Context, id string, recordCount int) (int64, error) {
	var (
		mu            sync.Mutex
		maxUnfinished int64
		handled       = make(map[int64]bool, recordCount) // by the table's id
	)
	c.startAgent(ctx, "backfill", 0, func(_ context.Context, r *agent.Record) agent.Outcome {
		mu.Lock()
		defer mu.Unlock()
		admitted := min((r.Row()+blockSize-1)/blockSize*blockSize, int64(recordCount))
		maxUnfinished = max(maxUnfinished, admitted-int64(len(handled)))
		handled[getRecordID(r.JSON())] = true
		return agent.Outcome{}
	})
	waitForDoneCount := func(doneCount int) error {
		_, err := c.WaitForJob(ctx, id, func(job *pb.Job) bool {
			mu.Lock()
			defer mu.Unlock()
			maxUnfinished = max(maxUnfinished, job.Counts.Ready+job.Counts.Leased+job.Counts.Delayed)
			return job.Counts.Done >= int64(doneCount)
		})
		return err
	}
	leader, err := c.FindLeader(ctx)
	if err != nil {
		return 0, err
	}
	if err := waitForDoneCount(recordCount / 3); err != nil {
		return 0, err
	}
	leader.Kill()
	mu.Lock()
	hasJobEnded := len(handled) == recordCount
	mu.Unlock()
	if hasJobEnded {
		return 0, errors.New("the job ended before the leader was killed; raise the scale")
	}
	if err := waitForDoneCount(recordCount); err != nil {
		return 0, err
	}
	mu.Lock()
	defer mu.Unlock()
	return maxUnfinished, checkCount("entries handled", len(handled), recordCount)
}

package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/test/localcluster"
)

// formatLoudness returns the result for a track.
func formatLoudness(id int64) string { return fmt.Sprintf("-%d.%d", id%60, id%10) }

// measureTableUpdate writes a result to each row of a table, with `job results --update` and with an UPDATE for each row.
func (b *bench) measureTableUpdate(ctx context.Context) ([]measurement, error) {
	rowCount := b.scaleCount(1_000_000)
	pg, err := localcluster.StartPostgres(ctx)
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errNoPostgres
	} else if err != nil {
		return nil, err
	}
	defer pg.Close()
	db, err := pgx.Connect(ctx, pg.URL)
	if err != nil {
		return nil, err
	}
	defer db.Close(ctx)

	if err := createTracks(ctx, pg, rowCount); err != nil {
		return nil, err
	}
	sluiceTime, err := runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) (time.Duration, error) {
		c.Env = []string{"MUSIC=" + pg.URL}
		id, err := c.Run(ctx, "submit", "loudness", "--db-env", "MUSIC", "--table", "tracks")
		if err != nil {
			return 0, err
		}
		c.startAgent(ctx, "loudness", 0, func(_ context.Context, r *agent.Record) agent.Outcome {
			return agent.Outcome{Result: []byte(`{"lufs":` + formatLoudness(getRecordID(r.JSON())) + "}")}
		})
		if err := waitForJobDone(ctx, c.Client.Job(id), rowCount); err != nil {
			return 0, err
		}
		return measureDuration(func() error {
			_, err := c.Run(ctx, "job", "results", id, "--db-env", "MUSIC", "--update", "tracks", "--key", "id", "--set", "lufs=result.lufs")
			return err
		})
	})
	if err := errors.Join(err, checkTracks(ctx, db, rowCount), createTracks(ctx, pg, rowCount)); err != nil {
		return nil, err
	}
	peerTime, err := measureDuration(func() error {
		return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) (err error) {
			for id := int64(1); id <= int64(rowCount) && err == nil; id++ {
				_, err = tx.Exec(ctx, "UPDATE tracks SET lufs = $1 WHERE id = $2", formatLoudness(id), id) // pgx prepares it once
			}
			return err
		})
	})
	return []measurement{{
		label: sprintf("`job results --update` of %d PostgreSQL rows", rowCount), unit: perSecond, value: computeRate(rowCount, sluiceTime),
		peer: peer{name: "a prepared UPDATE for each row, in one transaction", value: computeRate(rowCount, peerTime)}, minRatio: 5,
	}}, errors.Join(err, checkTracks(ctx, db, rowCount))
}

func createTracks(ctx context.Context, pg *localcluster.Postgres, rowCount int) error {
	return pg.Exec(ctx, "DROP TABLE IF EXISTS tracks",
		"CREATE TABLE tracks (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, path text NOT NULL, lufs numeric(4, 1))",
		fmt.Sprintf("INSERT INTO tracks (path) SELECT md5(n::text) || '.wav' FROM generate_series(1, %d) AS n", rowCount),
		"VACUUM ANALYZE tracks", "CHECKPOINT")
}

func checkTracks(ctx context.Context, db *pgx.Conn, rowCount int) error {
	var correctCount int
	if err := db.QueryRow(ctx, "SELECT count(*) FROM tracks WHERE lufs = -(id % 60 + id % 10 / 10.0)").Scan(&correctCount); err != nil {
		return err
	}
	return checkCount("rows with their result", correctCount, rowCount)
}

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/localcluster"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const cycleCallers = 64

// A cycleWorkload leases cycleCount of recordCount person records, each by a filter on its city, and updates them.
type cycleWorkload struct{ recordCount, cityCount, cycleCount int }

func (w cycleWorkload) getCity(cycle int) string { return fmt.Sprint("c", cycle%w.cityCount) }

// buildVisitUpdate checks that record has the given city and no visits, and returns the fields to save.
func buildVisitUpdate(record []byte, city string) (json.RawMessage, error) {
	if gjson.GetBytes(record, "city").Str != city || gjson.GetBytes(record, "visits").Int() != 0 {
		return nil, fmt.Errorf("expected an unvisited record of %s, got %s", city, record)
	}
	return json.RawMessage(`{"visits":1}`), nil
}

func (b *bench) measureLeaseCycle(ctx context.Context) ([]measurement, error) {
	recordCount := b.scaleCount(1_000_000)
	w := cycleWorkload{recordCount: recordCount, cityCount: max(recordCount/1000, 1), cycleCount: recordCount / 10}
	sluiceDuration, err := runOnCluster(ctx, b, 1, w.runOnSluice)
	if err != nil {
		return nil, err
	}
	p := peer{name: "PostgreSQL, an index and SKIP LOCKED"}
	postgresDuration, err := w.runOnPostgres(ctx)
	if p.value = computeRate(w.cycleCount, postgresDuration); errors.Is(err, exec.ErrNotFound) {
		p.unavailableErr, err = errNoPostgres, nil
	}
	label := sprintf("64 callers lease one of %d by an indexed field, save it and delay it; 1 node", recordCount)
	return []measurement{{label: label, unit: perSecond, value: computeRate(w.cycleCount, sluiceDuration), peer: p, minRatio: 2}}, err
}

func (c *cluster) createIndexedQueue(ctx context.Context, queue, field string) error {
	_, err := c.Client.Queues().CreateQueue(ctx, &pb.CreateQueueRequest{Name: queue, Settings: &pb.QueueSettings{Indexes: []string{field}}})
	return err
}

func (w cycleWorkload) runOnSluice(ctx context.Context, c *cluster) (time.Duration, error) {
	const queue = "people"
	if err := c.createIndexedQueue(ctx, queue, "city"); err != nil {
		return 0, err
	}
	job, err := c.submitJob(ctx, queue, newPersonShape(w.cityCount), w.recordCount)
	if err != nil {
		return 0, err
	}
	elapsed, err := runConcurrently(ctx, cycleCallers, w.cycleCount, func(ctx context.Context, i int) error {
		lease, err := c.leaseOne(ctx, queue, client.Where(fmt.Sprintf("city == %q", w.getCity(i))), client.For(5*time.Minute))
		if err != nil {
			return err
		}
		save, err := buildVisitUpdate(lease.Records[0].JSON, w.getCity(i))
		if err != nil {
			return err
		}
		return lease.Release(ctx, client.Outcome{Save: save, Delay: time.Hour})
	})
	if err != nil {
		return 0, err
	}
	state, err := job.Status(ctx)
	if err != nil {
		return 0, err
	}
	return elapsed, checkCount("records delayed", state.Counts.Delayed, w.cycleCount)
}

// runOnPostgres uses one prepared statement and one commit for each lease and each release. The table fits in
// shared_buffers.
func (w cycleWorkload) runOnPostgres(ctx context.Context) (time.Duration, error) {
	pg, err := localcluster.StartPostgres(ctx, "shared_buffers=2GB", "max_wal_size=8GB")
	if err != nil {
		return 0, err
	}
	defer pg.Close()
	db, err := pgxpool.New(ctx, fmt.Sprint(pg.URL, "&pool_max_conns=", cycleCallers))
	if err != nil {
		return 0, err
	}
	defer db.Close()
	if err := w.loadPostgres(ctx, pg, db); err != nil {
		return 0, err
	}
	elapsed, err := runConcurrently(ctx, cycleCallers, w.cycleCount, func(ctx context.Context, i int) error {
		var id, fence int64
		var record []byte
		err := db.QueryRow(ctx, `
			UPDATE people SET due = now() + interval '5 minutes', fence = fence + 1
			WHERE id = (SELECT id FROM people WHERE city = $1 AND due <= now() ORDER BY due LIMIT 1 FOR UPDATE SKIP LOCKED)
			RETURNING id, fence, record`, w.getCity(i)).Scan(&id, &fence, &record)
		if err != nil {
			return err
		}
		save, err := buildVisitUpdate(record, w.getCity(i))
		if err != nil {
			return err
		}
		_, err = db.Exec(ctx, `UPDATE people SET record = record || $3, due = now() + interval '1 hour' WHERE id = $1 AND fence = $2`, id, fence, save)
		return err
	})
	if err != nil {
		return 0, err
	}
	var visited int
	if err := db.QueryRow(ctx, `SELECT count(*) FROM people WHERE record->>'visits' = '1'`).Scan(&visited); err != nil {
		return 0, err
	}
	return elapsed, checkCount("rows saved in PostgreSQL", visited, w.cycleCount)
}

// loadPostgres loads and indexes the people, and opens every connection.
func (w cycleWorkload) loadPostgres(ctx context.Context, pg *localcluster.Postgres, db *pgxpool.Pool) error {
	err := pg.Exec(ctx, `CREATE TABLE people (id bigint, city text, record jsonb, due timestamptz DEFAULT now(), fence bigint DEFAULT 0)`)
	if err != nil {
		return err
	}
	person := newPersonShape(w.cityCount)
	_, err = db.CopyFrom(ctx, pgx.Identifier{"people"}, []string{"id", "city", "record"}, pgx.CopyFromSlice(w.recordCount, func(i int) ([]any, error) {
		return []any{i + 1, w.getCity(i + 1), person.appendRecord(nil, i+1)}, nil
	}))
	if err != nil {
		return err
	}
	if err := pg.Exec(ctx, "ALTER TABLE people ADD PRIMARY KEY (id)", "CREATE INDEX ON people (city, due)", "VACUUM ANALYZE people", "CHECKPOINT"); err != nil {
		return err
	}
	for range cycleCallers {
		connection, err := db.Acquire(ctx)
		if err != nil {
			return err
		}
		defer connection.Release()
	}
	return nil
}

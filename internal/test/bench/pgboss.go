package main

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/sluice/sluice/internal/test/localcluster"
)

const (
	pgBossVersion = "12.45.0"
	// pgBossRecordCount is a tenth of Sluice's workload, which would take minutes for each of pgBossSettings.
	pgBossRecordCount = 100_000
)

//go:embed pgboss.mts
var pgBossScript []byte

// pgBossSettings are the candidates for the fastest configuration.
var pgBossSettings = []struct{ batchSize, workerCount int }{{1000, 1}, {1000, 2}, {4000, 1}}

// measurePgBoss returns the best rate of pg-boss from the first insert to the last completion, with one active job for
// each value of the field "tenant". Unlike an ordered queue, that does not guarantee their order.
func (b *bench) measurePgBoss(ctx context.Context, shape recordShape, recordCount int) (peer, error) {
	p := peer{name: sprintf("pg-boss %s, groupConcurrency 1, 1 PostgreSQL node, only the first %d records", pgBossVersion, recordCount)}
	// JIT compilation is off, because it would be repeated for each short query with a high estimated cost.
	pg, err := localcluster.StartPostgres(ctx, "shared_buffers=2GB", "max_wal_size=8GB", "jit=off")
	if errors.Is(err, exec.ErrNotFound) {
		p.unavailableErr = errNoPostgres
		return p, nil
	} else if err != nil {
		return p, err
	}
	defer pg.Close()

	directory := filepath.Join(b.runDirectory, "pg-boss")
	install := exec.CommandContext(ctx, "npm", "install", "--prefix", directory, "--ignore-scripts", "--no-audit", "--no-fund", "pg-boss@"+pgBossVersion)
	if output, err := install.CombinedOutput(); err != nil {
		log.Printf("  npm install: %v\n%s", err, output)
		p.unavailableErr = errors.New("install Node.js 26 and npm, with access to its registry")
		return p, ctx.Err()
	}
	var records []byte
	for row := 1; row <= recordCount; row++ {
		records = append(shape.appendRecord(records, row), '\n')
	}
	scriptPath, recordsPath := filepath.Join(directory, "pgboss.mts"), filepath.Join(directory, "records.jsonl")
	if err := errors.Join(os.WriteFile(scriptPath, pgBossScript, 0o600), os.WriteFile(recordsPath, records, 0o600)); err != nil {
		return p, err
	}

	for _, settings := range pgBossSettings {
		if err := pg.Exec(ctx, "DROP SCHEMA IF EXISTS pgboss CASCADE", "CHECKPOINT"); err != nil {
			return p, err
		}
		cmd := exec.CommandContext(ctx, "node", scriptPath, recordsPath, strconv.Itoa(settings.batchSize), strconv.Itoa(settings.workerCount))
		cmd.Env, cmd.Stderr = append(os.Environ(), "DATABASE_URL="+pg.URL), os.Stderr
		output, runErr := cmd.Output()
		elapsedSeconds, err := strconv.ParseFloat(string(bytes.TrimSpace(output)), 64)
		if err := cmp.Or(runErr, err); err != nil {
			return p, fmt.Errorf("pg-boss with %+v: %w", settings, err)
		}
		rate := float64(recordCount) / elapsedSeconds
		log.Print(sprintf("  pg-boss, %+v: %.0f/s", settings, rate))
		p.value = max(p.value, rate)
	}
	return p, nil
}

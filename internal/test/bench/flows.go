package main

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const claimsDefinitions = `
schemas:
  claims:
    fields:
      - {name: claim_id, constraints: {required: true}}
      - {name: first_name}
      - {name: last_name}
      - {name: service_date, type: date, format: "%m/%d/%Y"}
      - {name: code}
      - {name: units, type: integer}
      - {name: unit_price, type: number}
      - {name: state}
      - {name: note}
  common:
    fields: [{name: claim}, {name: patient}, {name: date, type: date}, {name: code}, {name: state}, {name: total, type: number, scale: 2}]
mappings:
  claims: {claim: upper(claim_id), patient: 'last_name + ", " + first_name', date: service_date, total: units * unit_price}
targets:
  file: {path: claims.tsv}
routes:
  - {name: claims, pattern: "claims%", source_schema: claims, mapping: claims, target_schema: common, target: file}
`

// The peers get explicit types and formats, so that they spend no time on inference.
const (
	claimsSQL = `COPY (
	SELECT upper(claim_id) AS claim, last_name || ', ' || first_name AS patient, service_date AS date, code, state, units * unit_price AS total
	FROM read_csv('claims.csv', auto_detect = false, header = true, dateformat = '%m/%d/%Y', columns = {
		'claim_id': 'VARCHAR', 'first_name': 'VARCHAR', 'last_name': 'VARCHAR', 'service_date': 'DATE', 'code': 'VARCHAR',
		'units': 'INTEGER', 'unit_price': 'DECIMAL(9, 2)', 'state': 'VARCHAR', 'note': 'VARCHAR'})
	) TO 'duckdb.tsv' (DELIMITER '\t', HEADER)`
	claimsMiller = `$* = {"claim": toupper($claim_id), "patient": $last_name . ", " . $first_name,
	"date": strftime(strptime($service_date, "%m/%d/%Y"), "%Y-%m-%d"), "code": $code, "state": $state, "total": fmtnum($units * $unit_price, "%.2f")}`
)

// writeClaims writes recordCount rows, and returns the SHA-256 of the expected output.
func writeClaims(path string, recordCount int) (string, error) {
	firstNames := []string{"Ana", "José", "Mei", "Omar", "Ida", "Ngozi", "Petr"}
	lastNames := []string{"Berg", "Ortiz", "Chen", "Haddad", "Lund", "Okafor", "Nováková"}
	states := []string{"NY", "NJ", "CA", "TX", "WA"}
	notes := []string{"", "follow-up", `"seen twice, same day"`, "referred"}
	random, expected := rand.New(rand.NewPCG(3, 4)), sha256.New()
	chooseRandom := func(choices []string) string { return choices[random.IntN(len(choices))] }
	err := writeFile(path, func(w *bufio.Writer) error {
		fmt.Fprintln(w, "claim_id,first_name,last_name,service_date,code,units,unit_price,state,note")
		fmt.Fprintln(expected, "claim\tpatient\tdate\tcode\tstate\ttotal")
		for row := range recordCount {
			id, firstName, lastName, state := fmt.Sprintf("clm-%08d", row), chooseRandom(firstNames), chooseRandom(lastNames), chooseRandom(states)
			year, month, day := 2020+random.IntN(7), 1+random.IntN(12), 1+random.IntN(28)
			code, units, cents := 90000+random.IntN(9999), 1+random.IntN(9), 100+random.IntN(99900)
			fmt.Fprintf(w, "%s,%s,%s,%02d/%02d/%d,%d,%d,%d.%02d,%s,%s\n", id, firstName, lastName, month, day, year, code, units, cents/100, cents%100, state, chooseRandom(notes))
			fmt.Fprintf(expected, "%s\t%s, %s\t%d-%02d-%02d\t%d\t%s\t%d.%02d\n", strings.ToUpper(id), lastName, firstName, year, month, day, code, state, units*cents/100, units*cents%100)
		}
		return nil
	})
	return string(expected.Sum(nil)), err
}

// mapClaims runs cmd in runDirectory, and compares the SHA-256 of the file output (or of stdout, if output is empty)
// with expected.
func (b *bench) mapClaims(ctx context.Context, cmd *exec.Cmd, output, expected string) (commandStats, error) {
	actual := sha256.New()
	cmd.Dir = b.runDirectory
	stats, err := b.runCommand(ctx, cmd, func(_ int, line []byte) error {
		if output == "" {
			fmt.Fprintf(actual, "%s\n", line)
		}
		return nil
	})
	if err == nil && output != "" {
		var file *os.File
		if file, err = os.Open(filepath.Join(b.runDirectory, output)); err == nil {
			defer os.Remove(file.Name())
			defer file.Close()
			_, err = io.Copy(actual, file)
		}
	}
	if err == nil && string(actual.Sum(nil)) != expected {
		err = fmt.Errorf("%s did not write the expected rows", filepath.Base(cmd.Path))
	}
	return stats, err
}

func (b *bench) measureFlows(ctx context.Context) ([]measurement, error) {
	recordCount, input := b.scaleCount(2_000_000), filepath.Join(b.runDirectory, "claims.csv")
	expected, err := writeClaims(input, recordCount)
	if err == nil {
		err = os.WriteFile(filepath.Join(b.runDirectory, "flows.yaml"), []byte(claimsDefinitions), 0o666)
	}
	if err != nil {
		return nil, err
	}
	duckDB, miller := peer{name: "DuckDB, which does not sync its output"}, peer{name: "Miller"}
	var program string
	if program, duckDB.unavailableErr = b.findPeer(ctx, "duckdb", "duckdb-cli"); duckDB.unavailableErr == nil {
		stats, err := b.mapClaims(ctx, exec.CommandContext(ctx, program, "-c", claimsSQL), "duckdb.tsv", expected)
		if err != nil {
			return nil, err
		}
		duckDB.value = computeRate(recordCount, stats.elapsed)
	}
	if program, miller.unavailableErr = b.findPeer(ctx, "mlr", "miller"); miller.unavailableErr == nil {
		stats, err := b.mapClaims(ctx, exec.CommandContext(ctx, program, "--icsv", "--otsv", "put", claimsMiller, "claims.csv"), "", expected)
		if err != nil {
			return nil, err
		}
		miller.value = computeRate(recordCount, stats.elapsed)
	}
	convert, err := b.mapClaims(ctx, b.newShell().Command(ctx, "convert", "claims.csv", "--defs", "flows.yaml", "--out", "out"), "out/claims.tsv", expected)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Mkdir(filepath.Join(b.runDirectory, "inbox"), 0o777), os.Rename(input, filepath.Join(b.runDirectory, "inbox", "claims.csv"))); err != nil {
		return nil, err
	}
	watch, err := b.mapClaims(ctx, b.newShell().Command(ctx, "watch", "inbox", "--defs", "flows.yaml", "--out", "out", "--settle", "0", "--until-idle"), "out/claims.tsv", expected)
	return []measurement{
		{label: sprintf("%d claims through convert --defs", recordCount), unit: perSecond, value: computeRate(recordCount, convert.elapsed), peer: duckDB, minRatio: 1},
		{label: "its memory", unit: mebibytes, value: toMebibytes(convert.peakMemoryBytes), maxValue: convertLimitMiB},
		{label: "the same through watch --defs, with --settle 0", unit: perSecond, value: computeRate(recordCount, watch.elapsed), peer: miller, minRatio: 2},
	}, err
}

package sqlwriter

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/data/table/sqltable/sqltest"
)

type randomRow struct {
	ID      int       `json:"id"`
	Integer int64     `json:"whole"`
	Float   float64   `json:"float64"`
	Text    string    `json:"note"`
	Binary  []byte    `json:"data"`
	Instant time.Time `json:"at"`
	JSON    []string  `json:"tags"`
}

func generateRow(t *rapid.T) randomRow {
	text := rapid.StringOf(rapid.OneOf(rapid.RuneFrom([]rune(`\"'{},? NUL`)), rapid.Rune().Filter(func(r rune) bool { return r != 0 })))
	return randomRow{
		Integer: rapid.Int64().Draw(t, "integer"),
		Float:   rapid.Float64Range(-math.MaxFloat64, math.MaxFloat64).Draw(t, "float"),
		Text:    text.Draw(t, "text"),
		Binary:  append([]byte{}, rapid.SliceOf(rapid.Byte()).Draw(t, "binary")...),
		Instant: time.UnixMicro(rapid.Int64Range(1e6, math.MaxInt32*1e6).Draw(t, "instant")).UTC(),
		JSON:    append([]string{}, rapid.SliceOfN(text, 0, 3).Draw(t, "tags")...),
	}
}

func TestRandomValuesRoundTrip(t *testing.T) {
	t.Parallel()
	expected := make([]randomRow, 300)
	var records []Record
	for seed := range expected {
		expected[seed] = rapid.Custom(generateRow).Example(seed)
		expected[seed].ID = seed
		record, err := json.Marshal(expected[seed])
		requireNoError(t, err)
		records = append(records, Record{Row: int64(seed + 1), JSON: string(record), Status: "done"})
	}
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		columns := map[string]string{
			"postgres": "data bytea, at timestamptz", "mysql": "data blob, at timestamp(6) NULL", "sqlite": "data blob, at datetime",
		}[db.Dialect]
		db.Exec(fmt.Sprintf(`CREATE TABLE t (id int PRIMARY KEY, whole bigint, float64 double precision, note text, %s, tags json,
			sluice_status text, sluice_result text, sluice_error text)`, columns))
		expectRows := func(operation string) {
			var actual []randomRow
			requireNoError(t, json.Unmarshal([]byte("["+strings.Join(readTable(t, db.URL, "t"), ",")+"]"), &actual))
			if len(actual) != len(expected) {
				t.Fatalf("%s: got %d rows, expected %d", operation, len(actual), len(expected))
			}
			for i := range expected {
				if !reflect.DeepEqual(actual[i], expected[i]) {
					t.Fatalf("%s:\n     got %+v\nexpected %+v", operation, actual[i], expected[i])
				}
			}
		}
		for range 2 {
			requireExport(t, Export{URL: db.URL, Table: "t"}, records)
			expectRows("export")
		}
		update := Update{URL: db.URL, Table: "t", Key: []string{"id"}}
		for _, name := range []string{"whole", "float64", "note", "data", "at", "tags"} {
			db.Exec("UPDATE t SET " + name + " = NULL")
			update.Assignments = append(update.Assignments, Assignment{name, name})
		}
		requireUpdate(t, update, records)
		expectRows("update")
	})
}

package sqlwriter

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"iter"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

func iterateValues[T any](values []T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for _, value := range values {
			if !yield(value, nil) {
				return
			}
		}
	}
}

func parseFields(t *testing.T, fields string) []schema.Field {
	t.Helper()
	parsed, err := schema.Parse([]byte("fields: [" + fields + "]"))
	requireNoError(t, err)
	return parsed.Fields
}

// deliverRecords writes records under d.ID, or under a new ID if that is empty.
func deliverRecords(t *testing.T, d Delivery, records ...string) (isRepeat bool, err error) {
	if d.ID == "" {
		d.ID = rand.Text()
	}
	var messages []json.RawMessage
	for _, record := range records {
		messages = append(messages, []byte(record))
	}
	return d.Write(t.Context(), iterateValues(messages))
}

func requireDelivery(t *testing.T, d Delivery, records ...string) {
	t.Helper()
	_, err := deliverRecords(t, d, records...)
	requireNoError(t, err)
}

// newDoneRecords takes alternating records and results.
func newDoneRecords(pairs ...string) (records []Record) {
	for i := 0; i < len(pairs); i += 2 {
		records = append(records, Record{Row: int64(len(records) + 1), JSON: pairs[i], Result: pairs[i+1], Status: "done"})
	}
	return records
}

func readTable(t *testing.T, url, name string) []string {
	t.Helper()
	reader, err := sqltable.Open(t.Context(), url, sqltable.Options{Table: name})
	requireNoError(t, err)
	return readRecords(t, reader)
}

// readRecords closes reader.
func readRecords(t *testing.T, reader table.Reader) (records []string) {
	t.Helper()
	defer reader.Close()
	requireNoError(t, table.ForEachRow(reader, func(row table.Row) error { records = append(records, string(row.JSON)); return nil }, nil))
	return records
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expectRejection requires a permanent error that contains each of fragments.
func expectRejection(t *testing.T, err error, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if err == nil || errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), fragment) {
			t.Errorf("got error %v, expected a permanent one with %q", err, fragment)
		}
	}
}

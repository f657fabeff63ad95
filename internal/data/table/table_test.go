package table_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table"
)

// Property tests use a fixed seed unless -rapid.seed overrides it.
var _ = flag.Set("rapid.seed", "1")

// A readResult is the complete output of reading one input.
type readResult struct {
	columns   []string
	records   []string
	lines     []int64
	rowErrors []*table.RowError
	warnings  string
	err       error
}

func readAll(options table.Options, open func(table.Options) (table.Reader, error)) (result readResult) {
	options.OnWarning = func(warning string) { result.warnings += warning + "\n" }
	r, err := open(options)
	if err != nil {
		result.err = err
		return result
	}
	defer r.Close()
	result.columns = r.Columns()
	for {
		row, err := r.Next()
		var rowErr *table.RowError
		switch {
		case errors.As(err, &rowErr):
			result.rowErrors = append(result.rowErrors, rowErr)
		case errors.Is(err, io.EOF):
			return result
		case err != nil:
			result.err = err
			return result
		default:
			result.records, result.lines = append(result.records, string(row.JSON)), append(result.lines, row.Line)
		}
	}
}

func readText(name, content string, options table.Options) readResult {
	return readAll(options, func(o table.Options) (table.Reader, error) {
		return table.NewReader(name, strings.NewReader(content), o)
	})
}

func readFile(path string, options table.Options) readResult {
	return readAll(options, func(o table.Options) (table.Reader, error) { return table.Open(path, o) })
}

// listErrors returns the messages of the row errors and of the fatal error.
func (r readResult) listErrors() (messages []string) {
	for _, rowErr := range r.rowErrors {
		messages = append(messages, rowErr.Error())
	}
	if r.err != nil {
		messages = append(messages, r.err.Error())
	}
	return messages
}

type testingT interface {
	Helper()
	Fatalf(string, ...any)
}

// assertEqual checks the records, and that each error contains the corresponding one of errorTexts.
func (r readResult) assertEqual(t testingT, records []string, errorTexts ...string) {
	t.Helper()
	if !slices.Equal(r.records, records) || !slices.EqualFunc(r.listErrors(), errorTexts, strings.Contains) {
		t.Fatalf("got records %.2000s\nand errors %q\nexpected records %.2000s\nand errors %q", fmt.Sprint(r.records), r.listErrors(), fmt.Sprint(records), errorTexts)
	}
}

func listRecords(records ...string) []string { return records }

func parseSchema(t testing.TB, text string) *schema.Schema {
	t.Helper()
	s, err := schema.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func must[T any](value T, err error) T {
	requireNoError(err)
	return value
}

func requireNoError(err error) {
	if err != nil {
		panic(err)
	}
}

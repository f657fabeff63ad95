package scan

import (
	"encoding/csv"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// Property tests use a fixed seed unless -rapid.seed overrides it.
var _ = flag.Set("rapid.seed", "1")

type scanner interface{ Next() (*cell.Row, error) }

var scannerFactories = map[string]func(io.Reader) scanner{
	"csv":      func(r io.Reader) scanner { return NewDelimited(r, Dialect{Delimiter: ","}) },
	"spaced":   func(r io.Reader) scanner { return NewDelimited(r, Dialect{Delimiter: "¦", Spaced: true}) },
	"escaped":  func(r io.Reader) scanner { return NewDelimited(r, Dialect{Delimiter: "¦", BackslashEscapes: true}) },
	"unquoted": func(r io.Reader) scanner { return NewDelimited(r, Dialect{Delimiter: ",", NoQuotes: true}) },
	"lines":    func(r io.Reader) scanner { return NewLines(r) },
	"null":     func(r io.Reader) scanner { return NewNullLines(r) },
	"values":   func(r io.Reader) scanner { return NewValues(r) },
}

func scanAll(s scanner) (rows []cell.Row, _ error) {
	for {
		row, err := s.Next()
		if errors.Is(err, io.EOF) {
			return rows, nil
		} else if err != nil {
			return rows, err
		}
		rows = append(rows, row.Clone())
	}
}

func scanText(kind, text string) []cell.Row {
	rows, _ := scanAll(scannerFactories[kind](strings.NewReader(text))) // callers compare the rows
	return rows
}

func getCellTexts(rows []cell.Row) (all [][]string) {
	for _, row := range rows {
		var cells []string
		for _, c := range row.Cells {
			cells = append(cells, string(c.Text))
		}
		all = append(all, cells)
	}
	return all
}

func getRawTexts(rows []cell.Row) (all []string) {
	for _, row := range rows {
		all = append(all, string(row.Raw))
	}
	return all
}

// FuzzWindow checks that read boundaries do not affect the result.
func FuzzWindow(f *testing.F) {
	for _, seed := range []string{"a,\"b\"\"\r\n\" ,c\r\n\r\"x", "a¦ \"b\"¦  c\r", "[{\"a\":\"\\\"}\"},\r\n1 ,[]]\r\n", "a\x00\r\n", "\"a\\\"\" ¦b\\¦\\\n\\\\¦\"\"\"\"x\n\""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for kind, scanner := range scannerFactories {
			unsplit := fmt.Sprint(scanAll(scanner(iotest.DataErrReader(strings.NewReader(text)))))
			if bytewise := fmt.Sprint(scanAll(scanner(iotest.OneByteReader(strings.NewReader(text))))); bytewise != unsplit {
				t.Fatalf("%s: bytewise %s, unsplit %s", kind, bytewise, unsplit)
			}
		}
	})
}

// FuzzDelimited checks that no text is lost, and that whatever encoding/csv accepts reads the same.
func FuzzDelimited(f *testing.F) {
	for _, seed := range []string{"a,b\n\"x\"\"\n\",\n", "1,\"x\n2,\"y\"", "\"27\" TV\",5", "a,b,c,d,e\n-,,longer than a word,\tx\x01-,é,\"q\",last\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "\r", "") // encoding/csv rewrites it
		rows := scanText("csv", text)
		if actual := strings.Join(getRawTexts(rows), "\n"); actual != strings.TrimSuffix(text, "\n") {
			t.Fatalf("the rows add up to %q", actual)
		}
		reference := csv.NewReader(strings.NewReader(text))
		reference.FieldsPerRecord = -1
		actual := getCellTexts(slices.DeleteFunc(rows, func(row cell.Row) bool { return len(row.Raw) == 0 }))
		if expected, err := reference.ReadAll(); err == nil && len(text) < cell.MaxColumns && !slices.EqualFunc(actual, expected, slices.Equal) {
			t.Fatalf("got %q, expected %q", actual, expected)
		}
	})
}

// FuzzValues checks that an array splits as encoding/json/v2 splits it.
func FuzzValues(f *testing.F) {
	f.Add(`[{"a":"\"]"}, [1,[2]], "x,", 1e3 ]`)
	f.Fuzz(func(t *testing.T, text string) {
		var expected []jsontext.Value
		if json.Unmarshal([]byte(text), &expected, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) != nil || expected == nil {
			return
		}
		actual := getRawTexts(scanText("values", text))
		if !slices.EqualFunc(actual, expected, func(a string, b jsontext.Value) bool { return strings.TrimSpace(a) == string(b) }) {
			t.Fatalf("got %q, expected %q", actual, expected)
		}
	})
}

func TestLinesRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lines := rapid.SliceOf(rapid.StringMatching(`[a é",]{0,600}`)).Draw(t, "lines")
		end, kind := rapid.SampledFrom([]string{"\n", "\r", "\r\n", "\x00"}).Draw(t, "end"), "lines"
		if end == "\x00" {
			kind = "null"
		}
		if actual := getRawTexts(scanText(kind, strings.Join(append(lines, ""), end))); !slices.Equal(actual, lines) {
			t.Fatalf("got %q", actual)
		}
	})
}

func TestRowsLargerThanTheWindow(t *testing.T) {
	longText := strings.Repeat("x", maxWindowBytes+1)
	manyRows := strings.Repeat(longText[:1<<16]+"\r\n", maxWindowBytes>>16)
	for _, c := range []struct {
		kind, text string
		cause      error
		lastLine   int64
	}{
		{"csv", "a," + longText + "\r\nlast", cell.ErrTooLong, 2},
		{"csv", "\"\n\",\"" + longText + "\"\nlast", cell.ErrTooLong, 3},
		{"csv", "a,\"open\n" + manyRows + "last", ErrOpenQuote, 2 + maxWindowBytes>>16},
		{"lines", longText[2:] + "\r\nlast", cell.ErrTooLong, 2},
	} {
		rows := scanText(c.kind, c.text)
		if last := rows[len(rows)-1]; !errors.Is(rows[0].Err, c.cause) || string(last.Raw) != "last" || last.Line != c.lastLine {
			t.Errorf("%.12q: the first row has %v, and the last is %.12q on line %d", c.text, rows[0].Err, last.Raw, last.Line)
		}
	}
	if _, err := scanAll(NewValues(strings.NewReader(`["` + longText))); !strings.Contains(fmt.Sprint(err), "limit of 1 MiB") {
		t.Errorf("an unterminated JSON value gave %v", err)
	}
}

func TestSegmentsYieldSameRows(t *testing.T) {
	parts := []string{"a", "long enough", "é", " ", "\u00a0", "\t", ",", ",", `,"x,y"`, `"`, `""`, "\n", "\n", "\nb", "\nb,", "\r\n", "\r"}
	var segmentRowCount int64
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(parts), 10, 60).Draw(t, "parts"), "")
			input := rapid.SampledFrom([]io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))}).Draw(t, "input")
			unsplit, segmentScanner := NewDelimited(input, Dialect{Delimiter: ","}), NewDelimited(nil, Dialect{Delimiter: ","})
			var actual []cell.Row
			for size, segment := rapid.IntRange(1, 100).Draw(t, "size"), new(Segment); ; {
				if err := unsplit.Cut(segment, size, nil); err != nil {
					t.Fatal(err)
				}
				segmentScanner.Load(segment)
				rows, _ := scanAll(segmentScanner)
				isBlank := func(row cell.Row) bool {
					return !slices.ContainsFunc(row.Cells, func(c cell.Cell) bool { return !c.IsBlank() })
				}
				next, err := unsplit.Next()
				if int64(len(rows)) != segment.RowCount || slices.ContainsFunc(rows, isBlank) || len(rows) > 0 && (err != nil || isBlank(*next)) {
					t.Fatalf("%q: a segment of %d rows has %q, before %v", text, segment.RowCount, getRawTexts(rows), next)
				}
				if err != nil {
					break
				}
				actual, segmentRowCount = append(append(actual, rows...), next.Clone()), segmentRowCount+segment.RowCount
			}
			if expected := scanText("csv", text); fmt.Sprint(actual) != fmt.Sprint(expected) {
				t.Fatalf("%q: got %v, expected %v", text, actual, expected)
			}
		}
	})
	if segmentRowCount == 0 {
		t.Error("every segment was empty")
	}
}

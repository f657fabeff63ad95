package table_test

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/cell"
)

func writeRecords(format string, options table.WriteOptions, records ...string) (string, error) {
	var out bytes.Buffer
	w, err := table.NewWriter(&out, format, options)
	if err != nil {
		return "", err
	}
	for _, record := range records {
		if err := w.Write([]byte(record)); err != nil {
			w.Abort()
			return "", err
		}
	}
	err = w.Close()
	return out.String(), err
}

func TestWriting(t *testing.T) {
	type options = table.WriteOptions
	fixed := options{Schema: parseSchema(t, `{format: fixed, fields: [{name: s, width: 3}, {name: n, type: number, scale: 2, width: 6}, {name: d, type: date, format: "%Y%m%d", width: 8}]}`)}
	for _, c := range []struct {
		format              string
		options             options
		records             []string
		expected, errorText string
	}{
		{"csv", options{}, listRecords(`{"a":1.50}`, `{"b":{"c":[1]},"a":null}`, `{"z":"=1\n"}`), "a,b,z\n1.50,,\n,\"{\"\"c\"\":[1]}\",\n,,\"=1\n\"\n", ""},
		{"tsv", options{Columns: listRecords("b", "a")}, listRecords(`{"a":"27\" TV","b":"x\ty"}`), "b\ta\n\"x\ty\"\t27\" TV\n", ""},
		{"csv", options{Columns: listRecords("a")}, nil, "a\n", ""},
		{"csv", options{Columns: listRecords("a")}, listRecords(`{"a":1,"b":2}`), "", `the field "b" has no column`},
		{"jsonl", options{}, listRecords("{\n\"a\": 1}"), "{\"a\":1}\n", ""},
		{"json", options{}, nil, "[]\n", ""},
		{"fixed", fixed, listRecords(`{"s":"é","n":1.5,"d":"2024-01-31"}`), "é    1.5020240131\n", ""},
		{"fixed", fixed, listRecords(`{"s":"long"}`), "", `s "long" is wider than its width of 3`},
		{"fixed", fixed, listRecords(`{"s":"a\nb"}`), "", "line break"},
		{"xlsx", options{}, listRecords(`{"s":"` + strings.Repeat("x", 32768) + `"}`), "", "record 1: s is longer than the 32767 characters"},
	} {
		actual, err := writeRecords(c.format, c.options, c.records...)
		if actual != c.expected || (err == nil) != (c.errorText == "") || !strings.Contains(fmt.Sprint(err), c.errorText) {
			t.Errorf("%s of %.80s gave %q, %v; expected %q, %s", c.format, c.records, actual, err, c.expected, c.errorText)
		}
	}
}

func TestAbortedStreamEndsWithCompleteRow(t *testing.T) {
	var out bytes.Buffer
	w := must(table.NewWriter(&out, "csv", table.WriteOptions{Columns: listRecords("n")}))
	for out.Len() == 0 {
		requireNoError(w.Write([]byte(`{"n":123456}`)))
	}
	w.Abort()
	if !bytes.HasSuffix(out.Bytes(), []byte("\n123456\n")) {
		t.Errorf("the stream ends in %q", out.Bytes()[out.Len()-10:])
	}
}

// escapableTextGenerator generates text with many characters that the formats must escape.
var escapableTextGenerator = rapid.Custom(func(t *rapid.T) string {
	fragments := strings.Split("a~é~😀~1~ ~,~;~|~\t~\n~\r~\"~'~=~-~@~<~&~\\~\x00~\x1b~\x7f~_x000D~_~\uFFFF", "~")
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(fragments), 0, 6).Draw(t, "pieces"), "")
})

func quoteJSON(text string) string { return string(cell.AppendString(nil, []byte(text))) }

// drawRecords returns records of text. Each starts with an id, so none is an empty row.
func drawRecords(t *rapid.T) (records []string) {
	suffixes := rapid.SliceOfN(rapid.SampledFrom([]string{"", ",x", ";x", " x", "\"", "\nx", "=é"}), 0, 4).Draw(t, "names")
	for i := range rapid.IntRange(1, 5).Draw(t, "rows") {
		record := fmt.Sprintf(`{"id":"r%d"`, i)
		for j, suffix := range suffixes {
			record += "," + quoteJSON(fmt.Sprint("=c", j, suffix)) + ":" + quoteJSON(escapableTextGenerator.Draw(t, "cell"))
		}
		records = append(records, record+"}")
	}
	return records
}

var formats = []string{"csv", "tsv", "jsonl", "json", "xlsx"}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		format, records := rapid.SampledFrom(formats).Draw(t, "format"), drawRecords(t)
		readText("f."+format, must(writeRecords(format, table.WriteOptions{}, records...)), table.Options{ExpectedColumns: listRecords("id")}).assertEqual(t, records)
	})
}

func TestFixedWidthRoundTrip(t *testing.T) {
	const fields = "format: fixed\nfields: [{name: s, width: 16}, {name: n, type: integer, start: 19, width: 20}]\n"
	schemas := []table.Options{{Schema: parseSchema(t, fields)}, {Schema: parseSchema(t, fields+"width_unit: bytes")}}
	record := rapid.Custom(func(t *rapid.T) string {
		return fmt.Sprintf(`{"s":%s,"n":%d}`, quoteJSON(rapid.StringMatching(`[a°😀][a°😀 ,"]{0,2}[a°]`).Draw(t, "s")), rapid.Int64().Draw(t, "n"))
	})
	rapid.Check(t, func(t *rapid.T) {
		options, records := schemas[rapid.IntRange(0, 1).Draw(t, "unit")], rapid.SliceOf(record).Draw(t, "records")
		readText("f", must(writeRecords("fixed", table.WriteOptions{Schema: options.Schema}, records...)), options).assertEqual(t, records)
	})
}

func TestWorkbookKeepsTypesAndDigits(t *testing.T) {
	workbook := must(writeRecords("xlsx", table.WriteOptions{}, `{"n":-1.5,"id":9007199254740993,"zip":"02134","f":"=1+1","b":true,"none":null,"o":{"a":1}}`))
	readText("f.xlsx", workbook, table.Options{}).assertEqual(t, listRecords(`{"n":-1.5,"id":"9007199254740993","zip":"02134","f":"=1+1","b":true,"none":null,"o":"{\"a\":1}"}`))
}

type outcome struct{ record, status, result, err string }

func writeReport(format string, options table.WriteOptions, outcomes ...outcome) string {
	var out bytes.Buffer
	r := must(table.NewReport(&out, format, options))
	for _, o := range outcomes {
		requireNoError(r.Write([]byte(o.record), o.status, []byte(o.result), o.err))
	}
	requireNoError(r.Close())
	return out.String()
}

func TestReport(t *testing.T) {
	outcomes := []outcome{
		{`{"n":"-23.1","id":"=cmd()"}`, "done", `{"id":7,"format":{"rate":48},"format.rate":[]}`, ""},
		{string((&table.RowError{Raw: "@1,2,3"}).Record()), "failed", "", "too many cells"},
		{`{"id":"+47 123","saved":true,"sluice_status":"mine"}`, "done", `"-"`, ""},
	}
	const expected = `id,n,saved,record.sluice_status,sluice_raw,sluice_status,sluice_result,sluice_result.id,sluice_result.format.rate,"sluice_result.""format.rate""",sluice_error
'=cmd(),-23.1,,,,done,,7,48,[],
,,,,"'@1,2,3",failed,,,,,too many cells
'+47 123,,true,mine,,done,-,,,,
`
	if actual := writeReport("csv", table.WriteOptions{Columns: listRecords("id", "n")}, outcomes...); actual != expected {
		t.Errorf("got\n%swant\n%s", actual, expected)
	}
	if actual := writeReport("csv", table.WriteOptions{Columns: listRecords("id", "n"), Raw: true}, outcomes...); actual != strings.ReplaceAll(expected, "'", "") {
		t.Errorf("raw report is\n%s", actual)
	}
}

func TestWideResultIsNotFlattened(t *testing.T) {
	fields := map[int]int{}
	for i := range 1001 {
		fields[i] = i
	}
	result := string(must(json.Marshal(fields, json.Deterministic(true))))
	if actual := writeReport("tsv", table.WriteOptions{}, outcome{"{}", "done", result, ""}); actual != "sluice_status\tsluice_result\tsluice_error\ndone\t"+result+"\t\n" {
		t.Errorf("got %.200q", actual)
	}
}

func TestReportRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		format, records := rapid.SampledFrom(formats).Draw(t, "format"), drawRecords(t)
		var outcomes []outcome
		for _, record := range records {
			text := escapableTextGenerator.Draw(t, "result")
			outcomes = append(outcomes, outcome{record, "failed", `{"id":` + quoteJSON(text) + `,"Sluice_Error":1}`, text})
		}
		readText("f."+format, writeReport(format, table.WriteOptions{}, outcomes...), table.Options{}).assertEqual(t, records)
	})
}

func TestDroppedReportColumnsCauseWarning(t *testing.T) {
	for name, text := range map[string]string{
		"error.csv":   "id,sluice_error\n1,mine\n",
		"result.csv":  "id,sluice_result.a,sluice_result.b\n1,2,3\n",
		"error.jsonl": `{"id":"1","sluice_error":"mine"}`,
	} {
		actual := readText(name, text, table.Options{})
		if actual.assertEqual(t, listRecords(`{"id":"1"}`)); strings.Count(actual.warnings, "--keep-report-columns") != 1 {
			t.Errorf("%s: the warnings are %q", name, actual.warnings)
		}
	}
}

func TestBadRowInAReportMustBeCorrected(t *testing.T) {
	bad := outcome{`{"sluice_raw":"=1,2,3"}`, "failed", "", "too many cells"}
	for _, format := range formats {
		actual := readText("f."+format, writeReport(format, table.WriteOptions{Columns: listRecords("a", "b")}, bad), table.Options{})
		actual.assertEqual(t, nil, "still only the text in sluice_raw")
		if record := string(actual.rowErrors[0].Record()); record != bad.record {
			t.Errorf("%s: the row came back as %s", format, record)
		}
	}
	corrected := strings.Replace(writeReport("csv", table.WriteOptions{Columns: listRecords("a", "b")}, bad), "\n,,", "\n1,2,", 1)
	readText("f.csv", corrected, table.Options{}).assertEqual(t, listRecords(`{"a":"1","b":"2"}`))
}

func TestReportRoundTripWithInputSchema(t *testing.T) {
	options := table.Options{Schema: parseSchema(t, `{delimiter: ";", encoding: latin1, header_row: 2,
fields: [{name: s}, {name: n, type: number, decimalChar: ",", groupChar: "."}, {name: d, type: date, format: "%d.%m.%Y"}]}`)}
	expected := listRecords(`{"s":"é","n":1.234,"d":"2024-02-01"}`)
	readText("in.csv", "Title\ns;n;d\n\xe9;1,234;01.02.2024", options).assertEqual(t, expected)
	readText("out.csv", writeReport("csv", table.WriteOptions{}, outcome{expected[0], "failed", "", "timeout"}), options).assertEqual(t, expected)

	bad := writeReport("csv", table.WriteOptions{Columns: listRecords("s", "n", "d")}, outcome{`{"sluice_raw":"x;1.234;31.02.2024"}`, "failed", "", "timeout"})
	readText("out.csv", strings.Replace(bad, "\n,,,", "\nx,1.234,28.02.2024,", 1), options).assertEqual(t, listRecords(`{"s":"x","n":1234,"d":"2024-02-28"}`))
}

func TestFileAppearsAtomically(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "out.csv.gz")
	requireNoError(os.WriteFile(path, []byte("old\n1"), 0o600))
	assertContent := func(record string) {
		t.Helper()
		readFile(path, table.Options{}).assertEqual(t, listRecords(record))
	}
	for _, commit := range []bool{false, true} {
		f := must(table.Create(path, table.WriteOptions{}))
		requireNoError(f.Write([]byte(`{"new":2}`)))
		assertContent(`{"old":"1"}`)
		if commit {
			requireNoError(f.Commit())
		}
		f.Abort()
	}
	assertContent(`{"new":"2"}`)
	if mode := must(os.Stat(path)).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the private file became %v", mode)
	}

	oversizedReport := must(table.CreateReport(filepath.Join(dir, "out.xlsx"), table.WriteOptions{}))
	requireNoError(oversizedReport.Write([]byte("{}"), "failed", nil, strings.Repeat("x", 40_000)))
	if oversizedReport.Commit() == nil {
		t.Error("a cell too long for a workbook was committed")
	}
	if _, err := table.Create(filepath.Join(dir, "out.pdf"), table.WriteOptions{}); err == nil {
		t.Error("a file of unknown format was created")
	}
	if remainingPaths := must(filepath.Glob(filepath.Join(dir, "*"))); !slices.Equal(remainingPaths, listRecords(path)) {
		t.Errorf("the directory contains %q", remainingPaths)
	}
}

package table_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/internal/data/table"
)

func compressText(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(io.WriteString(w, text))
	requireNoError(w.Close())
	return out.String()
}

func TestDialectVariantsReadEqually(t *testing.T) {
	const cleanCSV = "id,name,size\n1,José,\"27\"\" TV\"\n02,\"Lee, B\",5\n"
	expected := listRecords(`{"id":"1","name":"José","size":"27\" TV"}`, `{"id":"02","name":"Lee, B","size":"5"}`)
	joinCells := func(delimiter string) string {
		return strings.ReplaceAll("id~name~size\n1~José~27\" TV\n02~Lee, B~5\n", "~", delimiter)
	}
	for name, c := range map[string]struct{ text, warning string }{
		"clean.csv":          {cleanCSV, ""},
		"CAPITALS.CSV":       {cleanCSV, ""},
		"crlf.csv":           {strings.ReplaceAll(cleanCSV, "\n", "\r\n"), ""},
		"cr.csv":             {strings.ReplaceAll(cleanCSV, "\n", "\r"), ""},
		"no final end.csv":   {strings.TrimSpace(cleanCSV), ""},
		"ctrl-z.csv":         {cleanCSV + "\x1a", ""},
		"ctrl-z line.csv":    {cleanCSV + "\x1a\r\n", ""},
		"ctrl-z, no end.csv": {strings.TrimSpace(cleanCSV) + "\x1a", ""},
		"ctrl-z.json":        {"[" + strings.Join(expected, ",") + "]\r\n\x1a", ""},
		"mark.csv":           {"\uFEFF" + cleanCSV, ""},
		"utf16.csv":          {must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(cleanCSV)), ""},
		"packed.csv.gz":      {compressText(cleanCSV), ""},
		"tabs.tab":           {joinCells("\t"), ""},
		"commas.tsv":         {cleanCSV, "--delimiter ','"},
		"tabs.txt":           {joinCells("\t"), "--format csv --delimiter tab"},
		"semicolons.csv":     {joinCells(";"), "--delimiter ';'"},
		"bars.dat":           {joinCells("|"), "--delimiter '|'"},
		"sep.csv":            {"sep=^\r\n" + joinCells("^"), "--delimiter '^'"},
		"spaced.csv":         {"id, name, size\n1, José, 27\" TV\n02, \"Lee, B\", 5\n", "--delimiter ', '"},
		"padded names.csv":   {strings.Replace(cleanCSV, "id,name,size", " id ,name\u00a0,size ", 1), ""},
		"quoted stray.csv":   {strings.Replace(cleanCSV, `""`, `"`, 1), ""},
		"trailing.csv":       {strings.ReplaceAll(cleanCSV, "\n", ",,\n"), ""},
		"trailing below.csv": {strings.Replace(cleanCSV, "5\n", "5,\n", 1), ""},
		"trailing above.csv": {strings.Replace(cleanCSV, "size", "size,", 1), ""},
		"margin.csv":         {"," + strings.Replace(cleanCSV, "\n", "\n,", 2), ""},
		"empty rows.csv":     {"\n" + strings.ReplaceAll(cleanCSV, "\n", "\n,,\n  \n"), ""},
		"title.csv":          {"Stock report\n" + cleanCSV, "--header-row 2"},
		"title with gap.csv": {"Stock,,\n,,\n" + cleanCSV, "--header-row 3"},
		"title, comma.csv":   {"Stock, by size\n\n" + joinCells(";"), "--delimiter ';' --header-row 3"},
		"comments.csv":       {"# Exported: 2024-01-31\n# By: Ana, Sales, Oslo, Norway\n\n" + cleanCSV, "--header-row 4"},
		"details.csv":        {"Exported,2024-01-31\nBy,Ana\n" + cleanCSV, "--header-row 3"},
		"groups.csv":         {"Stock,,\n,,What\n" + cleanCSV, "--header-row 3"},
	} {
		t.Run(name, func(t *testing.T) {
			actual := readText(name, c.text, table.Options{})
			actual.assertEqual(t, expected)
			if !strings.Contains(actual.warnings, c.warning) || c.warning == "" && actual.warnings != "" {
				t.Errorf("warnings are %q, expected %q", actual.warnings, c.warning)
			}
		})
	}
}

func TestRecordIsNotSkippedAsTitle(t *testing.T) {
	for text, expected := range map[string]struct {
		columns                 string
		recordCount, errorCount int
	}{
		"name\nAna\nBo\nLee,B\nCy\nDi\n":                 {"name", 4, 1},
		"a,b\nx,y,z\nu,v,w\n":                            {"", 0, 1},
		"a,b\n1,2,3\n4,5,6\n":                            {"", 0, 1},
		",name\nx,Ana\ny,Bo\n":                           {"column_1 name", 2, 0},
		"name,city,\nAna,Oslo,new\nBo,Rome,old\n":        {"name city column_3", 2, 0},
		"name,city\n\nAna,Oslo\nBo,Rome\n":               {"name city", 2, 0},
		"#id,name\nx,Ana\ny,Bo\n":                        {"#id name", 2, 0},
		"Name:,City:,Pet:\n\nAna,Oslo,cat\nBo,Rome,ox\n": {"Name: City: Pet:", 2, 0},
		"Name:\nAna\nBo\n":                               {"Name:", 2, 0},
		"#tag\nAna\nBo\n":                                {"#tag", 2, 0},
		"a\t\"b,c\"\td\n1\t2\t\",\n,\n\"\n":              {"a b,c d", 1, 0},
		"Sales, by id\n\nid;n\n1;2,5\n2;3,5\n":           {"id n", 2, 0},
		"id,\"a;b\"\n1,;\n":                              {"id a;b", 1, 0},
		"Track list\n\npath\n/a.wav\n/b.wav\n":           {"path", 2, 0},
		"File path\n\n/a.wav\n/b.wav\n":                  {"File path", 2, 0},
		"Full name\r\r\nAna\r\r\nBo\r\r\n":               {"Full name", 2, 0},
		"Full name\n\nAna\nBo\n":                         {"", 0, 1},
		"id,n\n1,5\n\nid,n\n2,6\n":                       {"id n", 2, 0},
		"id,tags\nx,a;b;c\ny,d;e;f\n":                    {"id tags", 2, 0},
		"id;cost, EUR\n1;2,5\n":                          {"id cost, EUR", 1, 0},
		"Sales\n\nland,2019,2020,2021\nNO,1,2,3\n":       {"land 2019 2020 2021", 1, 0},
		"Saved,2024-01-31\n\nid,n\n1,5\n":                {"", 0, 1},
	} {
		actual := readText("f.csv", text, table.Options{})
		if strings.Join(actual.columns, " ") != expected.columns || len(actual.records) != expected.recordCount || len(actual.listErrors()) != expected.errorCount {
			t.Errorf("%q gave %q, %s and %q; expected %v", text, actual.columns, actual.records, actual.listErrors(), expected)
		}
	}
}

func TestReading(t *testing.T) {
	type options = table.Options
	longText, buildNestedRecord := strings.Repeat("x", table.MaxRecordBytes), func(n int) string { return `{"a":` + strings.Repeat("[", n-1) + strings.Repeat("]", n-1) + "}" }
	newOptions := func(fields string) options { return options{Schema: parseSchema(t, fields)} }
	const fixed = "format: fixed\nfields: [{name: a, width: 4}, {name: b, width: 2}, {name: c, width: 4}]\n"
	for _, c := range []struct {
		name, text          string
		options             options
		records, errorTexts []string
	}{
		{"digits.jsonl", `{"id":9007199254740993}`, options{}, listRecords(`{"id":9007199254740993}`), nil},
		{"zeros.csv", "zip\n02134", options{}, listRecords(`{"zip":"02134"}`), nil},
		{"late accent.csv", "a\n" + longText[:2048] + "é", options{}, listRecords(`{"a":"` + longText[:2048] + `é"}`), nil},
		{"1252.csv", "a\nJos\xe9", options{Encoding: "windows-1252"}, listRecords(`{"a":"José"}`), nil},
		{"1252.csv", "a\nJos\xe9", options{}, nil, listRecords("1252.csv:2: the text is not valid UTF-8; name the file's encoding, as in --encoding")},
		{"1252 header.csv", "Jos\xe9\n1", options{}, nil, listRecords("header.csv:1: the text is not valid UTF-8")},
		{"marked.csv", "\uFEFFa\nJos\xe9", options{}, nil, listRecords(":2: the text is not valid UTF-8")},
		{"wrong encoding.csv", "a\n\x81 ", options{Encoding: "shift_jis"}, nil, listRecords(":2: the text is not valid shift_jis")},
		{"no mark.csv", "a\x00\n\x001\x00", options{}, nil, listRecords("--encoding utf-16le")},
		{"encoding.csv", "a", options{Encoding: "klingon"}, nil, listRecords(`unknown encoding "klingon"`)},
		{"names.csv", "c,c,,c_1\n1,2,3,4", options{}, listRecords(`{"c":"1","c_2":"2","column_3":"3","c_1":"4"}`), nil},
		{"names taken.csv", "c,c,c_2,,column_4\n1,2,3,4,5", options{}, listRecords(`{"c":"1","c_3":"2","c_2":"3","column_4_2":"4","column_4":"5"}`), nil},
		{"ragged.csv", "a,b\n1\n1,2,3\n4,5", options{}, listRecords(`{"a":"4","b":"5"}`), listRecords(":2: the row has 1 cell,", ":3: the row has 3 cells,")},
		{"open quote.csv", "a,b\n1,\"x\n2,y\n3,z", options{}, listRecords(`{"a":"2","b":"y"}`, `{"a":"3","b":"z"}`), listRecords(":2: a cell opens a quote")},
		{"two quotes.csv", "a,b\n1,\"x\n2,\"y\"\n", options{}, listRecords(`{"a":"2","b":"y"}`), listRecords(":2: a cell opens a quote")},
		{"leading quote.csv", "a,b\n\"Best of\" album,\"x\" \n", options{}, listRecords(`{"a":"\"Best of\" album","b":"x"}`), nil},
		{"late value.csv", "a,\n" + strings.Repeat("1,\n", 300) + "1,x", options{}, slices.Repeat(listRecords(`{"a":"1"}`), 300), listRecords(`:302: cell B302 holds "x"`)},
		{"title or not.csv", "tags\na;b\nc;d\n", options{}, nil, listRecords("set --header-row 2 to skip the lines above line 2, or --header-row 1")},
		{"title or not.csv", "tags\na;b\n", options{HeaderRow: 1}, listRecords(`{"tags":"a;b"}`), nil},
		{"header row.csv", "x,y\n\na;b\n1;2", options{HeaderRow: 3}, listRecords(`{"a":"1","b":"2"}`), nil},
		{"header row.csv", "a\n\n1", options{HeaderRow: 2}, nil, listRecords("no row with text starts on that line")},
		{"no header.csv", ",1,\n,2,", options{NoHeader: true, Limit: 1}, listRecords(`{"column_1":"","column_2":"1","column_3":""}`), nil},
		{"delimiter.txt", "a||b\n1|2||3", options{Delimiter: "||"}, listRecords(`{"a":"1|2","b":"3"}`), nil},
		{"header only.csv", "a,b\n", options{}, nil, nil},
		{"empty.csv", "\n", options{}, nil, listRecords("the input is empty")},
		{"page.xls", "<html><table>", options{}, nil, listRecords("HTML or XML")},
		{"cut.csv.gz", compressText("a\n1\n")[:22], options{}, nil, listRecords("truncated")},
		{"long.csv", "a\n\"" + longText + "\n2\"\n3", options{}, listRecords(`{"a":"3"}`), listRecords(":2: the record is larger than the limit of 1 MiB")},
		{"long escaped.csv", "a\n" + strings.Repeat("\x01", 200_000), options{}, nil, listRecords(":2: the record is larger")},
		{"wide.csv", strings.Repeat("a,", 20_000), options{}, nil, listRecords("limit of 16384 columns")},

		{"lines", "a, b\r\n\n \"c\" \n", options{Lines: true}, listRecords(`{"line":"a, b"}`, `{"line":" \"c\" "}`), nil},
		{"null", "a\nb\x00c\r\x00", options{Null: true}, listRecords(`{"line":"a\nb"}`, `{"line":"c\r"}`), nil},

		{"long.jsonl", `{"a":"` + longText[:70_000] + `"}`, options{}, listRecords(`{"a":"` + longText[:70_000] + `"}`), nil},
		{"too long.jsonl", `{"a":"` + longText + "\"}\n{}", options{}, listRecords(`{}`), listRecords(":1: the record is larger")},
		{"bad.jsonl", "{\"a\": 1 2}\n[1]\n \n{ \"a\" : \"b c\" }\r\n{\"a\":", options{}, listRecords(`{"a":"b c"}`), listRecords(":1: not valid JSON", ":2: a record must be", ":5: not valid JSON")},
		{"deep.jsonl", buildNestedRecord(100) + "\n" + buildNestedRecord(101), options{}, listRecords(buildNestedRecord(100)), listRecords(":2: the record is nested deeper")},
		{"array.jsonl", "[\n{\"a\": \"]\"},\n7,\n{\n}]", options{}, listRecords(`{"a":"]"}`, `{}`), listRecords(":3: a record must be")},
		{"series", "{\n \"a\": 1\n}\n{\n \"a\": 2\n}\n", options{}, listRecords(`{"a":1}`, `{"a":2}`), nil},
		{"lines.json", "{\"a\":1}\n{\"a\n{\"a\":3}", options{}, listRecords(`{"a":1}`, `{"a":3}`), listRecords(":2: not valid JSON")},
		{"cut.json", "[{\"a\":1},\n", options{}, listRecords(`{"a":1}`), listRecords("cut.json:2: the JSON array has no closing ]")},
		{"no comma.json", "[{}\n{}]", options{}, listRecords(`{}`), listRecords(":2: unexpected '{'")},

		{"typed.csv", "Export\n N ;Day;x\n12.0;31.01.2024;07\n1;31 Feb 2024;\n1;01/02/2024;", newOptions("fields: [{name: day, type: date}, {name: n, type: integer}]"),
			listRecords(`{"n":12,"day":"2024-01-31","x":"07"}`), listRecords(`:4: day "31 Feb 2024"`, `:5: day "01/02/2024"`)},
		{"grouped.csv", "n\n\"9,99\"\n\"1,234\"", newOptions("fields: [{name: n, type: number, groupChar: ','}]"), listRecords(`{"n":1234}`), listRecords(`:2: n "9,99"`)},
		{"positions.csv", "1,x", options{NoHeader: true, Schema: parseSchema(t, "fields: [{name: n, type: integer}, {name: s}]")}, listRecords(`{"n":1,"s":"x"}`), nil},
		{"required.csv", "a\n1", newOptions("fields: [{name: a}, {name: b, constraints: {required: true}}]"), nil, listRecords("b is required")},
		{"unrelated.csv", "a\n1", newOptions("fields: [{name: b}]"), nil, listRecords("no column is in the schema")},
		{"typed.jsonl", "{\"N\":\"7\",\"x\":[]}\n{\"n\":\"x\"}", newOptions("fields: [{name: n, type: integer}]"), listRecords(`{"n":7,"x":[]}`), listRecords(`:2: n "x"`)},
		{"layout.txt", "x\nn:s\n1:\xe9", newOptions("delimiter: ':'\nencoding: latin1\nheader_row: 2\nfields: [{name: s}]"), listRecords(`{"n":"1","s":"é"}`), nil},
		{"characters", "BBBB12°456\n\nAAAA12°4567", newOptions(fixed), listRecords(`{"a":"BBBB","b":"12","c":"°456"}`), listRecords(`:3: the line continues past position 10 with "7"`)},
		{"bytes", "BBBB12°45\nBBB°12345", newOptions(fixed + "width_unit: bytes"), listRecords(`{"a":"BBBB","b":"12","c":"°45"}`), listRecords("inside a character")},
		{"cut number", "a0125\nb12\nc  -1\nd012\ne 12\n\x1a", newOptions("fields: [{name: s, width: 1}, {name: n, type: integer, width: 4}]"),
			listRecords(`{"s":"a","n":125}`, `{"s":"b","n":12}`, `{"s":"c","n":-1}`), listRecords(`:4: the line ends inside n, at "012"`, ":5: the line ends inside n")},
		{"last byte 1A.csv", "\xfe\xff\x00a\x00\n\xff\x1a", options{}, listRecords(`{"a":"："}`), nil},
		{"no widths", "x", options{Format: "fixed"}, nil, listRecords("needs a schema")},
	} {
		t.Run(c.name, func(t *testing.T) { readText(c.name, c.text, c.options).assertEqual(t, c.records, c.errorTexts...) })
	}
}

func TestRecordLineNumbers(t *testing.T) {
	actual := readText("f.csv", "sep=;\na;b\n1;2\n\"x\r\ny\rz\";2\r\r3;4", table.Options{})
	if expected := []int64{3, 4, 8}; !slices.Equal(actual.lines, expected) {
		t.Errorf("records start on lines %v, expected %v", actual.lines, expected)
	}
}

func TestReadErrorIsNotEOF(t *testing.T) {
	readErr := errors.New("injected read error")
	for name, row := range map[string]string{"f.csv": "a,b\n", "f.jsonl": "{}\n", "f.json": "{\n}"} {
		stream := io.MultiReader(strings.NewReader(strings.Repeat(row+strings.Repeat(" ", 500)+"\n", 1000)), iotest.ErrReader(readErr))
		actual := readAll(table.Options{}, func(o table.Options) (table.Reader, error) { return table.NewReader(name, stream, o) })
		if !errors.Is(actual.err, readErr) {
			t.Errorf("%s ended with %v", name, actual.err)
		}
	}
}

func TestCellsAndProgress(t *testing.T) {
	s := parseSchema(t, "fields: [{name: id}, {name: n, type: number, decimalChar: ','}]")
	for name, text := range map[string]string{"f.csv": "ID;N\n7;1,25\n", "f.jsonl": `{"n":1.25,"ID":"7"}`} {
		path := filepath.Join(t.TempDir(), name)
		requireNoError(os.WriteFile(path, []byte(text), 0o600))
		r := must(table.OpenCells(path, table.Options{Schema: s}))
		_, cells, err := r.Next()
		requireNoError(err)
		expected := map[string]string{"f.csv": "[id n] 7 1,25", "f.jsonl": "[id n] 7 1.25"}[name]
		if actual := fmt.Sprintf("%s %s %s", r.Columns(), cells[0].Text, cells[1].Text); actual != expected {
			t.Errorf("%s gave %s", name, actual)
		}
		if done, total := r.Progress(); done != total || total != int64(len(text)) {
			t.Errorf("%s: progress is %d of %d", name, done, total)
		}
		requireNoError(r.Close())
	}
}

// FuzzRead checks the contracts of Row and RowError in every text format.
func FuzzRead(f *testing.F) {
	for i, seed := range []string{"T\n\na;b;\n1;\"x\"\"\n\";\n", "[{\"a\":[1]}, 2]", "{\"sluice_raw\":\"x\"}\n", "a,sluice_status\n'=1,x", "ab°12\n", "sep=|\r", "x\x00y"} {
		f.Add(seed, uint8(i))
	}
	newOptions, fixed := parseSchema(f, "fields: [{name: a, type: number}]"), parseSchema(f, "format: fixed\nfields: [{name: a, width: 3}, {name: b, width: 2}]")
	optionSets := []table.Options{{}, {Format: "json"}, {Format: "jsonl"}, {Schema: newOptions}, {Schema: fixed}, {NoHeader: true}, {Null: true}, {HeaderRow: 2}, {Delimiter: "¦ "},
		{Escape: "backslash"}, {Quote: "none"}, {SkipRows: new(1), FooterRows: new(1)}, {NoHeader: true, Schema: newOptions}, {ReportColumns: table.KeepAllColumns}}
	f.Fuzz(func(t *testing.T, text string, choice uint8) {
		actual := readText("f", text, optionSets[int(choice)%len(optionSets)])
		for _, rowErr := range actual.rowErrors {
			actual.records = append(actual.records, string(rowErr.Record()))
		}
		for _, record := range actual.records {
			compacted := jsontext.Value(record)
			if compacted.Compact() != nil || string(compacted) != record || record[0] != '{' || !utf8.ValidString(record) {
				t.Fatalf("%q is not a compact JSON object", record)
			}
		}
	})
}

func TestForEachRowReportsFirstBadRows(t *testing.T) {
	var calls string
	onRecord := func(row table.Row) error { calls += fmt.Sprint("+", row.Line); return nil }
	rowErr := func(row *table.RowError) error { calls += fmt.Sprint("-", row.Line); return nil }
	open := func() table.Reader {
		return must(table.NewReader("f.csv", strings.NewReader("a,b\n1,2\n3\n4,5\n6\n6\n6\n6\n6\n"), table.Options{}))
	}
	rowErrors, _ := errors.AsType[table.BadRowsError](table.ForEachRow(open(), onRecord, nil))
	if calls != "+2" || len(rowErrors) != 5 || rowErrors[4].Line != 8 {
		t.Errorf("calls were %s, and the error %v", calls, rowErrors)
	}
	calls = ""
	if err := table.ForEachRow(open(), onRecord, rowErr); err != nil || calls != "+2-3+4-5-6-7-8-9" {
		t.Errorf("calls were %s, and the error %v", calls, err)
	}
}

func TestColumnsMatchKnownLetterCase(t *testing.T) {
	readText("f.csv", "V,ID,id\nb,2,3\n", table.Options{KnownColumnNames: listRecords("id", "v")}).assertEqual(t, listRecords(`{"v":"b","ID":"2","id":"3"}`))
}

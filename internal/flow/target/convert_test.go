package target

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/flow"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// convertInput converts input, as a file called name, with definitions and a route with steps. It returns the output
// directory's files.
func convertInput(t *testing.T, definitions, steps, name, input string) (map[string]string, *pb.File, error) {
	t.Helper()
	ds, err := flow.Parse("f.yaml", []byte(definitions+"\nroutes: [{name: r, pattern: '%', "+steps+"}]"))
	if err != nil {
		t.Fatal(err)
	}
	plan, err := ds.Plan(name, time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC))
	if err != nil {
		t.Fatal(err)
	}
	source, outputDirectory := filepath.Join(t.TempDir(), name), t.TempDir()
	if err := os.WriteFile(source, []byte(input), 0o666); err != nil {
		t.Fatal(err)
	}
	file, err := Convert(t.Context(), plan, source, outputDirectory)
	return readDirectory(outputDirectory), file, err
}

func readDirectory(path string) map[string]string {
	files := map[string]string{}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		text, _ := os.ReadFile(filepath.Join(path, entry.Name()))
		files[entry.Name()] = string(text)
	}
	return files
}

const formatDefinitions = `
schemas:
  in: {delimiter: ";", fields: [{name: text}, {name: amount, type: number, decimalChar: ",", groupChar: "."}]}
  wide: {fields: [{name: text}, {name: amount, type: number, scale: 2}, {name: at}]}
  narrow: {fields: [{name: text, width: 4}, {name: amount, type: number, width: 7}]}
mappings:
  m: {at: 'concat(file.stem, " ", file.row, " ", file.line, " ", today())'}
targets:
  tsv: {path: out.tsv}
  jsonl: {path: out.jsonl}
  fixed: {path: out.txt}
flows:
  wide: {source_schema: in, mapping: m, target_schema: wide}
  both:
    source_schema: in
    outputs: [{mapping: m, target_schema: wide, target: jsonl}, {target_schema: narrow, target: fixed}]`

func TestRowOrderIsPreservedAcrossBatches(t *testing.T) {
	var input, expected strings.Builder
	input.WriteString("text;amount\n")
	expected.WriteString("text\tamount\tat\n")
	for row := 1; row <= 60_000; row++ {
		if row%10_000 == 0 {
			input.WriteString("one cell\n")
			continue
		}
		fmt.Fprintf(&input, "t%d;%d,5\n", row, row%1000)
		fmt.Fprintf(&expected, "t%d\t%d.50\tin %d %d 2027-01-02\n", row, row%1000, row, row+1)
	}
	files, file, err := convertInput(t, formatDefinitions, "flow: wide, target: tsv, max_rejects: 6", "in.csv", input.String())
	if err != nil || files["out.tsv"] != expected.String() || file.Rows != 60_000 || file.Rejected != 6 || file.Outputs[0].Rows != 59_994 {
		t.Errorf("got %v, %v, and %d bytes, expected %d", file, err, len(files["out.tsv"]), expected.Len())
	}
	files, _, err = convertInput(t, formatDefinitions, "flow: wide, target: tsv, max_rejects: 5", "in.csv", input.String())
	if err == nil || !strings.Contains(err.Error(), "in.csv:10001: ") || len(files) != 1 || strings.Count(files["in.rejects.csv"], "one cell") < 6 {
		t.Errorf("above max_rejects: %v, %q", err, files)
	}
}

func TestRowRejectedByOneOutputIsRejectedForAll(t *testing.T) {
	files, _, err := convertInput(t, formatDefinitions, "flow: both, max_rejects: 9", "in.csv", "text;amount\na\tb;1.234,5\nlonger;1\nc;0,125\n\"d\ne\";2\n;\nf;\n")
	if err != nil {
		t.Fatal(err)
	}
	expectedJSON := `{"text":"a\tb","amount":1234.50,"at":"in 1 2 2027-01-02"}` + "\n" + `{"text":"f","amount":null,"at":"in 5 8 2027-01-02"}` + "\n"
	if files["out.jsonl"] != expectedJSON || files["out.txt"] != "a\tb  1234.5\nf          \n" {
		t.Errorf("got %q", files)
	}
	for _, expected := range []string{"\n3,text,longer,1,rejected,", "\n4,amount,c,\"0,125\",rejected,", "does not fit scale 2", "\n5,text,\"d\ne\",2,"} {
		if !strings.Contains(files["in.rejects.csv"], expected) {
			t.Errorf("no %q in\n%s", expected, files["in.rejects.csv"])
		}
	}
}

func TestCorrectedRejectsFileIsValidInput(t *testing.T) {
	files, _, _ := convertInput(t, formatDefinitions, "flow: both", "in.csv", "text;amount\n=longer;1.234\n")
	corrected := strings.Replace(files["in.rejects.csv"], "=longer", "=ok", 1)
	for _, name := range []string{"in.rejects.csv", "in.xlsx", "in.jsonl", "in.json", "in.tsv"} { // a route's pattern can require any of these extensions
		if files, _, err := convertInput(t, formatDefinitions, "flow: both", name, "\uFEFF"+corrected); err != nil || files["out.txt"] != "=ok    1234\n" {
			t.Errorf("%s gave %q, %v from\n%s", name, files, err, corrected)
		}
	}
}

func TestMissingColumnWithoutDefaultFailsFile(t *testing.T) {
	if _, _, err := convertInput(t, formatDefinitions, "flow: wide, target: tsv", "in.csv", "text;sum\na;1\n"); err == nil || !strings.Contains(err.Error(), `no column "amount"`) {
		t.Errorf("got %v", err)
	}
	const dateDefinitions = `
schemas:
  in: {fields: [{name: from, type: date}, {name: to, type: date}]}
  out: {fields: [{name: from, type: date}]}
targets: {tsv: {path: out.tsv}}
flows: {long: {source_schema: in, where: days(to - from) > 30, target_schema: out, target: tsv}}`
	if _, _, err := convertInput(t, dateDefinitions, "flow: long", "in.csv", "from,until\n2027-01-01,2027-06-01\n"); err == nil || !strings.Contains(err.Error(), `no column "to"`) {
		t.Errorf("a formula that needs its types gave %v", err)
	}
	definitionsWithDefault := strings.Replace(formatDefinitions, "m: {", "m: {amount: 'amount ?? 0', ", 1)
	if files, _, err := convertInput(t, definitionsWithDefault, "flow: wide, target: tsv", "in.csv", "text;sum\na;1\n"); err != nil || !strings.Contains(files["out.tsv"], "a\t0.00\t") {
		t.Errorf("got %q, %v", files, err)
	}
}

func TestJSONFieldAbsentFromAllRecordsIsMissing(t *testing.T) {
	const steps, renamed = "flow: wide, target: tsv, max_rejects: 2", `{"text":"a","sum":1}` + "\n"
	if files, _, err := convertInput(t, formatDefinitions, steps, "in.jsonl", renamed); err == nil || len(files) > 0 ||
		!strings.Contains(err.Error(), `no column "amount"`) || !strings.Contains(err.Error(), "text, sum") {
		t.Errorf("got %q, %v", files, err)
	}
	for _, other := range []string{`{"Amount":2}`, `{"amount":null}`, `{"amount":"bad"}`} {
		if files, _, err := convertInput(t, formatDefinitions, steps, "in.jsonl", renamed+other); err != nil || !strings.Contains(files["out.tsv"], "\na\t\t") {
			t.Errorf("with %s: %q, %v", other, files, err)
		}
	}
	definitionsWithDefault := strings.Replace(formatDefinitions, "m: {", "m: {amount: 'amount ?? nil', ", 1)
	if files, _, err := convertInput(t, definitionsWithDefault, steps, "in.jsonl", renamed); err != nil || !strings.Contains(files["out.tsv"], "\na\t\t") {
		t.Errorf("with a default: %q, %v", files, err)
	}
	if files, _, err := convertInput(t, formatDefinitions, steps, "in.jsonl", `{"amount":"bad"}`); err != nil || !strings.Contains(files["in.rejects.csv"], "\n1,amount,") {
		t.Errorf("with only a bad record: %q, %v", files, err)
	}
}

func TestCompressedAndWorkbookTargetsReadBack(t *testing.T) {
	for _, path := range []string{"out.csv.gz", "out.xlsx", "out.json"} {
		longText := strings.Repeat("é,", 40)
		files, _, err := convertInput(t, strings.Replace(formatDefinitions, "out.tsv", path, 1), "flow: wide, target: tsv", "in.csv", "text;amount\n"+longText+";1,25\n")
		if err != nil {
			t.Fatal(err)
		}
		r, err := table.NewReader(path, strings.NewReader(files[path]), table.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if row, err := r.Next(); err != nil || !strings.Contains(string(row.JSON), `"`+longText+`"`) || !strings.Contains(string(row.JSON), "1.25") {
			t.Errorf("%s has %s, %v", path, row.JSON, err)
		}
		_ = r.Close()
	}
}

func TestTotalRowIsRejected(t *testing.T) {
	for input, expectedRejects := range map[string]int64{
		"text;amount;note\na;1;\nSubtotal;1;\nb;2;\n":             1,
		"id;text;amount\n1;a;1\n2;b;2\n;Total:;3\n":               1,
		"text;amount\na;1\nb;2\nTotal;3\n":                        1,
		"It looks like a total\n\ntext;amount;note\na;1;\nb;2;\n": 0,
	} {
		files, file, err := convertInput(t, formatDefinitions, "flow: wide, target: tsv, max_rejects: 1", "in.csv", input)
		if err != nil || file.Rejected != expectedRejects || file.Outputs[0].Rows != 2 || strings.Contains(files["in.rejects.csv"], "looks like a total") != (expectedRejects > 0) {
			t.Errorf("%q gave %q, %v", input, files, err)
		}
	}
}

func TestJSONNumbersIgnoreDeclaredSeparators(t *testing.T) {
	files, _, err := convertInput(t, formatDefinitions, "flow: wide, target: tsv", "in.jsonl", `{"amount":1.23,"text":"a\tb"}`)
	if expected := "text\tamount\tat\n\"a\tb\"\t1.23\tin 1 1 2027-01-02\n"; err != nil || files["out.tsv"] != expected {
		t.Errorf("got %q, %v", files, err)
	}
}

func TestQuotedAndUnquotedRowsPreserveOrder(t *testing.T) {
	var input, expected strings.Builder
	input.WriteString("text;amount\r\n")
	expected.WriteString("text\tamount\tat\n")
	line := 2
	for row := 1; row <= 90_000; row, line = row+1, line+1 {
		text := fmt.Sprint("t", row)
		if row%20_011 == 0 {
			text = "\"two\nlines\""
		} else if row%30_011 == 0 {
			input.WriteString([]string{" ;\r\n", "\x1a\r\n"}[row%2])
			line++
		}
		fmt.Fprintf(&input, "%s;1\r\n", text)
		fmt.Fprintf(&expected, "%s\t1.00\tin %d %d 2027-01-02\n", text, row, line)
		line += strings.Count(text, "\n")
	}
	files, file, err := convertInput(t, formatDefinitions, "flow: wide, target: tsv, max_rejects: 1", "in.csv", input.String()+"Total;\r\n\r\n")
	if err != nil || files["out.tsv"] != expected.String() || !strings.Contains(files["in.rejects.csv"], "looks like a total") {
		t.Errorf("got %v, %v, and %d bytes, expected %d", file, err, len(files["out.tsv"]), expected.Len())
	}
}

// A job's report formats numbers as JSON does, and a rejects file preserves the input's format.
func TestReportAndRejectsNumbersRoundTrip(t *testing.T) {
	const report = "text,amount,sluice_status,sluice_result,sluice_error\na,1.230,failed,,x\n"
	rejected, _, _ := convertInput(t, formatDefinitions, "flow: both", "in.csv", "text;amount\nlonger;1.230\n")
	ds, _ := flow.Parse("", []byte(formatDefinitions+"\nroutes: [{name: r, pattern: '%', flow: both}]"))
	plan, _ := ds.Plan("in.csv", time.Time{})
	for input, expected := range map[string]string{report: "1.23", "Failed claims\n\n" + report: "1.23", rejected["in.rejects.csv"]: "1230"} {
		if files, _, err := convertInput(t, formatDefinitions, "flow: wide, target: jsonl", "in.csv", input); !strings.Contains(files["out.jsonl"], `"amount":`+expected) {
			t.Errorf("a flow read %q as %q, %v", input, files, err)
		}
		r, err := table.NewReader("in.csv", strings.NewReader(input), table.Options{Schema: plan.Source})
		if err != nil {
			t.Fatal(err)
		}
		if row, err := r.Next(); !strings.Contains(string(row.JSON), `"amount":`+expected) || len(r.Columns()) != 2 {
			t.Errorf("%q reads as %s, %v", input, row.JSON, err)
		}
	}
}

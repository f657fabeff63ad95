package e2e

import (
	"archive/zip"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/localcluster"
)

// buildWorkbook returns an XLSX file with cells in a column named n. Its declared dimension, A1, is too small.
func buildWorkbook(cells ...string) string {
	const namespace = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
	formatRelationship := func(kind, target string) string {
		return `<Relationships><Relationship Id="r1" Type="` + namespace + "/" + kind + `" Target="` + target + `"/></Relationships>`
	}
	var file strings.Builder
	archive := zip.NewWriter(&file)
	for name, text := range map[string]string{
		"_rels/.rels":                formatRelationship("officeDocument", "xl/workbook.xml"),
		"xl/_rels/workbook.xml.rels": formatRelationship("worksheet", "sheet.xml"),
		"xl/workbook.xml":            `<workbook xmlns:r="` + namespace + `"><sheets><sheet name="s" r:id="r1"/></sheets></workbook>`,
		"xl/sheet.xml": `<worksheet><dimension ref="A1"/><sheetData><row><c t="inlineStr"><is><t>n</t></is></c></row><row><c>` +
			strings.Join(cells, "</c></row><row><c>") + `</c></row></sheetData></worksheet>`,
	} {
		must(io.WriteString(must(archive.Create(name)), text))
	}
	must(0, archive.Close())
	return file.String()
}

func TestEdgeCaseFilesAreParsedOrRejected(t *testing.T) {
	t.Parallel()
	longText := strings.Repeat("x", 70_000)
	for description, c := range map[string]struct {
		file, content, schema, flags string
		expectedRecords              string   // for valid input
		expectedErrors               []string // substrings of the error, for invalid input
	}{
		"leading zero is preserved":             {file: "f.csv", content: "zip\n02134", expectedRecords: `{"zip":"02134"}`},
		"non-ASCII after a long ASCII prefix":   {file: "f.csv", content: "a\n" + longText + "é", expectedRecords: `{"a":"` + longText + `é"}`},
		"explicit Windows-1252":                 {file: "f.csv", content: "a\nJos\xe9", flags: "--encoding windows-1252", expectedRecords: `{"a":"José"}`},
		"Windows-1252 is not autodetected":      {file: "f.csv", content: "a\nJos\xe9", expectedErrors: []string{"f.csv:2:", "--encoding"}},
		"sep line is skipped":                   {file: "f.csv", content: "sep=;\na;b\n1;2", expectedRecords: `{"a":"1","b":"2"}`},
		"line numbers include the sep line":     {file: "f.csv", content: "sep=;\na;b\n1;2;3", expectedErrors: []string{"f.csv:3:"}},
		"duplicate and empty column names":      {file: "f.csv", content: "c,c,,c_1\n1,2,3,4", expectedRecords: `{"c":"1","c_2":"2","column_3":"3","c_1":"4"}`},
		"ragged rows are reported":              {file: "f.csv", content: "a,b\n1\n1,2,3\n4,5", expectedErrors: []string{":2: the row has 1 cell", ":3: the row has 3 cells"}},
		"unterminated quote is rejected":        {file: "f.csv", content: "a,b\n1,\"x\n2,y\n3,z", expectedErrors: []string{"f.csv:2:", "quote"}},
		"long JSON line":                        {file: "f.jsonl", content: `{"a":"` + longText + `"}`, expectedRecords: `{"a":"` + longText + `"}`},
		"workbook numbers keep their precision": {file: "f.xlsx", content: buildWorkbook("<v>5512940468989</v>", "<v>1.0000000000000001E-5</v>"), expectedRecords: `{"n":5512940468989} {"n":0.00001}`},
		"formula without a cached value":        {file: "f.xlsx", content: buildWorkbook("<v>1</v>", "<f>1+1</f>"), expectedErrors: []string{"no saved result"}},
		"decimal comma is not a group separator": {
			file: "f.csv", content: "n\n\"9,99\"", schema: "fields: [{name: n, type: number, groupChar: ','}]", expectedErrors: []string{"f.csv:2:", `"9,99"`},
		},
		"fixed widths count characters": {
			file: "f.txt", content: "BBBB12°456", schema: "fields: [{name: a, width: 4}, {name: b, width: 2}, {name: c, width: 4}]", expectedRecords: `{"a":"BBBB","b":"12","c":"°456"}`,
		},
		"fixed widths count bytes with width_unit": {
			file: "f.txt", content: "BBBB12°45", schema: "{width_unit: bytes, fields: [{name: a, width: 6}, {name: b, width: 2}, {name: c, width: 2}]}", expectedRecords: `{"a":"BBBB12","b":"°","c":"45"}`,
		},
	} {
		t.Run(description, func(t *testing.T) {
			env := newTestEnv(t, 0)
			env.writeFile(c.file, c.content)
			if c.schema != "" {
				env.writeFile("schema.yaml", c.schema)
				c.flags = "--schema schema.yaml"
			}
			stdout, err := env.Run(env.ctx, append([]string{"convert", c.file}, strings.Fields(c.flags)...)...)
			if actual := strings.Join(strings.Fields(stdout), " "); c.expectedErrors == nil && (err != nil || actual != c.expectedRecords) {
				t.Errorf("got %.200s and %v", actual, err)
			}
			for _, expectedText := range c.expectedErrors {
				if err == nil || !strings.Contains(err.Error(), expectedText) {
					t.Errorf("got %v, expected an error containing %q", err, expectedText)
				}
			}
		})
	}
}

func TestLargeIntegerKeepsPrecision(t *testing.T) {
	t.Parallel()
	const digits = "9007199254740993"
	env := newTestEnv(t, 0)
	env.writeFile("f.jsonl", `{"id":`+digits+"}")
	env.runSluice("run", "f.jsonl", "--output", "out.jsonl", "--", "echo", "{{id}}")
	if output := string(must(os.ReadFile(filepath.Join(env.Dir, "out.jsonl")))); strings.Count(output, digits) != 2 {
		t.Errorf("got %s", output)
	}
}

func TestKilledWriterLeavesNoPartialFile(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 0)
	csvText, path := generateTaskCSV(100_000, blockRowsAfter(0)), filepath.Join(env.Dir, "out.csv")
	cmd := env.Command(env.ctx, "convert", "-", "--format", "csv", "--output", "out.csv")
	input := must(cmd.StdinPipe())
	writer := must(localcluster.Spawn(cmd, filepath.Join(env.Dir, "convert.log")))
	must(io.WriteString(input, csvText)) // much larger than the pipe buffer
	writer.Kill()
	if fileExists(path) {
		t.Fatal("the killed writer left a file at the output path")
	}
	// Other systems need a named temporary file, which the next writer removes.
	if temporaryFiles := must(filepath.Glob(filepath.Join(env.Dir, ".sluice-*"))); runtime.GOOS == "linux" && len(temporaryFiles) > 0 {
		t.Errorf("the killed writer left %q", temporaryFiles)
	}
	env.writeFile("in.csv", csvText)
	env.runSluice("convert", "in.csv", "--output", "out.csv")
	env.runSluice("convert", "in.csv", "--output", "clean.csv")
	if output := string(must(os.ReadFile(path))); output != string(must(os.ReadFile(filepath.Join(env.Dir, "clean.csv")))) {
		t.Errorf("the second run's output (%d bytes) differs from a clean run's", len(output))
	}
}

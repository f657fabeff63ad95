package target

import (
	"fmt"
	"strings"
	"testing"
)

const toolDefinitions = `
schemas:
  in: {fields: [{name: sku}, {name: tool}, {name: price, type: number}], KEYS}
  out: {fields: [{name: sku}, {name: price, type: number}, {name: row, type: integer}]}
mappings: {m: {row: file.row}}
targets: {file: {path: out.csv}}`

const toolSteps = "source_schema: in, mapping: m, target_schema: out, target: file, max_rejects: 100"

func convertTools(t *testing.T, schemaKeys, input string) (files map[string]string, _ error) {
	files, _, err := convertInput(t, strings.Replace(toolDefinitions, "KEYS", schemaKeys, 1), toolSteps, "in.csv", input)
	return files, err
}

// The input spans many batches, which are parsed in parallel.
func TestHeadersTotalsAndNotesAreNeverDelivered(t *testing.T) {
	const header = "sku;tool;price\n"
	var input, expected strings.Builder
	input.WriteString(header)
	expected.WriteString("sku,price,row\n")
	rejectCount := 0
	for row := 1; row <= 120_000; row++ {
		switch {
		case row%25_013 == 0:
			input.WriteString(header)
		case row%17_011 == 0:
			input.WriteString("Subtotal;;5\n")
			rejectCount++
			continue
		case row == 120_000:
			input.WriteString("\nMade by Ida;;\nPage 1 of 1;;\n")
			rejectCount += 2
			continue
		}
		fmt.Fprintf(&input, "k%d;price tag;1\n", row)
		fmt.Fprintf(&expected, "k%d,1,%[1]d\n", row)
	}
	files, err := convertTools(t, "", input.String())
	if actual := strings.Count(files["in.rejects.csv"], "looks like a"); err != nil || files["out.csv"] != expected.String() || actual != rejectCount {
		t.Errorf("got %v, %d bytes and %d rejects; expected %d and %d", err, len(files["out.csv"]), actual, expected.Len(), rejectCount)
	}
}

func TestConflictingDecimalMarksInDistantBatchesFailFile(t *testing.T) {
	filler := strings.Repeat("k;saw;1\n", 50_000)
	for _, prices := range [][2]string{{"2.500", "12,50"}, {"12,50", "2.500"}} {
		input := "sku;tool;price\n" + filler + "a;saw;" + prices[0] + "\n" + filler + "b;saw;" + prices[1] + "\n" + filler
		if files, err := convertTools(t, "", input); len(files) > 0 || !strings.Contains(fmt.Sprint(err), "imply different decimal marks") {
			t.Errorf("%s: got %d files and %v", prices, len(files), err)
		}
	}
}

func TestSourceSchemaHasEveryReadingSetting(t *testing.T) {
	for keys, input := range map[string]string{
		"header: false": "\"k\"\"\",saw,5\n",
		"header: false, skip_rows: 2, footer_rows: 1": "k,saw,1\n\nk\",saw,5\nk,saw,2\n",
		"quote: none":       "sku,tool,price\nk\",\"saw,5\n",
		"escape: backslash": "sku,tool,price\n\"k\\\"\",saw,5\n",
	} {
		if files, err := convertTools(t, keys, input); err != nil || len(files) != 1 || files["out.csv"] != "sku,price,row\n\"k\"\"\",5,1\n" {
			t.Errorf("%s: got %q, %v", keys, files, err)
		}
	}
}

func TestErrorsNameSchemaKeysAndQuoteCellsUnchanged(t *testing.T) {
	_, err := convertTools(t, "", "k1,--delimiter,5\nsku,tool,price\n")
	if expected := `in.csv:1: "k1,--delimiter,5" may be a title, the header or a record; set header_row: 2`; !strings.HasPrefix(fmt.Sprint(err), expected) {
		t.Errorf("got %v, expected %s", err, expected)
	}
}

func TestInvalidUTF8IsRejectedInAnyBatch(t *testing.T) {
	filler := strings.Repeat("k;saw;1\n", 50_000)
	files, err := convertTools(t, "", "sku;tool;price\n"+filler+"k;s\xe5g;1\n"+filler)
	if rejects := files["in.rejects.csv"]; err != nil || strings.Count(rejects, "\n") != 2 || !strings.Contains(rejects, "\n50002,") {
		t.Errorf("got %v and the rejects %q", err, rejects)
	}
}

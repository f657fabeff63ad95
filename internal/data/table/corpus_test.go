package table_test

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/table"
)

// getCorpusPath returns the path of a public test file. These are outside the repository, because they have their own
// licences.
func getCorpusPath(t *testing.T, name string) string {
	t.Helper()
	dir := filepath.Join("..", "..", "..", "..", "shared", "corpus")
	if _, err := os.Stat(dir); err != nil {
		t.Skip("the public test files are not in ../shared/corpus")
	}
	return filepath.Join(dir, name)
}

// extractValues returns the JSON values of each record, without the keys.
func extractValues(records []string) (values []string) {
	for _, record := range records {
		values = append(values, strings.Trim(gjson.Get(record, "@values").Raw, "[]"))
	}
	return values
}

func TestCorpus(t *testing.T) {
	type options = table.Options
	const firstRow = `"1","2","3"`
	noHeader, skipped := options{NoHeader: true}, listRecords(`"v2,1","v2,2"`, `"v4,1","v4,2"`)
	dates := listRecords(`"2021-01-01",15`, `"2021-01-02",16`, `"255:10:10",17`)
	for _, c := range []struct {
		name               string
		options            options
		columns            string
		values, errorTexts []string
	}{
		{"csvkit/bad.csv", options{}, "column_a column_b column_c", listRecords(`"0","mixed types.... uh oh","17"`), listRecords(":2: the row has 4 cells", ":3: the row has 2 cells")},
		{"csvkit/mac_newlines.csv", options{}, "a b c", listRecords(firstRow, `"Once upon\ra time","5","6"`), nil},
		{"csvkit/test_latin1.csv", options{Encoding: "latin1"}, "a b c", listRecords(firstRow, `"4","5","©"`), nil},
		{"csvkit/test_utf8_bom.csv", options{}, "foo bar baz", listRecords(firstRow, `"4","5","ʤ"`), nil},
		{"csvkit/test_utf16_little.csv", options{}, "a b c", listRecords(firstRow, `"4","5","ʤ"`), nil},
		{"csvkit/test_no_leading_zeroes.csv", options{}, "a b c", listRecords(`"01","00.11","0.1"`), nil},
		{"csvkit/dummy.csv", options{}, "a b c", listRecords(firstRow), nil},
		{"csvkit/dummy.tsv", options{}, "a b c", listRecords(firstRow), nil},
		{"csvkit/test_skip_lines.csv", options{}, "a b c", listRecords(firstRow), nil},
		{"frictionless-py/blank-headers.csv", options{}, "id column_2 age", listRecords(`"1101","John","30"`, `"1102","Julie","26"`), nil},
		{"frictionless-py/duplicate-headers.csv", options{}, "id name id_2 age id_3", listRecords(`"1101","John","0","30","001101"`, `"1102","Julie","0","26","001102"`), nil},
		{"frictionless-py/blank-rows.csv", options{}, "id name age", listRecords(`"1101","John","30"`, `"1102","Julie","26"`), nil},
		{"frictionless-py/delimiter.csv", options{}, "id name", listRecords(`"1","english"`, `"2","中国人"`), nil},
		{"calamine/date.xlsx", noHeader, "column_1 column_2", dates, nil},
		{"calamine/date_1904.xlsx", noHeader, "column_1 column_2", dates, nil},
		{"calamine/date.xlsx", options{NoHeader: true, Limit: 1, Schema: parseSchema(t, `fields: [{name: d, type: date, format: "%Y-%d-%m"}, {name: s}]`)}, "d s", listRecords(`"2021-01-01","15"`), nil},
		{"calamine/errors.xlsx", noHeader, "column_1", nil, listRecords("(cell A1) holds the error #DIV/0!", "#NAME?", "#VALUE!", "#NULL!", "#REF!", "#NUM!", "#N/A")},
		{"calamine/issues.xlsx", options{NoHeader: true, Sheet: "issue2"}, "column_1 column_2", listRecords(`1,"a"`, `2,"b"`, `3,"c"`), nil},
		{"calamine/issues.xlsx", options{NoHeader: true, Sheet: "issue6"}, "column_1", listRecords(`1`, `2`, `"ab"`, `false`), nil},
		{"calamine/issues.xlsx", options{NoHeader: true, Sheet: "spc_chrs", Limit: 3}, "column_1", listRecords(`"&"`, `"<"`, `">"`), nil},
		{"calamine/has_x000D_.xlsx", noHeader, "column_1", listRecords(`"ABC\r\nDEF"`), nil},
		{"calamine/any_sheets.xlsx", options{NoHeader: true, Limit: 2}, "column_1 column_2", listRecords(`1,2`, `3,4`), nil},
		{"readxl/currency-formats-xlsx.xlsx", options{}, "product cost_EUR cost_CHF cost_mixed", listRecords(`"apple",0.5,0.5,0.5`, `"software",10000,10000,10000`), nil},
		{"readxl/unnamed-duplicated-columns.xlsx", options{}, "column_1 var2 column_3 var2_2", listRecords(`1,"a",1.1,"aa"`, `2,"b",2.1,"bb"`), nil},
		{"readxl/skipping.xlsx", options{}, "var1 var2", skipped, nil},
		{"readxl/skipping.xlsx", options{Sheet: "2"}, "var1 var2", skipped, nil},
		{"readxl/skipping.xlsx", options{Sheet: "two_occupied_rows"}, "var1 var2", skipped, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			actual := readFile(getCorpusPath(t, c.name), c.options)
			actual.records = extractValues(actual.records)
			actual.assertEqual(t, c.values, c.errorTexts...)
			if columns := strings.Join(actual.columns, " "); columns != c.columns {
				t.Errorf("columns are %s, expected %s", columns, c.columns)
			}
		})
	}
}

func TestCorpusSpectrum(t *testing.T) {
	paths := must(filepath.Glob(getCorpusPath(t, "csv-spectrum/*.csv")))
	if len(paths) == 0 {
		t.Fatal("no files")
	}
	for _, path := range paths {
		expectedPath := strings.TrimSuffix(path, "csv") + "json"
		var objects []jsontext.Value
		requireNoError(json.Unmarshal(must(os.ReadFile(expectedPath)), &objects))
		var expected []string
		for _, object := range objects {
			requireNoError(object.Compact())
			expected = append(expected, string(object))
		}
		readFile(path, table.Options{}).assertEqual(t, expected)
		readFile(expectedPath, table.Options{}).assertEqual(t, expected)
	}
}

func TestCorpusCities(t *testing.T) {
	s := parseSchema(t, string(must(os.ReadFile(getCorpusPath(t, "world-cities/datapackage.json")))))
	for _, options := range []table.Options{{}, {Schema: s}} {
		actual := readFile(getCorpusPath(t, "world-cities/world-cities.csv"), options)
		ids, sum := map[int64]bool{}, int64(0)
		for _, record := range actual.records {
			id := gjson.Get(record, "geonameid").Int()
			ids[id], sum = true, sum+id
		}
		if len(actual.records) != 34_032 || len(ids) != 34_032 || sum != 116_701_561_565 || actual.listErrors() != nil {
			t.Errorf("%d records, %d ids that sum to %d, problems %q", len(actual.records), len(ids), sum, actual.listErrors())
		}
	}
}

func TestCorpusFixedWidth(t *testing.T) {
	text := "format: fixed\nfields:\n"
	for _, record := range readFile(getCorpusPath(t, "csvkit/testfixed_schema.csv"), table.Options{}).records {
		field := gjson.GetMany(record, "column", "start", "length")
		text += fmt.Sprintf("- {name: %s, start: %d, width: %d}\n", field[0], field[1].Int()+1, field[2].Int())
	}
	expected := readFile(getCorpusPath(t, "csvkit/testfixed_converted.csv"), table.Options{}).records
	actual := readFile(getCorpusPath(t, "csvkit/testfixed"), table.Options{Schema: parseSchema(t, text)})
	for i, record := range actual.records {
		actual.records[i] = strings.ReplaceAll(record, ":null", `:""`) // under a schema, empty is null
	}
	actual.assertEqual(t, expected)
}

func TestCorpusIris(t *testing.T) {
	excelRecords := readFile(getCorpusPath(t, "readxl/iris-excel-xlsx.xlsx"), table.Options{}).records
	readFile(getCorpusPath(t, "readxl/iris-google-doc.xlsx"), table.Options{}).assertEqual(t, excelRecords)
	if len(excelRecords) != 150 || !strings.HasPrefix(excelRecords[0], `{"Sepal.Length":5.1,`) {
		t.Errorf("got %d records: %.100s", len(excelRecords), excelRecords)
	}
}

func TestCorpusTimesAreRounded(t *testing.T) {
	actual := readFile(getCorpusPath(t, "readxl/datetime-rounding.xlsx"), table.Options{})
	hasMismatch := func(record string) bool {
		return gjson.Get(record, "dttm").Str != strings.Replace(gjson.Get(record, "dttm_string").Str, " ", "T", 1)
	}
	if len(actual.records) == 0 || actual.listErrors() != nil || slices.ContainsFunc(actual.records, hasMismatch) {
		t.Errorf("got %s and %q", actual.records, actual.listErrors())
	}
}

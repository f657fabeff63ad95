package xlsx

import (
	"archive/zip"
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/xuri/excelize/v2"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// Property tests use a fixed seed unless -rapid.seed overrides it.
var _ = flag.Set("rapid.seed", "1")

func must[T any](value T, err error) T {
	requireNoError(err)
	return value
}

func requireNoError(err error) {
	if err != nil {
		panic(err)
	}
}

// buildWorkbook returns a workbook with one sheet. Its styles are, from index 0: General, date, date and time, time,
// and duration.
func buildWorkbook(sheet, sharedStrings string, workbookElements ...string) []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for _, part := range [][2]string{
		{"_rels/.rels", `<Relationships><Relationship Type="x/officeDocument" Target="xl/workbook.xml"/></Relationships>`},
		{"xl/_rels/workbook.xml.rels", `<Relationships><Relationship Id="a" Type="x/worksheet" Target="/xl/Sheet.xml"/>
			<Relationship Type="x/styles" Target="styles.xml"/><Relationship Type="x/sharedStrings" Target="strings.xml"/></Relationships>`},
		{"xl/workbook.xml", `<workbook><sheets><sheet name="A &amp; B" r:id="a"/></sheets>` + strings.Join(workbookElements, "") + `</workbook>`},
		{"xl/styles.xml", `<styleSheet><cellXfs><xf/><xf numFmtId="14"/><xf numFmtId="22"/><xf numFmtId="21"/><xf numFmtId="46"/></cellXfs></styleSheet>`},
		{"xl/strings.xml", "<sst>" + sharedStrings + "</sst>"},
		{"xl/sheet.xml", sheet},
	} {
		must(io.WriteString(must(archive.CreateHeader(&zip.FileHeader{Name: part[0]})), part[1]))
	}
	requireNoError(archive.Close())
	return out.Bytes()
}

func buildSheetXML(rows string) string {
	return `<?xml version="1.0"?><worksheet><dimension ref="A1"/><sheetData>` + rows + `</sheetData></worksheet>`
}

// readSheet formats each row as its JSON values, with ! before an error.
func readSheet(file []byte) (formattedRows []string, _ error) {
	workbook, err := Open(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return nil, err
	}
	rows, err := workbook.Rows(workbook.Sheets[0])
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for {
		row, err := rows.Next()
		if errors.Is(err, io.EOF) {
			return formattedRows, nil
		} else if err != nil {
			return formattedRows, err
		}
		var values []string
		for _, c := range row.Cells {
			values = append(values, map[cell.Kind]string{cell.Error: "!"}[c.Kind]+string(c.AppendJSON(nil)))
		}
		if row.Err != nil {
			values = []string{"!" + strconv.Quote(row.Err.Error())}
		}
		formattedRows = append(formattedRows, strings.Join(values, ","))
	}
}

func TestValues(t *testing.T) {
	const shared = `<si><r><t>a</t></r><r><rPr><b/></rPr><t xml:space="preserve"> b </t></r><rPh><t>guide</t></rPh></si><si><t/></si>`
	for cells, expected := range map[string]string{
		`<c><v>5512940468989</v></c><c><v>1.0000000000000001E-5</v></c>`:                  `5512940468989,0.00001`,
		`<c><v>0.30000000000000004</v></c><c><v>12.0</v></c><c><v>-0</v></c>`:             `0.3,12,0`,
		`<c><v>9007199254740993</v></c><c><v>1E+300</v></c>`:                              `9007199254740993,1e+300`,
		`<c s="1"><v>59</v></c><c s="1"><v>61</v></c><c s="1"><v>45322.5</v></c>`:         `"1900-02-28","1900-03-01","2024-01-31T12:00:00"`,
		`<c s="2"><v>45321.99999999</v></c><c s="3"><v>0.25</v></c><c s="4"><v>2</v></c>`: `"2024-01-31T00:00:00","06:00:00","48:00:00"`,
		`<c s="1" t="d"><v>2024-01-31T00:00:00</v></c><c t="b"><v>1</v></c>`:              `"2024-01-31",true`,
		`<c t="d"><v>2024-01-31</v></c><c t="d"><v>2024-01-31T06:00:00+02:00</v></c>`:     `"2024-01-31","2024-01-31T06:00:00+02:00"`,
		`<c><v>5.000111122223331E15</v></c><c><v>-9.999111122223331E+15</v></c>`:          `5000111122223331,-9999111122223331`,
		`<c><v>1.2345678901234567E16</v></c><c><v>5000111122223331.0</v></c>`:             `12345678901234567,5000111122223331`,
		`<c><v>1.2345678901234599E+19</v></c><c><v>1E15</v></c>`:                          `12345678901234600000,1000000000000000`,
		`<c s="1"><v>60</v></c>`:                                `!"holds 29 February 1900, which is not a valid date"`,
		`<c><v>NaN</v></c>`:                                     `!"holds \"NaN\" where a number should be"`,
		`<c t="e"><v>#N/A</v></c>`:                              `!"#N/A"`,
		`<c><f>1+1</f><v/></c>`:                                 `!"holds a formula with no saved result; open the workbook in a spreadsheet program and save it"`,
		`<c r="XFE1"><v>1</v></c>`:                              `!"the row has more than the limit of 16384 columns"`,
		`<c r="C1"><v>1</v></c><c/>`:                            `null,null,1`,
		`<x:c r='B1'><x:v>1</x:v></x:c>`:                        `null,1`,
		`<c><f>1+1</f><v>2</v></c><c t="str"><f>""</f><v/></c>`: `2,""`,
		`<c t="s"><v>0</v></c><c t="s"><v>1</v></c>`:            `"a b ",""`,
		`<c t="inlineStr"><is><t>&lt;&#233;<![CDATA[&]]><!-- x -->_xD83D__xDE00__x005F_x0041_</t></is></c>`: `"<é&😀_x0041_"`,
	} {
		actual, err := readSheet(buildWorkbook(buildSheetXML("<row>"+cells+"</row>"), shared))
		if err != nil || !slices.Equal(actual, []string{expected}) {
			t.Errorf("%s gave %s, %v; expected %s", cells, actual, err, expected)
		}
	}
}

func TestISOTimesReadLikeSerialNumbers(t *testing.T) {
	for _, c := range []struct{ style, iso, serial, expected string }{
		{"1", "2024-01-31T00:00:00.000", "45322", "2024-01-31"},
		{"1", "2024-01-31T12:00", "45322.5", "2024-01-31T12:00:00"},
		{"2", "2024-01-31", "45322", "2024-01-31T00:00:00"},
		{"2", "2024-01-30T23:59:59.99999999999680", "45321.99999999999", "2024-01-31T00:00:00"},
		{"3", "05:59:59.9999", "0.249999999", "06:00:00"},
		{"3", "06:00", "0.25", "06:00:00"},
	} {
		row := fmt.Sprintf(`<row><c s="%[1]s" t="d"><v>%s</v></c><c s="%[1]s"><v>%[3]s</v></c></row>`, c.style, c.iso, c.serial)
		if actual := must(readSheet(buildWorkbook(buildSheetXML(row), "")))[0]; actual != fmt.Sprintf("%[1]q,%[1]q", c.expected) {
			t.Errorf("%s and %s gave %s, expected %s", c.iso, c.serial, actual, c.expected)
		}
	}
}

func TestFormatCodes(t *testing.T) {
	for code, expected := range map[string]style{
		`General`: 0, `#,##0.00\ [$CHF]`: 0, `0 "days"`: 0, `[Red]0.00E+00`: 0, `0.0 m`: 0, `@`: 0, `_("$"* "-"_)`: 0,
		`yyyy\-mm\-dd`: styleDate, `[$-409]mmmm;@`: styleDate, `h:mm AM/PM`: styleTime, `mm:ss.000`: styleTime,
		`d/m/yy hh:mm:ss.0`: styleDate | styleTime, `[h]:mm`: styleDuration,
	} {
		if actual := parseFormatCode(code); actual != expected {
			t.Errorf("%s has style %03b, expected %03b", code, actual, expected)
		}
	}
}

const sampleRowXML = `<row><c t="inlineStr"><is><t>a&amp;b</t></is></c><c><v>7</v></c></row>`

func TestDeclaredDimensionIsIgnored(t *testing.T) {
	// The padding moves the window boundary to each offset within a row.
	const count = xmlWindowBytes/len(sampleRowXML) + 2
	for padding := range len(sampleRowXML) {
		actual, err := readSheet(buildWorkbook(buildSheetXML(strings.Repeat(" ", padding)+strings.Repeat(sampleRowXML, count)), ""))
		if err != nil || !slices.Equal(actual, slices.Repeat([]string{`"a&b",7`}, count)) {
			t.Fatalf("with padding %d: %d rows, %v", padding, len(actual), err)
		}
	}
}

func TestCorruptWorkbookIsRejected(t *testing.T) {
	sheet := buildSheetXML(sampleRowXML + sampleRowXML)
	intact := buildWorkbook(sheet, "")
	files := map[string][]byte{
		"archive truncated": intact[:len(intact)-30],
		"digit changed":     bytes.Replace(intact, []byte("<v>7"), []byte("<v>8"), 1),
		"tag misspelled":    buildWorkbook(strings.Replace(sheet, "</row>", "</rwo>", 1), ""),
		"string missing":    buildWorkbook(buildSheetXML(`<row><c t="s"><v>0</v></c></row>`), ""),
		"cell twice":        buildWorkbook(buildSheetXML(`<row><c r="A1"><v>1</v></c><c r="A1"><v>2</v></c></row>`), ""),
		"entity":            buildWorkbook(strings.Replace(sheet, "&amp;", "&bomb;", 1), ""),
		"nesting":           buildWorkbook(buildSheetXML(strings.Repeat("<a>", 200)+strings.Repeat("</a>", 200)), ""),
	}
	for end := range len(sheet) {
		files[fmt.Sprint("sheet truncated at ", end)] = buildWorkbook(sheet[:end], "")
	}
	for name, file := range files {
		if rows, err := readSheet(file); !strings.Contains(fmt.Sprint(err), "the workbook is damaged") {
			t.Errorf("%s: got %s, %v", name, rows, err)
		}
	}
}

func TestUnsupportedFormatsAreIdentified(t *testing.T) {
	var encrypted, archive bytes.Buffer
	requireNoError(excelize.NewFile().Write(&encrypted, excelize.Options{Password: "secret"}))
	requireNoError(zip.NewWriter(&archive).Close())
	for expected, file := range map[string][]byte{
		"password-protected": encrypted.Bytes(),
		"(.xls)":             append([]byte(oleMagic), make([]byte, 2000)...),
		"a zip archive":      archive.Bytes(),
	} {
		if _, err := readSheet(file); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

func TestOversizedSheetIsRejected(t *testing.T) {
	file := buildWorkbook(buildSheetXML(""), "")
	workbook := must(Open(bytes.NewReader(file), int64(len(file))))
	workbook.parts["xl/sheet.xml"].UncompressedSize64 = maxSheetBytes + 1
	if _, err := workbook.Rows(workbook.Sheets[0]); !strings.Contains(fmt.Sprint(err), "past the limit of 8192 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestStyleLimit(t *testing.T) {
	w := newXMLWalker(strings.NewReader("<styleSheet><cellXfs>" + strings.Repeat("<xf/>", maxEntries+1)))
	w.enterNextChild(0)
	if readStyles(w); !strings.Contains(fmt.Sprint(w.err), "limit of 200000") {
		t.Errorf("got %v", w.err)
	}
}

func TestSpillBuffer(t *testing.T) {
	const text = "0123456789"
	o := spillBuffer{memory: make([]byte, 0, 4)}
	defer o.close()
	requireNoError(errors.Join(o.append([]byte(text[:3])), o.append([]byte(text[3:7])), o.append([]byte(text[7:]))))
	for start := range len(text) {
		for end := start; end <= len(text); end++ {
			if actual := must(o.appendTo(nil, int64(start), end-start)); string(actual) != text[start:end] {
				t.Errorf("%d to %d gave %q", start, end, actual)
			}
		}
	}
}

func TestDatesAgreeWithExcelize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		isDate1904 := rapid.Bool().Draw(t, "1904")
		timestamp := time.Unix(rapid.Int64Range(-2e9, 8e9).Draw(t, "seconds"), 0).UTC()
		f := excelize.NewFile()
		requireNoError(f.SetWorkbookProps(&excelize.WorkbookPropsOptions{Date1904: &isDate1904}))
		requireNoError(f.SetSheetRow("Sheet1", "A1", &[]any{timestamp, "text"}))
		actual := must(readSheet(must(f.WriteToBuffer()).Bytes()))[0]
		// At midnight, excelize picks a style that shows only the date.
		if expected := timestamp.Format(`"2006-01-02T15:04:05","text"`); actual != expected && actual != strings.Replace(expected, "T00:00:00", "", 1) {
			t.Fatalf("got %s, expected %s", actual, expected)
		}
	})
}

func TestWriterStartsNewSheetAtRowLimit(t *testing.T) {
	var out bytes.Buffer
	w := must(NewWriter(&out, []string{"n"}))
	w.sheetRowLimit = 3
	for _, n := range []string{"1", "2", "3"} {
		requireNoError(w.WriteCells([]cell.Cell{{Kind: cell.Number, Text: []byte(n)}}))
	}
	requireNoError(w.Close())
	reference := must(excelize.OpenReader(bytes.NewReader(out.Bytes())))
	actual := fmt.Sprint(must(readSheet(out.Bytes())), must(reference.GetRows("Sheet2")))
	if expected := `["n" 1 2] [[n] [3]]`; actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestWriterStartsNewSheetAtSizeLimit(t *testing.T) {
	var out bytes.Buffer
	w := must(NewWriter(&out, []string{"text"}))
	w.sheetByteLimit = 1500
	for _, letter := range []string{"a", "b", "c"} {
		requireNoError(w.WriteCells([]cell.Cell{{Kind: cell.Text, Text: bytes.Repeat([]byte(letter), 1000)}}))
	}
	requireNoError(w.Close())
	reference := must(excelize.OpenReader(bytes.NewReader(out.Bytes())))
	actual := fmt.Sprintf("%.4s %.4s", must(reference.GetRows("Sheet1")), must(reference.GetRows("Sheet2")))
	if expected := "[[text] [aaaa] [bbbb]] [[text] [cccc]]"; actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestUncalculatedFormulasAreErrors(t *testing.T) {
	sheet := buildSheetXML(`<row><c><v>0</v></c><c><f>A1+2</f><v>0</v></c><c t="str"><f>"a"</f><v></v></c></row>`)
	for flag, expectedErrorCount := range map[string]int{"1": 2, "true": 2, "0": 0} {
		row := must(readSheet(buildWorkbook(sheet, "", `<calcPr fullCalcOnLoad="`+flag+`"/>`)))[0]
		if !strings.HasPrefix(row, "0,") || strings.Count(row, `!"holds a formula with no saved result`) != expectedErrorCount {
			t.Errorf("fullCalcOnLoad=%s: got %s", flag, row)
		}
	}
}

func FuzzSheet(f *testing.F) {
	f.Add(buildSheetXML(sampleRowXML+`<row r="7"><c r="B7" s="2"><f/><v>1.5e3</v></c><c t="s"><v>0</v></c></row>`), "<si><r><t>_x0041_</t></r></si>")
	f.Fuzz(func(t *testing.T, sheet, shared string) {
		rows, _ := readSheet(buildWorkbook(sheet, shared)) // most inputs are corrupt; the rows before the error must be valid
		for _, row := range rows {
			if !utf8.ValidString(row) || !jsontext.Value("["+strings.ReplaceAll(row, `!"`, `"`)+"]").IsValid() {
				t.Fatalf("%q is not a row of JSON values", row)
			}
		}
	})
}

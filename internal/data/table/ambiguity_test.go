package table_test

import (
	"archive/zip"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/data/table"
)

// A readCase gives each expected record as its JSON values, and a part of each expected error.
type readCase struct {
	name, text         string
	options            table.Options
	values, errorTexts []string
}

func runReadCases(t *testing.T, cases []readCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			actual := readText(c.name, c.text, c.options)
			actual.records = extractValues(actual.records)
			actual.assertEqual(t, c.values, c.errorTexts...)
		})
	}
}

func newSchemaOptions(t *testing.T, text string) table.Options {
	return table.Options{Schema: parseSchema(t, text)}
}

// buildWorkbook returns a workbook of one sheet.
func buildWorkbook(rows ...[]any) string {
	workbook := excelize.NewFile()
	for i, row := range rows {
		requireNoError(workbook.SetSheetRow("Sheet1", fmt.Sprint("A", i+1), &row))
	}
	return must(workbook.WriteToBuffer()).String()
}

func TestHeaderlessFileIsRejected(t *testing.T) {
	for _, text := range []string{
		"Ida Moe,ida@example.org,Bergen\nJon Aas,jon@example.org,Quito\n",
		"K-17\nK-18\n", "K-17\n", "7,Ida\n", "ORD-9\nORD-10\nORD-100\n", "user1\nuser2\n", "x7,saw\ny8,axe\n",
		"https://example.org/a\nhttps://example.org/b\n", "/srv/a\n/srv/b\n", "intro.wav\nmain theme.flac\n",
		"Ida,7\nJon,1250.5\n", "Ida,2027-01-31\nJon,2027-02-01\n", "Ida,31 Jan 2027\nJon,1 Feb 2027\n",
		"Ida,12 Elm Street\nJon,7 Oak Road\n", "Ida,true\nJon,false\n", "1999,Ida\n35,Jon\n",
		"9b2f6c1e-0d3a-4c55-8e1f-aa00bb11cc22\nfb2f6c1e-0d3a-4c55-8e1f-aa00bb11cc23\n",
		"x7,n/a,NULL\ny8,5,6\n", "7,late,late\n8,5,6\n", "Ida,ida@example.org\nJon,\n", "5\n5\n",
		"data/raw/a\ndata/raw/b\n", "golang/go\nspf13/cobra\nrust-lang/rust\n", "+1 (555) 123-4567\n555-0100\n", "web01\ndb02\ncache03\n",
		"alice92\nbob17\n", "bob7\nalice92\n", "SKU-12\nABC-1001\n", "INV 1001\nINV 1002\n", "dQwXwWgXcQa\n9bZkp7q19f0\nkJQP7kiw5Fk\n",
		"example.com\nexample.org\n", "intro.flac\nmain.wav\n", "a.sqlite\nb.sqlite\nc.db\n", "Storgata 12,Oslo\nKirkeveien 3,Bergen\n", "K-17,Mexico City\nJ-4,Oslo\n", "K-17,title\nK-18,body\n",
		"bolt,2000,1950\nnut,350,700\n", "bolt,1950,2000\nnut,350,700\n", "bolt,2000\nnut,350\n", "Ida,2019\nJon,3500\n", "Ida,2019,2020\nJon,2001,2005\n",
		"Ida,1,2,3\nJon,4,5,6\n", "Ida,25%,50%\nJon,5%,7%\n", "name,5\nsize,7\n", "Ida,n/a\nJon,5\n", "Ida,,Oslo\nJon,5,Lima\n",
	} {
		recordCount := strings.Count(text, "\n")
		readText("f.csv", text, table.Options{}).assertEqual(t, nil, "set --no-header or --lines if the file has no header, or --header-row 1")
		if actual := readText("f.csv", text, table.Options{NoHeader: true}); len(actual.records) != recordCount || actual.listErrors() != nil {
			t.Errorf("%q without a header gave %s and %q", text, actual.records, actual.listErrors())
		}
	}
	readText("f.xlsx", buildWorkbook([]any{"Ida", 7}, []any{"Jon", 8}), table.Options{}).assertEqual(t, nil, `f.xlsx:1: "Ida,7" looks like a record`)
}

func TestOrdinaryHeaderNeedsNoSetting(t *testing.T) {
	for _, text := range []string{
		"name,city\nIda,Bergen\nJon,Quito\n", "email\nida@example.org\n", "id,q1,q2\n", "col1,col2\nval1,val2\n", "x1,x2\n0.5,7\n",
		"sha256\n" + strings.Repeat("ab12", 16) + "\n", "s3_key\nk7x\n", "Address 1,Address 2\n12 Elm Street,Flat 4\n",
		"country,2026,2027\nNO,5,7\n", "region,2027-01-31,2027-02-28\nNorth,5,7\n", "age,0-4,5-9\nall,5,7\n", "No,Yes\n1,2\n",
		"user.id,user.email\n7,ida@example.org\n", "id,n,file.name\n1,2,a.wav\n", ",score\n0,5\n1,7\n", "# id,score\n1,5\n",
		"name,score\nIda,pending\nJon,5\nKai,7\n", "name,math,art\nIda,5,6\nJon,absent,ill\nKai,7,8\n",
		"id,amount,\nA1,n/a,pending\nA2,10,ok\nA3,12,ok\n", "Q1. Are you happy?,Q2. Why?\n5 - Very,3 reasons\n",
		"id,file.name\n1,a.wav\n2,b.wav\n", "file.name\na.wav\n", "user.email,user.site\na@b.com,example.com\n", "nr,datei.pfad\n1,a.wav\n",
		"name,count,25%,50%\na,5,7,1\n", "navn,25%,50%\na,7,1\n", "name,25%,50%\na,7%,9%\n", "id,1,2,3\n1,5,7,1\n", "sku,q1\nA1,B2\nA2,B3\n",
		"country,2026\nNO,5\nSE,6\n", "country,1990\nNO,5400\n", "Land,2026\nNO,5\n", "Land,2026,2027\nNO,1950,7\nSE,2010,8\nDK,33,9\n",
		"Land,1980,1990,2000\nNO,5,6,7\n", "name,age,score\nIda,thirty,absent\nJon,5,6\nKai,7,8\n", "name,,city\nIda,5,Oslo\n", "parti,yes,no,unknown\nA,1,2,3\n",
		"audio.file\na.wav\n", "req.referer,req.origin\na.com,b.org\n", ",0,1,2\n0,1.5,2,3\n", "h3\n8928308280fffff\n", "table,column\ncustomer,id\ncustomer,name\n",
		"km/h,m/s\n5,7\n", "owner/repo\ngolang/go\n", "md5\nd41d8cd9\n", "Navn,Sales 2026\nIda,5\n", "field,value\nname,Ida\nage,5\nheight,170\n",
	} {
		actual := readText("f.csv", text, table.Options{})
		if len(actual.records) != strings.Count(text, "\n")-1 || actual.listErrors() != nil || actual.warnings != "" {
			t.Errorf("%q gave %s, %q and the warnings %q", text, actual.records, actual.listErrors(), actual.warnings)
		}
	}
}

func TestRowsAboveTheHeader(t *testing.T) {
	const tools = "fields: [{name: sku, constraints: {required: true}}, {name: tool}, {name: price, type: number}]\n"
	const body, ambiguous = "sku,tool,price\nx7,saw,9.5\n", "may be a title, the header or a record; set --header-row "
	saw := listRecords(`"x7","saw",9.5`)
	runReadCases(t, []readCase{
		{"sorted.csv", "a1,axe,20\n" + body, newSchemaOptions(t, tools), nil, listRecords(`:1: "a1,axe,20" ` + ambiguous + "2")},
		{"sorted with a bad value.csv", "Axe,axe,free\n" + body, newSchemaOptions(t, tools), nil, listRecords(ambiguous + "2")},
		{"sorted and sparse.csv", "Axe,,\n" + body, newSchemaOptions(t, tools), nil, listRecords(ambiguous + "2")},
		{"sorted with a gap.csv", "a1,axe,20\n\n" + body, newSchemaOptions(t, tools), nil, listRecords(ambiguous + "3")},
		{"sorted.xlsx", buildWorkbook([]any{"Axe", "axe"}, []any{"sku", "tool", "price"}), newSchemaOptions(t, tools), nil, listRecords(ambiguous + "2")},
		{"title and gap.csv", "Tools,,\n,,\n" + body, newSchemaOptions(t, tools), saw, nil},
		{"group names.csv", "Item,,Cost\n" + body, newSchemaOptions(t, tools), saw, nil},
		{"skipped.csv", "a1,\"axe,20\n" + body, newSchemaOptions(t, tools+"skip_rows: 1"), saw, nil},
		{"flag overrides the schema.csv", body, table.Options{SkipRows: new(0), Schema: parseSchema(t, tools+"skip_rows: 1")}, saw, nil},
		{"no header.csv", "x7,saw,9.5\n", newSchemaOptions(t, tools+"header: false"), saw, nil},
		{"header row overrides the schema.csv", body, table.Options{HeaderRow: 1, Schema: parseSchema(t, tools+"header: false")}, saw, nil},
		{"named by the schema.csv", "7,8\n1,2\n", newSchemaOptions(t, `fields: [{name: "7"}]`), listRecords(`"1","2"`), nil},
		{"named by a placeholder.csv", "K-1\nK-2\n", table.Options{ExpectedColumns: listRecords("k-1")}, listRecords(`"K-2"`), nil},

		{"partly named.csv", "who,,\nIda,hr,Bergen\nJon,it,Quito\n", table.Options{}, nil, listRecords(ambiguous + "2")},
		{"partly named, pinned.csv", "who,,\nIda,hr,Bergen\n", table.Options{HeaderRow: 1}, listRecords(`"Ida","hr","Bergen"`), nil},
		{"unnamed last column.csv", "who,score,\nIda,late,x\nJon,5,y\nKai,6,z\n", table.Options{}, nil, listRecords(ambiguous + "2")},
		{"sparse.csv", "Visits,,,\nWho,Date,Why,\nIda,Mar-27,Audit,\n,,Lunch,\n,,Tour,\n", table.Options{}, listRecords(`"Ida","Mar-27","Audit"`, `"","","Lunch"`, `"","","Tour"`), nil},
		{"statement.csv", "IBAN;NO00 1111\nHolder;I Moe\n\nDay;Sum\n03.02.2027;-1,50\n", table.Options{}, nil, listRecords(ambiguous + "4")},
		{"statement with a balance.csv", "Bank;Nord\nBalance;7,00\n\nDay;Sum\n03.02.2027;-1,50\n", table.Options{}, nil, listRecords(ambiguous + "4")},
		{"two header rows.csv", "Item,Cost\nid,price\n1,5\n", table.Options{}, nil, listRecords(ambiguous + "2")},
		{"two header rows, one numeric column.csv", "Details,Values\nitem,amount\nsaw,5\n", table.Options{}, nil, listRecords(ambiguous + "2")},
		{"two header rows of words.csv", "Details,Values\nname,city\nIda,Bergen\n", table.Options{}, nil, listRecords(ambiguous + "2")},
		{"unnamed first column.csv", ",poeng\nIda,absent\nJon,5\nKai,6\n", table.Options{}, nil, listRecords(ambiguous + "2")},
		{"one name.csv", "navn,,,\nIda,hr,Oslo,tbd\nJon,it,Lima,5\n", table.Options{}, nil, listRecords(ambiguous + "2")},
		{"one column word.csv", "Full name,,,\nIda,hr,tbd,tbd\nJon,it,4,5\n", table.Options{}, nil, listRecords(ambiguous + "2")},
		{"one name.xlsx", buildWorkbook([]any{"navn"}, []any{"Ida", "hr", "tbd"}, []any{"Jon", "it", 5}), table.Options{}, nil, listRecords(ambiguous + "2")},
		{"title with a year.csv", "Report 2026,,\nvare,farge,pris\nsag,gul,5\n", table.Options{}, listRecords(`"sag","gul","5"`), nil},
		{"title with commas.csv", "Tools,new,all\nname,price\nsaw,5\naxe,6\n", table.Options{}, nil, listRecords(ambiguous + "2")},
		{"comments over one column.csv", "# by Ida\n# on Monday\nname\nJon\n", table.Options{}, listRecords(`"Jon"`), nil},
		{"fenced.csv", "```csv\nname\nIda\n```\n", table.Options{}, nil, listRecords("code fence; remove the fence, or set --skip-rows 1 --footer-rows 1")},
		{"conflict.csv", body, table.Options{SkipRows: new(2), HeaderRow: 1}, nil, listRecords("--skip-rows 2 skips the line of --header-row 1")},
	})
}

func TestRepeatedHeader(t *testing.T) {
	twoRecords := listRecords(`"1","Ida"`, `"2","Jon"`)
	runReadCases(t, []readCase{
		{"plain.csv", "id,who\n1,Ida\nid,who\n2,Jon\n", table.Options{}, twoRecords, nil},
		{"marked.csv", "\uFEFF\"id\",\"who\"\n1,Ida\n\uFEFF\"id\",\"who\"\n2,Jon\n", table.Options{}, twoRecords, nil},
		{"after the sample.csv", "id,who\n" + strings.Repeat("\n1,Ida", 300) + "\nid,who\n", table.Options{}, strings.Fields(strings.Repeat(twoRecords[0]+" ", 300)), nil},
		{"sheet.xlsx", buildWorkbook([]any{"id", "who"}, []any{"1", "Ida"}, []any{"id", "who"}, []any{"2", "Jon"}), table.Options{}, twoRecords, nil},
		{"reordered.csv", "id,who\n1,Ida\nwho,id\nJon,2\n", table.Options{}, twoRecords[:1], listRecords(":3: the header is repeated with its columns in another order")},
		{"kept.csv", "id,who\nid,who\n", table.Options{KeepAllRows: true}, listRecords(`"id","who"`), nil},
		{"one column of numbers.csv", "id\n1\nid\n2\n", table.Options{}, listRecords(`"1"`, `"2"`), nil},
		{"one column of words.csv", "word\nverb\nword\n", table.Options{}, listRecords(`"verb"`, `"word"`), nil},
	})
}

func TestQuotesAndDelimiters(t *testing.T) {
	const strayQuotes = "n\tname\tunit\n1\t\"Wide\tpc\n2\tPipe 3\"\tm\n"
	const escaped = `n,text,m` + "\n" + `1,"a \"b\", c\\",d\,e\f` + "\n"
	runReadCases(t, []readCase{
		{"stray.tsv", strayQuotes, table.Options{}, nil, listRecords(":2: a quoted cell spans lines 2 to 3, each of which looks like a record; set --quote none")},
		{"stray.csv", strings.ReplaceAll(strayQuotes, "\t", ","), table.Options{}, nil, listRecords("--quote none")},
		{"no quotes.tsv", strayQuotes, table.Options{Quote: "none"}, listRecords(`"1","\"Wide","pc"`, `"2","Pipe 3\"","m"`), nil},
		{"no quotes by schema.tsv", "a\tb\n\"x\"\ty\n", newSchemaOptions(t, "{quote: none, fields: [{name: a}]}"), listRecords(`"\"x\"","y"`), nil},
		{"double quotes.tsv", strayQuotes, table.Options{Quote: "double"}, listRecords(`"1","Wide\tpc\n2\tPipe 3","m"`), nil},
		{"address.csv", "n,address\n1,\"Elm Street\nBergen, Norway\"\n", table.Options{}, listRecords(`"1","Elm Street\nBergen, Norway"`), nil},
		{"never closed.tsv", "a\tb\nx\t\"y\n", table.Options{}, nil, listRecords("set --quote none")},
		{"backslash.csv", escaped, table.Options{}, nil, listRecords("set --escape backslash")},
		{"backslash, same width.csv", "n,text\n" + `1,"a \"b\""`, table.Options{}, nil, listRecords("set --escape backslash")},
		{"backslash at the end.csv", "n,text\n" + `1,"pipe 3\""`, table.Options{}, nil, listRecords("set --escape backslash")},
		{"escaped.csv", escaped, table.Options{Escape: "backslash"}, listRecords(`"1","a \"b\", c\\","d,e\\f"`), nil},
		{"directory.csv", "n,path\n" + `1,"C:\tmp\"`, table.Options{}, listRecords(`"1","C:\\tmp\\"`), nil},
		{"unknown style.csv", "a\n", table.Options{Quote: "single"}, nil, listRecords("--quote single is not supported")},

		{"commas.tsv", "n\tbox (w,h,d)\n1\t2,3,4\n", table.Options{}, listRecords(`"1","2,3,4"`), nil},
		{"commas.txt", "n\tbox (w,h,d)\n1\t2,3,4\n", table.Options{}, listRecords(`"1","2,3,4"`), nil},
		{"one column", "w,h\n2,3\n", table.Options{Format: "tsv"}, listRecords(`"2,3"`), nil},
		{"tie.csv", "n;box (w,h,d)\n1;2,3,4\n", table.Options{}, nil, listRecords("set --delimiter ';' for 2 columns, or --delimiter ',' for 3")},
		{"tie with a schema.csv", "n;box (w,h,d)\n1;2,3,4\n", newSchemaOptions(t, "fields: [{name: n}]"), listRecords(`"1","2,3,4"`), nil},
	})
}

func TestRowLengths(t *testing.T) {
	const rowNames = "x;y\nfirst;1;2\nsecond;3;4\n"
	runReadCases(t, []readCase{
		{"all short.csv", "n;vote;note;by\n1;1,5\n2;2,5\n", table.Options{}, listRecords(`"1","1,5","",""`, `"2","2,5","",""`), nil},
		{"only row short.csv", "n,vote,note\n1,up\n", table.Options{}, nil, listRecords(":2: the row has 2 cells")},
		{"one short.csv", "n,vote,note\n1,up\n2,up,x\n", table.Options{}, listRecords(`"2","up","x"`), listRecords(":2: the row has 2 cells")},
		{"other delimiter.csv", "n,vote\n1;up\n2;up\n", table.Options{}, nil, listRecords(":2: the row has 1 cell", ":3: the row has 1 cell")},
		{"row names.csv", rowNames, table.Options{}, nil, listRecords("--no-header --skip-rows 1")},
		{"row names, skipped.csv", rowNames, table.Options{NoHeader: true, SkipRows: new(1)}, listRecords(`"first","1","2"`, `"second","3","4"`), nil},
	})
}

func TestFootersTotalsAndUnits(t *testing.T) {
	const start, total = "sku,tool,price\nx7,saw,9.5\n", "looks like a total; delete it, set --footer-rows N"
	saw := listRecords(`"x7","saw","9.5"`)
	runReadCases(t, []readCase{
		{"row count.csv", start + "\n(1 row affected)\n", table.Options{}, saw, listRecords(":4: the row has 1 cell, but the table has 3 columns: \"(1 row affected)\"; if it is in a footer, set --footer-rows")},
		{"one line.csv", start + "\n(1 row affected)\n\n", table.Options{FooterRows: new(1)}, saw, nil},
		{"two lines.csv", start + "\n(1 row affected)\n", table.Options{FooterRows: new(2)}, saw, nil},
		{"multi-line cell.csv", "a,b\n\"x\ny\",z\n\"end\nof file\",\n", table.Options{FooterRows: new(2)}, listRecords(`"x\ny","z"`), nil},
		{"sheet.xlsx", buildWorkbook([]any{"Tools"}, []any{"n"}, []any{5}, nil, []any{"End"}), table.Options{SkipRows: new(1), FooterRows: new(1)}, listRecords("5"), nil},
		{"fixed", "HEAD\nab12\nTRAILER 1\n", newSchemaOptions(t, "{skip_rows: 1, footer_rows: 1, fields: [{name: a, width: 2}, {name: b, width: 2}]}"), listRecords(`"ab","12"`), nil},
		{"lines", "a\nb\nc\n", table.Options{Lines: true, SkipRows: new(1), FooterRows: new(1)}, listRecords(`"b"`), nil},
		{"records.jsonl", "{}\n", table.Options{FooterRows: new(1)}, nil, listRecords("do not apply to JSON")},
		{"too long.csv", start, table.Options{FooterRows: new(1001)}, nil, listRecords("limit of 1000 lines")},

		{"total and notes.csv", start + "Total,,9.5\n\nMade by Ida,,\nPage 1 of 1,,\n", table.Options{}, saw, listRecords(total, `:5: "Made by Ida,," looks like a note`, ":6: ")},
		{"subtotals.csv", "sku,tool,price\nSubtotal:,,0\nx7,saw,9.5\nSaws Total,,9.5\nSaws,TOTAL,9.5,\n,Summe,\"9,5\"\n", table.Options{},
			saw, listRecords(":2: ", ":4: ", ":5: ", ":6: ")},
		{"label in any cell.csv", "shop,tool,maker,price\nOslo,saw,Acme,5\nOslo,Subtotal,,5\n", table.Options{}, listRecords(`"Oslo","saw","Acme","5"`), listRecords(total)},
		{"no blank cell.csv", "tool,price\nsaw,5\nGrand Total,5\n", table.Options{}, listRecords(`"saw","5"`), listRecords(total)},
		{"total.xlsx", buildWorkbook([]any{"tool", "price"}, []any{"saw", 5}, []any{"Total", 5}), table.Options{}, listRecords(`"saw",5`), listRecords(total)},
		{"kept.csv", "firm,rank\nTotal,5\n", newSchemaOptions(t, "{keep_all_rows: true, fields: [{name: firm}]}"), listRecords(`"Total","5"`), nil},
		{"names.csv", "name,kind,year\nTotal,firm,1924\nTotal Recall,film,\nIda Moe,,\n", table.Options{}, listRecords(`"Total","firm","1924"`, `"Total Recall","film",""`, `"Ida Moe","",""`), nil},
		{"units.csv", "sku,tool,price\n,,EUR\nx7,saw,9.5\n", table.Options{}, saw, listRecords(`:2: ",,EUR" looks like a row of units`)},
	})
}

func TestColumnHasOneDecimalMark(t *testing.T) {
	options := newSchemaOptions(t, "fields: [{name: n, type: number}]")
	const conflict = "imply different decimal marks; set the field's decimalChar and groupChar"
	runReadCases(t, []readCase{
		{"comma first.csv", "k;n\na;7,25\nb;3.000\n", options, listRecords(`"a",7.25`), listRecords(`:3: n "3.000" and "7,25" on line 2 ` + conflict)},
		{"point first.csv", "k;n\na;3.000\nb;7,25\n", options, listRecords(`"a",3.000`), listRecords(conflict)},
		{"grouping points.csv", "k;n\na;1.000.000\nb;3.000\n", options, listRecords(`"a",1000000`), listRecords(conflict)},
		{"declared point.csv", "k;n\na;7,25\nb;3.000\n", newSchemaOptions(t, "fields: [{name: n, type: number, decimalChar: .}]"), listRecords(`"a",7.25`), listRecords(conflict)},
		{"declared.csv", "k;n\na;7,25\nb;3.000\n", newSchemaOptions(t, "fields: [{name: n, type: number, decimalChar: ',', groupChar: .}]"), listRecords(`"a",7.25`, `"b",3000`), nil},
		{"unambiguous.csv", "k;n\na;7,25\nb;0.125\nc;1234.567\n", options, listRecords(`"a",7.25`, `"b",0.125`, `"c",1234.567`), nil},
		{"invalid value.csv", "k;n\na;1,234.5\nb;1,2x\nc;3.000\n", options, listRecords(`"a",1234.5`, `"c",3.000`), listRecords(`:3: n "1,2x" is not a number`)},
	})
}

func TestErrorsUseSettingFormatter(t *testing.T) {
	options := table.Options{FormatSetting: table.FormatSchemaKey}
	readText("f.csv", "7,--sheet\n8,x\n", options).assertEqual(t, nil, `"7,--sheet" looks like a record, not like column names; set header: false if the file has no header, or header_row: 1`)
}

func TestErrorCellCanBeAMissingValue(t *testing.T) {
	workbook := editSheets(buildWorkbook([]any{"id", "lookup", "other"}, []any{1, 77, 77}), "><v>77</v>", ` t="e"><v>#N/A</v>`)
	runReadCases(t, []readCase{
		{"listed.xlsx", workbook, newSchemaOptions(t, `{missingValues: ["", "#N/A"], fields: [{name: lookup, type: number}]}`), listRecords(`1,null,"#N/A"`), nil},
		{"not listed.xlsx", workbook, newSchemaOptions(t, `fields: [{name: lookup}]`), nil, listRecords("lookup (cell B2) holds the error #N/A")},
	})
}

func TestCoverSheetOrFullSheetRequiresSetting(t *testing.T) {
	workbook := excelize.NewFile()
	must(workbook.NewSheet("Data"))
	requireNoError(workbook.SetSheetCol("Sheet1", "A1", &[]string{"Monthly export", "x"}))
	requireNoError(workbook.SetSheetRow("Data", "A1", new(strings.Split("abcdefghijklmnopqrstuvwxyz", ""))))
	withCover := must(workbook.WriteToBuffer()).String()
	runReadCases(t, []readCase{
		{"cover.xlsx", withCover, table.Options{}, nil, listRecords(`"Sheet1", looks like a cover sheet; choose it or another (Data) with --sheet`)},
		{"chosen.xlsx", withCover, table.Options{Sheet: "1"}, listRecords(`"x"`), nil},
		{"full.xlsx", editSheets(withCover, `<row r="2"`, `<row r="1048576"`), table.Options{}, nil, listRecords(`"Sheet1" is full, so its table may continue`)},
	})
}

// editSheets replaces text in a workbook's XML, for what excelize cannot write or writes slowly.
func editSheets(workbook, oldText, newText string) string {
	archive := must(zip.NewReader(strings.NewReader(workbook), int64(len(workbook))))
	var edited strings.Builder
	w := zip.NewWriter(&edited)
	for _, part := range archive.File {
		xml := string(must(fs.ReadFile(archive, part.Name)))
		must(io.WriteString(must(w.Create(part.Name)), strings.ReplaceAll(xml, oldText, newText)))
	}
	requireNoError(w.Close())
	return edited.String()
}

func TestReportIgnoresSchemaLayout(t *testing.T) {
	options := newSchemaOptions(t, "{header: false, skip_rows: 1, footer_rows: 1, quote: none, fields: [{name: a}]}")
	for _, format := range formats {
		text := writeReport(format, table.WriteOptions{}, outcome{`{"a":"x,y"}`, "failed", "", "timeout"})
		readText("report."+format, text, options).assertEqual(t, listRecords(`{"a":"x,y"}`))
	}
}

func TestNoLineIsLostWithoutANoteOrAnError(t *testing.T) {
	cells := rapid.SampledFrom([]string{"", "", " ", "id", "name", "Ida Moe", "x7", "5", "2027", "1,5", "n/a", "Total", "# a b", "a@b.org", "kg"})
	rapid.Check(t, func(t *rapid.T) {
		var text string
		distinctRows := map[string]bool{}
		for _, row := range rapid.SliceOfN(rapid.SliceOfN(cells, 1, 4), 1, 8).Draw(t, "rows") {
			line := strings.Join(row, ";")
			if key := strings.Trim(strings.ReplaceAll(line, " ", ""), ";"); key == "" || !distinctRows[key] { // a repeat could be a header
				text, distinctRows[key] = text+line+"\n", true
			}
		}
		delete(distinctRows, "")
		actual := readText("f.csv", text, table.Options{Delimiter: ";"})
		titleCount := 0
		if _, warning, found := strings.Cut(actual.warnings, "skipped "); found {
			must(fmt.Sscan(warning, &titleCount))
		}
		if actual.err == nil && titleCount+1+len(actual.records)+len(actual.rowErrors) != len(distinctRows) {
			t.Fatalf("%q gave %s, %q and the warnings %q", text, actual.records, actual.listErrors(), actual.warnings)
		}
	})
}

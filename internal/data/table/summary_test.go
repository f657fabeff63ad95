package table_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/data/table"
)

// assertTotalRows reads text, in which "!" starts each total row, and checks that only those rows are rejected.
func assertTotalRows(t *testing.T, text string) {
	t.Helper()
	var expected, actual []int64
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if strings.HasPrefix(line, "!") {
			expected = append(expected, int64(i+1))
		}
	}
	result := readText("f.csv", strings.ReplaceAll(text, "!", ""), table.Options{})
	for _, rowErr := range result.rowErrors {
		if actual = append(actual, rowErr.Line); !strings.Contains(rowErr.Error(), "looks like a total") {
			t.Errorf("unexpected error: %v", rowErr)
		}
	}
	rowCount := len(strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })) - 1
	if result.err != nil || fmt.Sprint(actual) != fmt.Sprint(expected) || len(result.records)+len(actual) != rowCount {
		t.Errorf("%q: got %d records, totals on lines %v and the error %v; expected totals on lines %v",
			text[max(0, len(text)-150):], len(result.records), actual, result.err, expected)
	}
}

func TestTotalRowsAreRejected(t *testing.T) {
	for _, total := range []string{
		"Total,2 items,3.50", "Total,-,3.50", "Subtotal,Oslo,3.50", "Gesamtsumme,,3.50", "Total (EUR),,3.50", "Total orders,,3.50",
		"Oslo Total,,3.50", "Total,,EUR 3.50", " Total,2,3.50", "Total: 3.50,,", ",Total,3.50", "Oslo,Total,3.5", "TOTAL,all,$3.50", "Total,,99",
	} {
		assertTotalRows(t, "id,item,amount\na1,bolt,2.50\na2,nut,1.00\n!"+total)
		assertTotalRows(t, "id,item,amount\na1,bolt,2.50\na2,,1.00\n!"+total)
	}
	for _, text := range []string{
		"region,amount\nOslo,2.50\nOslo,1.00\n!Oslo Total,3.50\nLima,4\n!Lima Total,4\n!Grand Total,7.50",
		"region,amount\nLima,4\n!Total Lima,4\nOslo,1\nOslo,2\n!Total Oslo,3\nRome,5",
		"item;amount\nbolt;1.200,50\nnut;(0,25)\n!Total amount;1.200,25\nsaw;1",
		"item,amount\nbolt,\"1,200\"\nnut,-50\n!Net total,\"1,150\"",
		"товар,сумма\nболт,2\nгайка,3\n!Итого,5\nпила,1\n!ВСЕГО,6",
		"item,amount\n!Total,5\nbolt,2\nnut,3",
		"item,amount\nbolt,2\nnut,3\n!Total,6\n\nsaw,1",
		"id,item,amount\na1,bolt,2.50\na2,nut,1.00\n!,,3.50",
		"id,item,amount\na1,bolt,2.55\na2,nut,1.00\n!All of it,,3.55",
	} {
		assertTotalRows(t, text)
	}
}

func TestRecordsThatResembleTotalsAreRead(t *testing.T) {
	for _, text := range []string{
		"title,year,rating\nAlien,1979,8\nTotal Recall,1990,\nUp,2009,8",
		"title,year,rating\nTotal Recall,1990,\nUp,2009,8",
		"title,year,rating\nGhost,1990,8\nTotal Recall,1990,7",
		"id,title,year\n1,Alien,1979\n2,Up,2009\n3,Total Recall,1990",
		"id,title,year,rating\n1,Alien,1979,8\n2,Total,,7\n3,Up,2009,8",
		"company,revenue\nShell,380\nTotal,200\nBP,210",
		"company,country,revenue\nShell,UK,380\nTotal Energies,,200\nTotal,FR,210",
		"word,count\nthe,90\nsum,5\ntotal,4\ncat,2",
		"word,translation\ncat,\ntotal,\nsubtotal,\ndog,",
		"id,item,amount\na1,bolt,2.50\na2,Total,\na3,nut,1",
		"id,name\n1,Ida\n2,Jon\n3,",
		"name,team,score\nIda,hr,100\nJon,it,200\nKai,,300",
		"name,flag\nIda,1\nJon,0\n,1",
		"day,text,debit,credit\nMon,rent,12.55,0\nTue,pay,0,7\nWed,,12.55,0",
		"name,score\nIda,1.25\nJon,2.50\nKai,3.75",
	} {
		assertTotalRows(t, text)
	}
}

func TestTotalRowsAfterTheSummedRows(t *testing.T) {
	const header = "id,item,amount\n"
	records := strings.Repeat("a1,bolt,1\n", 40_000)
	assertTotalRows(t, header+records+"Total Recall,1990,\ntotal,4,2\n!Oslo Total,,40000\n!Subtotal,Oslo,5\na1,bolt,1\n!Total,2 items,7")
	assertTotalRows(t, header+"a1,bolt,1\n!Oslo Total,all,1\n"+records+"!Lima Total,all,40000\na1,bolt,1\n!Total amount,all,40002")
}

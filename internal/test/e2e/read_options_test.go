package e2e

import (
	"strings"
	"testing"
)

const scoreReport = `id,sluice_status,sluice_result,sluice_result.score,sluice_result.meta.lang,sluice_error
a,done,,0.9,en,
'=b,done,,0.2,de,
c,failed,,,,timeout
`

func TestConvertKeepsReportColumns(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 0)
	withBadRow := "id,sluice_raw,sluice_status,sluice_result,sluice_error\n,\"1,2\",failed,,too many cells\n"
	for _, report := range []string{withBadRow, scoreReport} {
		env.writeFile("report.csv", report)
		for _, name := range []string{"copy.xlsx", "copy.jsonl", "copy.tsv"} {
			env.runSluice("convert", "report.csv", "--output", name)
			if actual := env.runSluice("convert", name, "--to", "csv"); actual != strings.TrimSpace(report) {
				t.Errorf("through %s: got\n%s\nexpected\n%s", name, actual, report)
			}
		}
	}
	if actual := env.runSluice("convert", "report.csv", "--keep-report-columns=false", "--limit", "1"); actual != `{"id":"a"}` {
		t.Errorf("without the report's columns: got %s", actual)
	}
}

func TestWhereFiltersOnReportOutcome(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 1)
	env.writeFile("report.csv", scoreReport)
	env.runSluice("convert", "report.csv", "--output", "report.xlsx")
	env.writeFile("report.jsonl", `{"id":"a","sluice_status":"done","sluice_result":{"score":0.9,"meta":{"lang":"en"}}}
{"id":"=b","sluice_status":"done","sluice_result":{"score":0.2,"meta":{"lang":"de"}}}
{"id":"c","sluice_status":"failed","sluice_error":"timeout"}`)
	for _, name := range []string{"report.csv", "report.xlsx", "report.jsonl"} {
		for where, expected := range map[string]string{
			`sluice_status == "failed" && sluice_error contains "time"`: "echo c",
			`sluice_result.score < 0.5`:                                 "echo =b",
			`status == "done" && result.meta.lang == "en"`:              "echo a",
		} {
			if actual := env.runSluice("run", name, "--dry-run", "--where", where, "--", "echo", "{{id}}"); actual != expected {
				t.Errorf("%s with %s: got %q, expected %q", name, where, actual, expected)
			}
		}
	}

	for flag, expected := range map[string]string{
		"--keep-report-columns=false": "id,sluice_status,sluice_result,sluice_error\nc,",
		"--keep-report-columns":       "id,record.sluice_status,record.sluice_result,record.sluice_result.score,record.sluice_result.meta.lang,record.sluice_error,sluice_status,sluice_result,sluice_error\nc,failed,,,,timeout,",
	} {
		job := env.runSluice("submit", "retries", "report.csv", "--where", `status == "failed"`, flag)
		env.runSluice("job", "results", job, "--partial", "--output", "out.csv")
		if actual := env.readFile("out.csv"); !strings.HasPrefix(actual, expected) || strings.Count(actual, "\n") != 2 {
			t.Errorf("%s: got\n%s", flag, actual)
		}
	}

	env.writeFile("own.csv", "status,sluice_status\nopen,done\n")
	if actual := env.runSluice("run", "own.csv", "--dry-run", "--where", `status == "open"`, "--", "echo", "{{status}}"); actual != "echo open" {
		t.Errorf("a record's own status: got %q", actual)
	}
}

func TestReadingFlagsInEveryCommand(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 1)
	env.writeFile("ids.csv", "K-1\nK-2\n")
	env.writeFile("export.csv", "preamble \"\n\"K-1,a\\,b\nend\n")
	flags := strings.Fields("export.csv --no-header --skip-rows 1 --footer-rows 1 --quote none --escape backslash")
	for _, command := range [][]string{{"convert"}, {"submit", "q"}, {"split", "--out", "blocks"}} {
		if _, err := env.Run(env.ctx, append(command, "ids.csv")...); env.getExitStatus(err) != 2 || !strings.Contains(err.Error(), "--no-header") {
			t.Errorf("%s of a file without a header: got %v", command[0], err)
		}
		env.runSluice(append(command, flags...)...)
	}
	if actual, expected := env.runSluice("convert", "blocks/block-000001.jsonl"), `{"column_1":"\"K-1","column_2":"a,b"}`; actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
	if _, err := env.Run(env.ctx, "run", "ids.csv", "--", "cat"); env.getExitStatus(err) != 2 {
		t.Errorf("run on a file without a header: got %v", err)
	}
	if actual := env.runSluice("run", "ids.csv", "--", "echo", "{{K-1}}"); actual != "K-2" {
		t.Errorf("with a placeholder that names the first row: got %q", actual)
	}
}

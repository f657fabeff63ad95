package e2e

import (
	"strings"
	"testing"
)

func TestInvalidFileReportsLineAndCreatesNoJob(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 1)
	// validRowCount is large enough that some rows are stored before the invalid one is read.
	const validRowCount = 50_000
	csv := generateTaskCSV(validRowCount-1, blockRowsAfter(validRowCount))
	jsonl := strings.Repeat(`{"name":"São Tomé","action":"no operation"}`+"\n", validRowCount)
	oversizedValue := strings.Repeat("x", 1<<20)
	for _, c := range []struct{ file, content, cause string }{
		{"truncated.jsonl", jsonl + `{"name":"x` + "\n" + jsonl, "JSON"},
		{"array.jsonl", jsonl + "[1,2]\n", "object"},
		{"huge.jsonl", jsonl + `{"name":"` + oversizedValue + "\"}\n", "MiB"},
		{"cells.csv", csv + "a,b,c\nd,\n", "3 cells"},
		{"quote.csv", csv + "a,\"b\nc,\n", "quote"},
		{"huge.csv", csv + oversizedValue + ",\n", "MiB"},
		{"latin1.csv", csv + "Jos\xe9,\n", "--encoding"},
	} {
		env.writeFile(c.file, c.content)
		stdout, err := env.Run(env.ctx, "submit", "tasks", c.file)
		if env.getExitStatus(err) != 2 || stdout != "" || !strings.Contains(err.Error(), c.file+":50001") || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s: expected status 2, line 50001 and %q; got %q and %v", c.file, c.cause, stdout, err)
		}
		if jobs := env.runSluice("job", "list", "--json"); jobs != "" {
			t.Fatalf("%s created a job: %s", c.file, jobs)
		}
	}
}

func TestInvalidOutputFailsOnlyItsRecord(t *testing.T) {
	t.Parallel()
	const rowCount, oversizedRow, invalidUTF8Row = 40, 7, 19
	env := newTestEnv(t, 1)
	env.writeFile("tasks.csv", generateTaskCSV(rowCount, func(row int) string {
		return map[int]string{oversizedRow: actionOversizedOutput, invalidUTF8Row: actionInvalidUTF8}[row]
	}))
	for queue, args := range map[string][]string{"single": getWorkerArgs(), "stream": getStreamWorkerArgs()} {
		job := env.runSluice("submit", queue, "tasks.csv", "--attempts", "1")
		env.requireNoError(env.startAgent(queue, append([]string{"--until-idle"}, args...)...).Wait(env.ctx))
		results := env.checkResults(job, rowCount, oversizedRow, invalidUTF8Row)
		for row, cause := range map[int]string{oversizedRow: "MiB", invalidUTF8Row: "UTF-8"} {
			if actual := results[row-1].Error; !strings.Contains(actual, cause) {
				t.Errorf("%s: the error of row %d lacks %q: %.300q", queue, row, cause, actual)
			}
		}
		if _, err := env.Run(env.ctx, "job", "wait", job); env.getExitStatus(err) != 1 {
			t.Errorf("%s: job wait on a job with failures returned %v, expected status 1", queue, err)
		}
	}
}

package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/localcluster"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const flowExampleDirectory = "../../../docs/examples/flows"

// A fileRun is a line of `file list --json`.
type fileRun struct {
	ID, Name, State, Route  string
	Version, Rows, Rejected int
}

// newFlowEnv returns an environment with the example's files, an inbox and a SQLite database.
func newFlowEnv(t *testing.T, coordinatorCount int) *testEnv {
	env := newTestEnv(t, coordinatorCount)
	env.requireNoError(os.CopyFS(env.Dir, os.DirFS(flowExampleDirectory)))
	env.requireNoError(os.Mkdir(filepath.Join(env.Dir, "inbox"), 0o777))
	env.Env = append(env.Env, "REVIEW_DB=sqlite:review.db")
	return env
}

// addToInbox creates a file in the inbox atomically.
func (env *testEnv) addToInbox(name, content string) {
	env.writeFile("staged", content)
	env.requireNoError(os.Rename(filepath.Join(env.Dir, "staged"), filepath.Join(env.Dir, "inbox", name)))
}

// waitForFileRuns returns the file history once runCount runs have ended and the watchers' work directory is empty.
func (env *testEnv) waitForFileRuns(runCount int) (runs []fileRun) {
	env.t.Helper()
	env.waitUntil(fmt.Sprint(runCount, " runs"), func() bool {
		if len(env.listDirectory("inbox/.sluice/work")) > 0 {
			return false
		}
		runs = decodeLines[fileRun](env, env.runSluice("file", "list", "--json"))
		return len(runs) >= runCount && !slices.ContainsFunc(runs, func(r fileRun) bool { return r.State == "waiting" || r.State == "running" })
	})
	return runs
}

func (env *testEnv) checkExampleOutputs(names ...string) {
	env.t.Helper()
	for _, name := range names {
		if actual, expected := env.readFile("out/"+name), env.readFile("expected/"+name); actual != expected {
			env.t.Errorf("%s is\n%s\nexpected\n%s", name, actual, expected)
		}
	}
}

func (env *testEnv) addExampleFilesToInbox() {
	for _, name := range env.listDirectory("files") {
		env.addToInbox(name, env.readFile("files/"+name))
	}
}

const expectedLargeClaims = `{"claim":"C-2001","total":1250,"origin":"clinic-audit-q1.csv:2"}`

func (env *testEnv) queryDatabase(sql string) string {
	env.t.Helper()
	dir := env.t.TempDir()
	env.runSluice("split", "--db", "sqlite:review.db", "--query", sql, "--out", dir)
	return strings.TrimSpace(string(must(os.ReadFile(must(filepath.Glob(filepath.Join(dir, "*.jsonl")))[0]))))
}

func TestFlowExampleWithoutCluster(t *testing.T) {
	env := newFlowEnv(t, 0)
	env.addExampleFilesToInbox()
	_, err := env.Run(env.ctx, "watch", "inbox", "--out", "out", "--defs", "flows.yaml", "--settle", "0", "--until-idle")
	if failed := decodeLines[fileRun](env, env.runSluice("file", "list", "--inbox", "inbox", "--state", "failed", "--json")); env.getExitStatus(err) != 1 || len(failed) != 1 {
		t.Errorf("got %v and %v, expected only the file with no route to fail", err, failed)
	}
	env.checkExampleOutputs("clinic-january.tsv", "clinic-audit-q1.tsv", "dental-january.tsv", "rx-week02.tsv")
	if actual := env.queryDatabase("SELECT * FROM large_claims"); actual != expectedLargeClaims {
		t.Errorf("unexpected table rows: %s", actual)
	}
	if actual := env.runSluice("convert", "files/rx-week02.txt", "--defs", "flows.yaml", "--out", "out"); env.readFile(actual) != env.readFile("expected/rx-week02.tsv") || filepath.Base(actual) != "rx-week02-2.tsv" {
		t.Errorf("convert wrote %s", actual)
	}
}

func TestWatcherRejectsDefinitionsInInbox(t *testing.T) {
	env := newFlowEnv(t, 0)
	_, err := env.Run(env.ctx, "watch", ".", "--out", "out", "--defs", "flows.yaml", "--settle", "0", "--until-idle")
	if env.getExitStatus(err) != 2 || !strings.Contains(err.Error(), "flows.yaml is in the inbox") || !slices.Contains(env.listDirectory("."), "flows.yaml") {
		t.Errorf("got %v, and the directory contains %v", err, env.listDirectory("."))
	}
}

func TestFlowExampleOnCluster(t *testing.T) {
	env := newFlowEnv(t, 1)
	env.runSluice("apply", "flows.yaml")
	env.spawnSluice("agent", "--flows")
	env.spawnSluice("watch", "inbox", "--out", "out", "--settle", "20ms")
	env.addExampleFilesToInbox()
	env.waitForFileRuns(5)
	env.checkExampleOutputs("clinic-january.tsv", "clinic-audit-q1.tsv", "dental-january.tsv", "rx-week02.tsv")
	if actual := env.queryDatabase("SELECT * FROM large_claims"); actual != expectedLargeClaims {
		t.Errorf("unexpected table rows: %s", actual)
	}
	expected := []string{"clinic-january.rejects.csv", "vision-2027-01.csv", "vision-2027-01.csv.error.txt"}
	if actual := env.listDirectory("inbox/error"); !slices.Equal(actual, expected) {
		t.Errorf("error/ has %v", actual)
	}

	env.runSluice("apply", "vision.yaml")
	env.runSluice("file", "retry", "vision-2027-01.csv")
	if latestRun := env.waitForFileRuns(6)[0]; latestRun.State != "done" || latestRun.Route != "vision" || latestRun.Version != 2 {
		t.Errorf("the retry is %+v", latestRun)
	}
	env.checkExampleOutputs("vision-2027-01.tsv")
	env.addToInbox("rx-week02.txt", env.readFile("files/rx-week02.txt"))
	if latestRun := env.waitForFileRuns(7)[0]; latestRun.State != "duplicate" || len(env.listDirectory("out")) != 5 {
		t.Errorf("the duplicate's run is %+v, and out has %v", latestRun, env.listDirectory("out"))
	}

	env.writeFile("exported.yaml", env.runSluice("export"))
	if changes := env.runSluice("apply", "exported.yaml", "--prune"); changes != "" {
		t.Errorf("applying the export changed %s", changes)
	}
	env.runSluice("route", "add", "first", "--pattern", "rx-week%", "--before", "pharmacy", "--flow", "standard", "--source-schema", "pharmacy", "--mapping", "pharmacy-to-common")
	env.runSluice("route", "update", "first", "--max-rejects", "4")
	if actual := env.runSluice("route", "match", "RX-WEEK9.txt", "--json"); !strings.Contains(actual, `"also_matching":["pharmacy"]`) || !strings.Contains(actual, `"max_rejects":4`) {
		t.Errorf("unexpected output: %s", actual)
	}
	env.runSluice("route", "delete", "first")
	if actual := env.runSluice("route", "list", "--json"); strings.Count(actual, "\n") != 4 {
		t.Errorf("unexpected output: %s", actual)
	}
	env.runSluice("route", "delete", "vision")
	if actual := env.runSluice("apply", "--delete", "mapping/vision-to-common"); !strings.Contains(actual, "deleted") || strings.Contains(env.runSluice("export"), "vision-to-common") {
		t.Errorf("unexpected output: %s", actual)
	}
}

func TestResultsExportToTableIsIdempotent(t *testing.T) {
	env := newTestEnv(t, 1)
	env.writeFile("in.csv", "id,name\n1,Ana\n2,Bo\n")
	job := env.runSluice("submit", "q", "in.csv")
	env.runSluice("release", decodeLines[struct{ Lease string }](env, env.runSluice("lease", "q"))[0].Lease, "--done", "--result", `{"ok":true}`)
	for range 2 {
		env.runSluice("job", "results", job, "--partial", "--db", "sqlite:review.db", "--table", "results")
	}
	expected := `{"id":"1","name":"Ana","r":"{\"ok\":true}"}` + "\n" + `{"id":"2","name":"Bo","r":null}`
	if actual := env.queryDatabase("SELECT id, name, sluice_result AS r FROM results"); actual != expected {
		t.Errorf("unexpected table rows: %s", actual)
	}
}

const allTargetsDefinitions = `
schemas:
  s: {fields: [{name: n, type: integer}, {name: text}]}
mappings:
  m: {text: upper(text)}
targets:
  file: {path: "{{file.name}}.csv"}
  table: {db_env: REVIEW_DB, table: numbers}
  queue: {queue: numbers}
flows:
  all: {source_schema: s, mapping: m, target_schema: s, outputs: [{target: file}, {target: table}, {target: queue}]}
routes:
  - {name: all, pattern: "%", flow: all}
`

// Two watchers share an inbox. One kind of process is killed during each file, at a later stage each time.
func TestFlowsDeliverOnceThroughKills(t *testing.T) {
	const rowCount = 8000
	env := newFlowEnv(t, 3)
	env.writeFile("all.yaml", allTargetsDefinitions)
	env.runSluice("apply", "all.yaml")
	agent := env.spawnSluice("agent", "--flows")
	watchArgs := []string{"watch", "inbox", "--out", "out", "--settle", "0"}
	watchers := []*localcluster.Process{env.spawnSluice(watchArgs...), env.spawnSluice(watchArgs...)}
	killWatchers := func() { env.requireNoError(errors.Join(watchers[0].Restart(), watchers[1].Restart())) }
	killAgent := func() { env.requireNoError(agent.Restart()) }
	killLeader := func() {
		env.requireNoError(env.findLeader().Restart())
		env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
	}
	kills := []struct {
		triggerGlob string // kill once this matches, or once the file is done
		kill        func()
	}{
		{"inbox/.sluice/work/*/input/", killWatchers},
		{"inbox/.sluice/work/*/input/", killLeader},
		{"inbox/.sluice/work/*/.sluice-*", killAgent},
		{"inbox/.sluice/work/*/.sluice-*", killWatchers},
		{"inbox/.sluice/work/*/state.json", killWatchers},
		{"inbox/.sluice/work/*/state.json", killLeader},
		{"out/", killWatchers},
	}
	expected := map[string]string{}
	for i, k := range kills {
		name, text := fmt.Sprint("f", i), new(strings.Builder)
		for runCount := i * rowCount; runCount < (i+1)*rowCount; runCount++ {
			fmt.Fprintf(text, "%d,the text of row number %d\n", runCount, runCount)
		}
		expected[name+".csv"] = "n,text\n" + strings.ToUpper(text.String())
		env.addToInbox(name, "n,text\n"+text.String())
		if strings.HasSuffix(k.triggerGlob, "/") {
			k.triggerGlob += name + "*"
		}
		env.waitUntil(k.triggerGlob, func() bool {
			return len(must(fs.Glob(os.DirFS(env.Dir), k.triggerGlob))) > 0 || slices.Contains(env.listDirectory("inbox/done"), name)
		})
		k.kill()
	}
	runs := env.waitForFileRuns(len(kills))
	if len(runs) != len(kills) || slices.ContainsFunc(runs, func(r fileRun) bool { return r.State != "done" || r.Rows != rowCount }) {
		t.Errorf("the history has %+v", runs)
	}
	for _, name := range env.listDirectory("out") {
		if env.readFile("out/"+name) != expected[name] {
			t.Errorf("out/%s has unexpected content", name)
		}
	}
	totalRowCount := rowCount * len(kills)
	if len(env.listDirectory("out")) != len(kills) || len(env.listDirectory("inbox/done")) != len(kills) {
		t.Errorf("out has %v, and done %v", env.listDirectory("out"), env.listDirectory("inbox/done"))
	}
	if actual := env.queryDatabase("SELECT count(*) AS a, count(DISTINCT n) AS b FROM numbers"); actual != fmt.Sprintf(`{"a":%d,"b":%[1]d}`, totalRowCount) {
		t.Errorf("unexpected table rows: %s", actual)
	}
	queue, err := env.cluster.Client.Queues().GetQueue(env.ctx, &pb.GetQueueRequest{Name: "numbers"})
	env.requireNoError(err)
	if queue.Queue.Counts.Total != int64(totalRowCount) {
		t.Errorf("the queue has %v", queue.Queue.Counts)
	}
}

func TestFailoverKeepsDefinitionsAndFencesStaleWatcher(t *testing.T) {
	env := newFlowEnv(t, 1)
	env.writeFile("all.yaml", allTargetsDefinitions)
	env.runSluice("apply", "all.yaml")
	suspended := env.spawnSluice("watch", "inbox", "--out", "out", "--settle", "0")
	env.addToInbox("f", "n,text\n1,a\n")
	env.waitUntil("the file to wait for an agent", func() bool { return strings.Contains(suspended.LogTail(), "sluice agent --flows") })
	if err := suspended.Suspend(); err != nil {
		t.Skip(err)
	}
	env.writeFile("all.yaml", strings.Replace(allTargetsDefinitions, "upper(text)", "text", 1))
	env.runSluice("apply", "all.yaml")
	env.spawnSluice("agent", "--flows")
	env.runSluice("watch", "inbox", "--out", "out", "--settle", "0", "--until-idle")
	env.requireNoError(suspended.Resume())
	env.addToInbox("g", "n,text\n2,b\n")
	env.waitForFileRuns(2)
	if actual := env.listDirectory("out"); len(actual) != 2 || env.readFile("out/f.csv")+env.readFile("out/g.csv") != "n,text\n1,A\nn,text\n2,b\n" {
		t.Errorf("out has %v", actual)
	}
	if actual := env.queryDatabase("SELECT count(*) AS n FROM numbers"); actual != `{"n":2}` {
		t.Errorf("unexpected table rows: %s", actual)
	}
}

package e2e

import (
	"bufio"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/sluice/sluice/internal/test/localcluster"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// buildExamples builds the Go examples into the directory of sluicePath.
var buildExamples = sync.OnceValues(func() ([]byte, error) {
	return buildPackages(filepath.Dir(sluicePath), "../../../docs/examples/...")
})

func getExamplePath(name string) string { return must(filepath.Abs("../../../docs/examples/" + name)) }

func newExampleEnv(t *testing.T, coordinatorCount int) *testEnv {
	t.Parallel()
	if output, err := buildExamples(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return newTestEnv(t, coordinatorCount)
}

// newProgramCommand returns a command with the test's environment variables, and sluice on its PATH.
func (env *testEnv) newProgramCommand(path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(env.ctx, path, args...)
	cmd.Dir = env.Dir
	cmd.Env = env.Command(env.ctx).Env
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(sluicePath)+string(os.PathListSeparator)+os.Getenv("PATH"))
	return cmd
}

func (env *testEnv) startExample(name string, args ...string) *localcluster.Process {
	return must(env.SpawnCommand(name, env.newProgramCommand(filepath.Join(filepath.Dir(sluicePath), name), args...)))
}

type listedRecord[T any] struct {
	Status string
	Record T
}

func TestExampleFirstRun(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 0)
	cmd := env.Command(env.ctx, "run", "docs/examples/first/files.csv", "--", "wc", "-l", "{{path}}")
	cmd.Dir = "../../.."
	var names []string
	for line := range strings.Lines(string(must(cmd.Output()))) {
		names = append(names, strings.Fields(line)[1])
	}
	if expected := []string{"README.md", "docs/cli.md", "docs/sdk.md"}; !slices.Equal(names, expected) {
		t.Errorf("got line counts for %q, expected %q", names, expected)
	}
}

func TestExampleLeasesByFilter(t *testing.T) {
	env := newExampleEnv(t, 1)
	env.runSluice("queue", "create", "members", "--schema", getExamplePath("leased/members.yaml"), "--index", "city", "--unique", "id")
	env.runSluice("submit", "members", getExamplePath("leased/members.csv"))
	for _, consumer := range []*localcluster.Process{env.startExample("leased", "-name", "a"), env.startExample("leased", "-name", "b"), env.startExample("leased", "-name", "c")} {
		env.requireNoError(consumer.Wait(env.ctx))
	}
	type member struct {
		City       string
		Age, Calls int
	}
	members, totalCallCount := decodeLines[listedRecord[member]](env, env.runSluice("record", "list", "members", "--json")), 0
	for i, m := range members {
		expectedStatus, expectedCalls := "ready", 0
		if m.Record.City == "Oslo" && m.Record.Age > 30 {
			expectedStatus, expectedCalls = "delayed", 1
		}
		if totalCallCount += expectedCalls; m.Status != expectedStatus || m.Record.Calls != expectedCalls {
			t.Fatalf("member %d is %+v, expected %s after %d calls", i+1, m, expectedStatus, expectedCalls)
		}
	}
	if len(members) != 1000 || totalCallCount < 100 {
		t.Errorf("%d of %d members were called", totalCallCount, len(members))
	}
}

func TestExampleReconciler(t *testing.T) {
	env := newExampleEnv(t, 1)
	env.runSluice("submit", "files", getExamplePath("reconciler/files.csv"))
	env.startExample("reconciler", "-dir", env.Dir, "-every", "50ms")
	waitForRepairs := func(condition string, fileCount int) {
		env.waitUntil(condition, func() bool {
			return strings.Count(env.runSluice("record", "list", "files", "--json", "--where", `has("repairs") && `+condition), `"repairs"`) == fileCount
		})
	}
	waitForRepairs("repairs == 1", 3)
	env.requireNoError(os.Remove(filepath.Join(env.Dir, "motd")))
	waitForRepairs("repairs == 2", 1)
	if actual := env.readFile("motd"); actual != "welcome" {
		t.Errorf("motd contains %q after its repair", actual)
	}
}

// runImportWithKills runs an example on rowCount raw rows, and kills one agent and the leader during the job. It
// returns the expected contracts, sorted.
func (env *testEnv) runImportWithKills(rowCount int, example string, args ...string) (contracts []string) {
	inputCSV, products := "customer,company,contracts\n", []string{"gas", "heat", "power"}
	for row := range rowCount {
		id := fmt.Sprintf("C-%04d", row)
		inputCSV += fmt.Sprintf("%s,Company %d,%s\n", id, row, strings.Join(products[:1+row%3], ";"))
		for _, product := range products[:1+row%3] {
			contracts = append(contracts, id+" "+product)
		}
	}
	env.writeFile("raw.csv", inputCSV)
	job := env.runSluice("submit", "raw", "raw.csv", "--track", "none", "--rate", "200/s")
	args = append(args, "-lease", "2s")
	firstAgent := env.startExample(example, args...)
	env.waitForJob(job, func(j *pb.Job) bool { return j.Counts.Done >= int64(rowCount)/10 })
	firstAgent.Kill()
	secondAgent := env.startExample(example, args...)
	env.waitForJob(job, func(j *pb.Job) bool { return j.Counts.Done >= int64(rowCount)/3 })
	env.findLeader().Kill()
	env.requireNoError(secondAgent.Wait(env.ctx))
	if counts := env.waitForJob(job, isJobFinished).Counts; counts.Done != int64(rowCount) {
		env.t.Fatalf("the job ended with %v", counts)
	}
	if remainingRecords := env.runSluice("record", "list", "raw", "--json"); remainingRecords != "" {
		env.t.Fatalf("raw rows were not deleted: %s", remainingRecords)
	}
	return contracts
}

func TestExampleCustomersAreCreatedOnceThroughKills(t *testing.T) {
	env := newExampleEnv(t, 3)
	expected := env.runImportWithKills(600, "customers")
	var contracts, customers []string
	for _, c := range decodeLines[listedRecord[struct{ Customer, Product string }]](env, env.runSluice("record", "list", "contracts", "--json")) {
		contracts = append(contracts, c.Record.Customer+" "+c.Record.Product)
	}
	for _, c := range decodeLines[listedRecord[struct{ ID string }]](env, env.runSluice("record", "list", "customers", "--json")) {
		customers = append(customers, c.Record.ID)
	}
	if slices.Sort(contracts); !slices.Equal(contracts, expected) {
		t.Errorf("%d contracts differ from the %d expected", len(contracts), len(expected))
	}
	if slices.Sort(customers); len(customers) != 600 || len(slices.Compact(customers)) != 600 {
		t.Errorf("%d customers, expected 600 distinct ids", len(customers))
	}
}

func TestExampleCustomersReachSQLOnceThroughKills(t *testing.T) {
	env := newExampleEnv(t, 3)
	expected := env.runImportWithKills(600, "customersql", "-db", "customers.db")
	db := must(sql.Open("sqlite", filepath.Join(env.Dir, "customers.db")))
	defer db.Close()
	var contracts string
	var customers, distinctIDCount int
	env.requireNoError(db.QueryRow(`select group_concat(customer || ' ' || product, ',' order by customer, product) from contracts`).Scan(&contracts))
	env.requireNoError(db.QueryRow(`select count(*), count(distinct id) from customers`).Scan(&customers, &distinctIDCount))
	if contracts != strings.Join(expected, ",") || customers != 600 || distinctIDCount != 600 {
		t.Errorf("%d customers with %d ids and %d contracts, expected 600, 600 and %d", customers, distinctIDCount, strings.Count(contracts, ",")+1, len(expected))
	}
}

func TestExampleWorkerHandlesHTTP429(t *testing.T) {
	t.Parallel()
	python, err := exec.LookPath("python3")
	if err != nil {
		t.Skip("python3 is not installed")
	}
	env := newTestEnv(t, 0)
	stdoutReader, stdoutWriter, err := os.Pipe()
	env.requireNoError(err)
	defer stdoutReader.Close()
	command := env.newProgramCommand(python, getExamplePath("ratelimit/server.py"))
	command.Stdout = stdoutWriter
	must(env.SpawnCommand("server", command))
	stdoutWriter.Close()
	serviceURL := strings.TrimSpace(must(bufio.NewReader(stdoutReader).ReadString('\n')))

	var words, expected string
	for i := range 30 {
		words, expected = words+fmt.Sprintf("word %d\n", i), expected+fmt.Sprintf(`{"upper":"WORD %d"}`, i)
	}
	env.writeFile("words", words)
	actual := env.runSluice("run", "--lines", "words", "--arg", "service="+serviceURL, "--attempts", "1", "--slots", "2", "--stream", "--", python, getExamplePath("ratelimit/worker.py"))
	if actual = strings.NewReplacer("\n", "", `": `, `":`).Replace(actual); actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestExampleBackfillRespectsWindowAndCap(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 1)
	env.spawnSluice("agent", "customers", "--slots", "10", "--", getExamplePath("backfill/reindex.sh"), "{{id}}")
	now := time.Now().UTC()
	window := now.Add(3*time.Hour).Format("15:04") + now.Add(6*time.Hour).Format("-15:04") + " UTC"
	job := strings.TrimSpace(string(must(env.newProgramCommand(getExamplePath("backfill/nightly.sh"), getExamplePath("leased/members.csv"), window).Output())))
	addAndWaitForRecord := func(id string) {
		record := env.runSluice("add", "customers", fmt.Sprintf(`{"id":%q}`, id))
		env.waitUntil("the daily record", func() bool { return strings.Contains(env.runSluice("record", "get", record, "--json"), "indexed "+id) })
	}

	addAndWaitForRecord("by-day")
	if j := env.waitForJob(job, func(*pb.Job) bool { return true }); j.Reason != pb.WaitReason_WAIT_REASON_WINDOW || j.Counts.Ready != 500 || j.Counts.Waiting != 500 {
		t.Fatalf("outside its window, the backfill has status %v", j)
	}
	env.runSluice("job", "update", job, "--window", "00:00-24:00")
	addAndWaitForRecord("by-night")
	finishedJob := env.waitForJob(job, func(j *pb.Job) bool {
		if j.Counts.Leased > 8 {
			t.Errorf("the backfill uses %d of 10 slots, expected at most 8", j.Counts.Leased)
		}
		return isJobFinished(j)
	})
	if finishedJob.Counts.Done != 1000 {
		t.Errorf("the backfill ended with %v", finishedJob.Counts)
	}
}

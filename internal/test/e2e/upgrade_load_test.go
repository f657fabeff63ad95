//go:build unix

package e2e

import (
	"fmt"
	"slices"
	"strings"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// upgradeHandler succeeds, fails permanently, fails once or fails always, by the record's kind.
const upgradeHandler = `case $1 in
invalid) echo "invalid value in row $2" >&2; exit 65 ;;
flaky) [ "$SLUICE_ATTEMPT" -gt 1 ] || exit 1 ;;
broken) echo "cannot open /data/$2.wav" >&2; exit 1 ;;
esac
echo "$2"
`

// upgradeLoad drives a cluster with the released binary. Each round uses the commands whose
// stored effect could depend on the command version, and leaves most of that effect stored.
type upgradeLoad struct {
	*testEnv
	roundCount int
	// resultsByJob holds the output of `job results` for jobs that no longer change.
	resultsByJob map[string]string
}

func newUpgradeLoad(env *testEnv) *upgradeLoad {
	env.writeFile("handler.sh", upgradeHandler)
	env.runSluice("queue", "create", "tasks", "--attempts", "2", "--backoff", "10ms", "--track", "history")
	env.runSluice("queue", "create", "people", "--unique", "email", "--index", "city", "--attempts", "1")
	env.runSluice("queue", "create", "events", "--retain", "1s")
	for _, queue := range []string{"tasks", "events"} {
		env.startAgent(queue, "--", "sh", "handler.sh", "{{kind}}", "{{n}}")
	}
	return &upgradeLoad{testEnv: env, resultsByJob: map[string]string{}}
}

func (l *upgradeLoad) runRound() {
	l.t.Helper()
	l.roundCount++
	l.runFailingJob()
	l.runRetentionJob()
	l.runLeasedRecords()
}

// runRoundsDuring runs rounds until action has returned, and then one more.
func (l *upgradeLoad) runRoundsDuring(action func() error) {
	l.t.Helper()
	finished := make(chan error, 1)
	go func() { finished <- action() }()
	for len(finished) == 0 {
		l.runRound()
	}
	l.requireNoError(<-finished)
	l.runRound()
}

// expectExit runs sluice, checks its exit status and returns its stdout.
func (env *testEnv) expectExit(expectedStatus int, args ...string) string {
	env.t.Helper()
	stdout, err := env.Run(env.ctx, args...)
	if status := env.getExitStatus(err); status != expectedStatus {
		env.t.Fatalf("sluice %q: exit status %d, expected %d: %v", args, status, expectedStatus, err)
	}
	return stdout
}

// saveResults checks a finished job's statuses, and keeps its results for checkSavedResults.
func (l *upgradeLoad) saveResults(job string, expectedStatuses ...string) {
	l.t.Helper()
	l.resultsByJob[job] = l.runSluice("job", "results", job)
	var statuses []string
	for _, r := range decodeLines[struct{ Status string }](l.testEnv, l.resultsByJob[job]) {
		statuses = append(statuses, r.Status)
	}
	if !slices.Equal(statuses, expectedStatuses) {
		l.t.Fatalf("job %s has statuses %v, expected %v", job, statuses, expectedStatuses)
	}
}

func (l *upgradeLoad) checkSavedResults() {
	l.t.Helper()
	for job, expected := range l.resultsByJob {
		if results := l.runSluice("job", "results", job); results != expected {
			l.t.Errorf("job %s has results\n%s\nexpected\n%s", job, results, expected)
		}
	}
}

// runFailingJob covers backoffs, error groups, an unreadable row and `job retry`.
func (l *upgradeLoad) runFailingJob() {
	l.t.Helper()
	l.writeFile("tasks.csv", "kind,n\nok,1\ninvalid,2\nflaky,3\nbroken,4\nshort\nok,6\n")
	job := l.runSluice("submit", "tasks", "tasks.csv", "--skip-bad-rows", "--block-size", "2", "--watermark", "2")
	l.expectExit(1, "job", "wait", job)
	l.runSluice("job", "retry", job)
	l.expectExit(1, "job", "wait", job)
	l.saveResults(job, "done", "failed", "done", "failed", "failed", "done")
}

// runRetentionJob covers record retention, job retention, cancellation and deletion.
func (l *upgradeLoad) runRetentionJob() {
	l.t.Helper()
	l.writeFile("swept.csv", "kind,n\nok,1\nflaky,2\ninvalid,3\nok,4\n")
	l.expectExit(1, "submit", "tasks", "swept.csv", "--track", "none", "--wait")
	l.runSluice("add", "events", `{"kind":"ok","n":1}`)
	job := l.runSluice("submit", "unserved", "swept.csv")
	l.runSluice("job", "cancel", job)
	if l.roundCount%2 == 0 {
		l.runSluice("job", "delete", job)
	}
}

// runLeasedRecords covers unique values, saves, emits, upserts and an expired lease.
func (l *upgradeLoad) runLeasedRecords() {
	l.t.Helper()
	numberRound := strings.NewReplacer("#", fmt.Sprint(l.roundCount)).Replace
	leaseCity := func(city, duration string) string {
		l.t.Helper()
		granted := l.runSluice("lease", "people", "--where", numberRound(`city == "`+city+`#"`), "--for", duration, "--wait", "1m")
		return decodeLines[struct{ Lease string }](l.testEnv, granted)[0].Lease
	}
	l.writeFile("people.csv", numberRound("email,city\nana#,Oslo#\nbo#,Rome#\nana#,Lima#\n"))
	job := l.runSluice("submit", "people", "people.csv", "--skip-bad-rows")
	l.expectExit(2, "add", "people", numberRound(`{"email":"bo#"}`))
	l.expectExit(2, "submit", "people", "people.csv", "--again")

	expiredLease := leaseCity("Rome", "100ms")
	liveLease := leaseCity("Oslo", "1h")
	l.runSluice("renew", liveLease, "--save", `{"step":1}`)
	l.expectExit(2, "release", liveLease, "--emit", numberRound(`people={"email":"bo#"}`))
	l.runSluice("release", liveLease, "--done", "--result", "1.10", "--emit", `events={"kind":"flaky","n":2}`)
	l.waitForJob(job, func(job *pb.Job) bool { return job.Counts.Leased == 0 })
	l.expectExit(5, "release", expiredLease, "--done")

	l.writeFile("people.csv", numberRound("email,city\nana#,Bergen#\n"))
	l.runSluice("submit", "people", "people.csv", "--upsert", "--wait")
	l.saveResults(job, "done", "failed", "failed")
}

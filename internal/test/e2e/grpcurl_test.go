package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/pki"
)

func TestGrpcurlRunsJobThroughFollower(t *testing.T) {
	t.Parallel()
	grpcurl, err := exec.LookPath("grpcurl")
	if err != nil {
		t.Skip("grpcurl is not on PATH; after `make tools`, `make test` finds it")
	}
	env := newTestEnv(t, 3)
	follower := must(env.cluster.FindFollower(env.ctx))
	token := must(pki.ParseURL(env.URL)).Token

	runGrpcurl := func(token, method, request string) (string, error) {
		cmd := exec.CommandContext(env.ctx, grpcurl, "-cacert", filepath.Join(follower.Dir, "ca.pem"),
			"-H", "authorization: Bearer "+token, "-d", request, follower.Address, method)
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	// expectResponse calls method and checks its first response. expected alternates JSON paths and values.
	expectResponse := func(method, request string, expected ...string) gjson.Result {
		t.Helper()
		output, err := runGrpcurl(token, method, request)
		if err != nil {
			t.Fatalf("%s: %v\n%s", method, err, output)
		}
		for i := 0; i < len(expected); i += 2 {
			if actual := gjson.Get(output, expected[i]).String(); actual != expected[i+1] {
				t.Fatalf("%s: %s is %q, expected %q in\n%s", method, expected[i], actual, expected[i+1], output)
			}
		}
		return gjson.Parse(output)
	}
	expectError := func(token, method, request, code, reason string) {
		t.Helper()
		if output, err := runGrpcurl(token, method, request); err == nil || !strings.Contains(output, code) || !strings.Contains(output, reason) {
			t.Errorf("%s: expected %s and %s, got %v\n%s", method, code, reason, err, output)
		}
	}
	const jobService, leaseService = "sluice.v1.JobService/", "sluice.v1.LeaseService/"

	expectResponse("grpc.health.v1.Health/Check", "", "status", "SERVING")
	expectResponse("sluice.v1.ClusterService/GetCluster", "", "nodes.#", "3")

	id := expectResponse(jobService+"Submit", `{"queue":"q","records":["{\"n\":1}"]} {"records":["{\"n\":9007199254740993}","{\"n\":3}"]}`,
		"job.counts.total", "3").Get("job.id").Str
	jobRequest := fmt.Sprintf(`{"id":%q}`, id)
	expectResponse(jobService+"ListJobs", "", "jobs.#", "1", "jobs.0.id", id)

	lease := expectResponse(leaseService+"Lease", `{"queue":"q","duration":"600s"}`, "records.0.record", `{"n":1}`).Get("lease").Str
	expectResponse(leaseService+"Renew", fmt.Sprintf(`{"lease":%q}`, lease))
	releaseRequest := fmt.Sprintf(`{"lease":%q,"outcomes":[{"action":"ACTION_DONE","result":"\"one\""}]}`, lease)
	expectResponse(leaseService+"Release", releaseRequest)
	expectError(token, leaseService+"Release", releaseRequest, "FailedPrecondition", "LEASE_ENDED")

	expectResponse(jobService+"PauseJob", jobRequest, "job.state", "JOB_STATE_PAUSED")
	expectResponse(leaseService+"Lease", `{"queue":"q"}`, "lease", "")
	expectResponse(jobService+"ResumeJob", jobRequest, "job.state", "JOB_STATE_RUNNING")
	expectResponse(leaseService+"Work", `{"id":7,"lease":{"queue":"q"}}`, "id", "7", "lease.records.0.record", `{"n":9007199254740993}`)

	expectResponse(jobService+"CancelJob", jobRequest, "job.state", "JOB_STATE_CANCELLED")
	expectResponse(jobService+"GetJob", jobRequest, "job.counts.done", "1", "job.counts.cancelled", "2")
	expectResponse(jobService+"ReadResults", jobRequest, "records.0.result", `"one"`)
	expectError("wrong", jobService+"DeleteJob", jobRequest, "Unauthenticated", "BAD_TOKEN")
	expectResponse(jobService+"DeleteJob", jobRequest)
	expectError(token, jobService+"GetJob", jobRequest, "NotFound", "NOT_FOUND")
}

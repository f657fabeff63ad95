package coordinator_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/internal/pki"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/test/localcluster"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func createBackup(t *testing.T, c *client.Client) (backup []byte) {
	t.Helper()
	stream := must(c.Cluster().Backup(t.Context(), &pb.BackupRequest{}))(t)
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return backup
		}
		backup = append(backup, must(response, err)(t).Data...)
	}
}

func TestRestoreKeepsUIDsAndFencesUnique(t *testing.T) {
	records, lastFence := map[string]string{}, uint64(0) // by uid
	// addAndProcess adds records whose text is unique to generation, and runs them.
	addAndProcess := func(c *client.Client, generation string) {
		added := []string{fmt.Sprintf(`{"%s":1}`, generation), fmt.Sprintf(`{"%s":2}`, generation)}
		must(c.Records().AddRecords(t.Context(), &pb.AddRecordsRequest{Queue: "q", Records: added}))(t)
		submitRecords(t, c, "q", fmt.Sprintf(`{"%s":3}`, generation))
		var mu sync.Mutex
		previousFence := lastFence
		requireNoError(t, agent.Run(t.Context(), c, agent.Config{Queue: "q", UntilIdle: true}, agent.Each(func(ctx context.Context, r *agent.Record) agent.Outcome {
			stored, err := c.Records().GetRecord(ctx, &pb.GetRecordRequest{Id: r.ID()})
			mu.Lock()
			defer mu.Unlock()
			if previousRecord, isKnown := records[r.UID()]; isKnown && previousRecord != string(r.JSON()) || r.Fence() <= previousFence || stored.GetRecord().GetUid() != r.UID() {
				t.Errorf("%s has uid %s (stored as %v, %v), once that of %q, and fence %d after %d", r.JSON(), r.UID(), stored, err, previousRecord, r.Fence(), previousFence)
			}
			records[r.UID()], lastFence = string(r.JSON()), max(lastFence, r.Fence())
			return agent.Outcome{}
		})))
	}

	_, first := startNode(t, coordinator.Config{})
	must(first.Add(t.Context(), "q", map[string]int{"before": 1}))(t)
	must(first.Add(t.Context(), "q", map[string]int{"before": 2}))(t)
	backup := createBackup(t, first)
	addAndProcess(first, "lost")
	for _, generation := range []string{"restored", "restored again"} {
		dir := t.TempDir()
		requireNoError(t, coordinator.Restore(dir, bytes.NewReader(backup)))
		_, restored := startNode(t, coordinator.Config{Dir: dir})
		addAndProcess(restored, generation)
	}
	if len(records) != 2+3*3 {
		t.Errorf("got %v, expected 11 uids", records)
	}
}

func TestRestoreRejectsCorruptBackupAndUsedDirectory(t *testing.T) {
	usedDir := t.TempDir()
	_, c := startNode(t, coordinator.Config{Dir: usedDir})
	submitRecords(t, c, "q", makeNumberedRecords(1000)...)
	backup := createBackup(t, c)
	flipped := bytes.Clone(backup)
	flipped[len(flipped)/2] ^= 1
	for name, invalidBackup := range map[string][]byte{"empty": nil, "truncated": backup[:len(backup)-1], "flipped": flipped, "a table": []byte("id,name\n1,Ana\n")} {
		dir := t.TempDir()
		if err := coordinator.Restore(dir, bytes.NewReader(invalidBackup)); err == nil || len(must(os.ReadDir(dir))(t)) > 0 {
			t.Errorf("%s: got %v, or files were left", name, err)
		}
	}
	if err := coordinator.Restore(usedDir, bytes.NewReader(backup)); err == nil || !strings.Contains(err.Error(), "already contains") {
		t.Errorf("restoring over a node: %v", err)
	}
	if err := coordinator.ForceNew(usedDir); err == nil {
		t.Error("ForceNew accepted a running node")
	}
}

func TestLowDiskRejectsOnlyNewRecords(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	node, c := startNode(t, coordinator.Config{Dir: dir})
	job := submitRecords(t, c, "q", makeNumberedRecords(10)...)
	upload := must(c.Jobs().BeginUpload(ctx, &pb.BeginUploadRequest{Queue: "other"}))(t)
	requireNoError(t, node.Close())

	_, c = startNode(t, coordinator.Config{Dir: dir, MinFreeBytes: math.MaxInt64})
	_, err := c.Add(ctx, "q", map[string]int{"n": 1})
	requireAPIError(t, err, apierror.LimitReached, "free some space")
	_, err = client.SubmitSlice(ctx, c, "q", []map[string]int{{"n": 1}})
	requireAPIError(t, err, apierror.LimitReached)
	_, err = trySubmit(ctx, c.Jobs(), &pb.SubmitRequest{Queue: "q", Records: makeNumberedRecords(1)})
	requireAPIError(t, err, apierror.LimitReached)
	stream := must(c.Jobs().Upload(ctx))(t)
	requireNoError(t, stream.Send(&pb.UploadRequest{JobId: upload.JobId, FirstRow: 1, Records: makeNumberedRecords(1)}))
	_, err = stream.Recv()
	requireAPIError(t, err, apierror.LimitReached)

	requireNoError(t, agent.Run(ctx, c, agent.Config{Queue: "q", UntilIdle: true}, agent.Each(func(context.Context, *agent.Record) agent.Outcome { return agent.Outcome{} })))
	if results := readResults(t, c, job); len(results) != 10 || results[9].Status != pb.RecordStatus_RECORD_STATUS_DONE {
		t.Errorf("got %v", results)
	}
	must(c.Jobs().DeleteJob(ctx, &pb.DeleteJobRequest{Id: job}))(t)
}

func TestDrainedAgentFinishesOnlyRunningRecord(t *testing.T) {
	_, c := startNode(t, coordinator.Config{})
	job := submitRecords(t, c, "q", makeNumberedRecords(1)...)
	requireNoError(t, agent.Run(t.Context(), c, agent.Config{Queue: "q", Name: "old", Slots: 1}, agent.Each(func(ctx context.Context, _ *agent.Record) agent.Outcome {
		_, drainErr := c.Cluster().DrainAgent(ctx, &pb.DrainAgentRequest{Agent: "old"})
		_, addErr := c.Add(ctx, "q", map[string]int{"later": 1})
		return agent.Outcome{Err: errors.Join(drainErr, addErr)}
	})))
	counts := must(c.Queues().GetQueue(t.Context(), &pb.GetQueueRequest{Name: "q"}))(t).Queue.Counts
	if r := readResults(t, c, job)[0]; r.Attempts != 1 || counts.Done != 1 || counts.Ready != 1 {
		t.Errorf("got %v and %v", r, counts)
	}
	_, err := c.Cluster().DrainAgent(t.Context(), &pb.DrainAgentRequest{Agent: "other"})
	requireAPIError(t, err, apierror.NotFound)
}

func findFreeAddress(t *testing.T) string { return must(localcluster.FreeAddresses(1))(t)[0] }

// fetchHTTP returns the status line of a GET request, followed by the body.
func fetchHTTP(t *testing.T, address, path, secret string) string {
	t.Helper()
	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+path, nil))(t)
	if request.Close = true; secret != "" {
		request.Header.Set("Authorization", "Bearer "+secret)
	}
	response, err := http.DefaultClient.Do(request)
	requireNoError(t, err)
	defer response.Body.Close()
	return response.Status + "\n" + string(must(io.ReadAll(response.Body))(t))
}

func TestMetricsRequireUnscopedReader(t *testing.T) {
	address := findFreeAddress(t)
	_, c := startNode(t, coordinator.Config{HTTP: address})
	submitRecords(t, c, "payroll", `{}`)
	// More than one page of tokens sorts before the tested ones.
	var creators sync.WaitGroup
	for i := range 210 {
		creators.Go(func() {
			if _, err := c.Tokens().CreateToken(t.Context(), &pb.CreateTokenRequest{Name: fmt.Sprint(i), Role: pb.Role_ROLE_AGENT}); err != nil {
				t.Error(err)
			}
		})
	}
	creators.Wait()
	revoked := createToken(t, c, "revoked", pb.Role_ROLE_VIEW)
	must(c.Tokens().RevokeToken(t.Context(), &pb.RevokeTokenRequest{Name: "revoked"}))(t)
	expiringRequest := &pb.CreateTokenRequest{Name: "brief", Role: pb.Role_ROLE_VIEW, Lifetime: durationpb.New(1)}
	for name, testCase := range map[string]struct{ secret, expectedStatus string }{
		"none":    {"", "401"},
		"unknown": {pki.NewToken(), "401"},
		"revoked": {revoked, "401"},
		"expired": {must(c.Tokens().CreateToken(t.Context(), expiringRequest))(t).Secret, "401"},
		"agent":   {createToken(t, c, "agent", pb.Role_ROLE_AGENT), "403"},
		"limited": {createToken(t, c, "limited", pb.Role_ROLE_ADMIN, "other"), "403"},
		"view":    {createToken(t, c, "view", pb.Role_ROLE_VIEW), "200"},
	} {
		if actual := fetchHTTP(t, address, "/metrics", testCase.secret); !strings.HasPrefix(actual, testCase.expectedStatus) || strings.Contains(actual, "payroll") != (testCase.expectedStatus == "200") {
			t.Errorf("%s: expected %s, got %.200s", name, testCase.expectedStatus, actual)
		}
	}
}

func TestMetricsAuthenticateWithoutLeader(t *testing.T) {
	c := startCluster(t)
	survivorIndex := c.waitForLeader()
	secret := createToken(t, c.client, "prometheus", pb.Role_ROLE_VIEW)
	address := findFreeAddress(t)
	requireNoError(t, c.nodes[survivorIndex].Close())
	c.configs[survivorIndex].HTTP = address
	c.startNode(survivorIndex)
	for ticker := time.Tick(10 * time.Millisecond); !strings.HasPrefix(fetchHTTP(t, address, "/metrics", secret), "200"); {
		<-ticker
	}
	requireNoError(t, errors.Join(c.nodes[(survivorIndex+1)%3].Close(), c.nodes[(survivorIndex+2)%3].Close()))
	for ticker := time.Tick(10 * time.Millisecond); !strings.HasPrefix(fetchHTTP(t, address, "/readyz", ""), "503"); {
		<-ticker
	}
	// A vote that was in flight can still make the node leader briefly.
	for ticker, actual := time.Tick(10*time.Millisecond), ""; !strings.Contains(actual, "\nsluice_has_leader 0\n"); <-ticker {
		if actual = fetchHTTP(t, address, "/metrics", secret); !strings.HasPrefix(actual, "200") || !strings.Contains(actual, "\nsluice_has_leader ") {
			t.Fatalf("got %.300s", actual)
		}
	}
}

func TestClosedStreamIsNotCountedAsUnknown(t *testing.T) {
	address := findFreeAddress(t)
	_, c := startNode(t, coordinator.Config{HTTP: address})
	must(client.SubmitSlice(t.Context(), c, "q", []map[string]int{{"n": 1}}))(t)
	secret := createToken(t, c, "prometheus", pb.Role_ROLE_VIEW)
	var metrics string
	for ticker := time.Tick(10 * time.Millisecond); !strings.Contains(metrics, `method="Upload"`); <-ticker {
		metrics = fetchHTTP(t, address, "/metrics", secret)
	}
	if strings.Contains(metrics, `code="Unknown"`) {
		t.Errorf("a call ended as Unknown in\n%s", metrics)
	}
}

func TestMetricsBoundQueueLabels(t *testing.T) {
	address := findFreeAddress(t)
	_, c := startNode(t, coordinator.Config{HTTP: address})
	var adders sync.WaitGroup
	for i := range 130 {
		adders.Go(func() {
			if _, err := c.Add(t.Context(), fmt.Sprint("q", i), map[string]int{"n": i}); err != nil {
				t.Error(err)
			}
		})
	}
	adders.Wait()
	submitRecords(t, c, "zebra", makeNumberedRecords(5)...)
	metrics := fetchHTTP(t, address, "/metrics", createToken(t, c, "prometheus", pb.Role_ROLE_VIEW))
	for _, expected := range []string{
		"sluice_is_leader 1",
		`sluice_queue_records{queue="zebra",status="ready"} 5`,
		`sluice_queue_records{queue="(other)",status="ready"} 31`,
		`sluice_calls_total{code="OK",method="AddRecords"} 130`,
	} {
		if !strings.Contains(metrics, "\n"+expected+"\n") {
			t.Errorf("no %s in\n%.3000s", expected, metrics)
		}
	}
	if labelCount := strings.Count(metrics, `status="ready"`); labelCount != 101 {
		t.Errorf("%d queue labels", labelCount)
	}
	if actual := fetchHTTP(t, address, "/healthz", "") + fetchHTTP(t, address, "/readyz", ""); actual != "200 OK\nok\n200 OK\nok\n" {
		t.Errorf("the probes returned %q", actual)
	}
}

// A new key would invalidate every URL that is in use.
func TestAddingPeersRequiresSharedKey(t *testing.T) {
	t.Parallel()
	singleNodeConfig := coordinator.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"}
	multiNodeConfig := singleNodeConfig
	multiNodeConfig.Peers = []string{"127.0.0.1:1", "127.0.0.1:2"}
	if _, err := coordinator.Start(multiNodeConfig); err == nil || !strings.Contains(err.Error(), "keygen") {
		t.Errorf("with no key: %v", err)
	}
	requireNoError(t, must(coordinator.Start(singleNodeConfig))(t).Close())
	if _, err := coordinator.Start(multiNodeConfig); err == nil || !strings.Contains(err.Error(), "cluster.key to the others") {
		t.Errorf("with a key: %v", err)
	}
}

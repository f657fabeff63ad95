package coordinator_test

import (
	"archive/zip"
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/coordinator/internal/fsm"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// Each testdata/format-N.zip holds a data directory and a backup, as format N wrote
// them. Once a format is released its file never changes, and must always open.
// After raising fsm.Format, add the new one:
//
//	go test ./coordinator -run TestEveryFormatOpens -write-format
var shouldWriteFixture = flag.Bool("write-format", false, "write the fixture of the current storage format")

func getFixturePath(format int) string { return fmt.Sprintf("testdata/format-%d.zip", format) }

func TestEveryFormatOpens(t *testing.T) {
	if *shouldWriteFixture {
		writeFormatFixture(t)
	}
	for format := 1; format <= fsm.Format; format++ {
		dir := t.TempDir()
		archive := must(zip.OpenReader(getFixturePath(format)))(t)
		requireNoError(t, os.CopyFS(dir, archive))
		archive.Close()
		backup := must(os.ReadFile(filepath.Join(dir, "backup")))(t)
		requireNoError(t, coordinator.Restore(filepath.Join(dir, "restored"), bytes.NewReader(backup)))
		// Without its state, a node has to load its snapshot and replay its log.
		requireNoError(t, os.CopyFS(filepath.Join(dir, "replayed", "raft"), os.DirFS(filepath.Join(dir, "data", "raft"))))
		for _, name := range []string{"data", "restored", "replayed"} {
			t.Run(fmt.Sprint(format, " ", name), func(t *testing.T) {
				_, c := startNode(t, coordinator.Config{Dir: filepath.Join(dir, name)})
				verifyFixtureData(t, c)
			})
		}
	}
}

func echoRecord(_ context.Context, r *agent.Record) agent.Outcome {
	if r.Row() == 2 {
		return agent.Outcome{Err: fmt.Errorf("no customer %d", r.Row()), Permanent: true}
	}
	return agent.Outcome{Result: r.JSON()}
}

func writeFormatFixture(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	_, c := startNode(t, coordinator.Config{})
	submitRecords(t, c, "finished", makeNumberedRecords(600)...)
	requireNoError(t, agent.Run(ctx, c, agent.Config{Queue: "finished", UntilIdle: true}, agent.Each(echoRecord)))
	must(c.Queues().CreateQueue(ctx, &pb.CreateQueueRequest{Name: "people", Settings: &pb.QueueSettings{Indexes: []string{"city"}, Unique: new("name")}}))(t)
	must(c.Add(ctx, "people", map[string]string{"name": "Ana", "city": "Oslo"}))(t)
	must(c.Flows().ApplyDefinitions(ctx, &pb.ApplyDefinitionsRequest{Yaml: minimalFlowYAML}))(t)

	// The earlier writes are now in a snapshot, and the following ones are in the log.
	requireNoError(t, coordinator.Restore(filepath.Join(dir, "data"), bytes.NewReader(createBackup(t, c))))
	node, c := startNode(t, coordinator.Config{Dir: filepath.Join(dir, "data")})
	must(c.Add(ctx, "people", map[string]string{"name": "Bo", "city": "Oslo"}, client.Delay(90*365*24*time.Hour)))(t)
	id := submitRecords(t, c, "paused", makeNumberedRecords(5)...)
	activeLease := must(c.Lease(ctx, "paused", client.For(time.Hour)))(t)
	requireNoError(t, activeLease.Save(ctx, id+"/1", map[string]bool{"saved": true}))
	must(c.Jobs().PauseJob(ctx, &pb.PauseJobRequest{Id: id}))(t)
	createToken(t, c, "viewer", pb.Role_ROLE_VIEW, "people")
	requireNoError(t, os.WriteFile(filepath.Join(dir, "backup"), createBackup(t, c), 0o600))
	requireNoError(t, node.Close())

	var archiveBytes bytes.Buffer
	archive := zip.NewWriter(&archiveBytes)
	requireNoError(t, archive.AddFS(os.DirFS(dir)))
	requireNoError(t, archive.Close())
	requireNoError(t, os.MkdirAll("testdata", 0o755))
	requireNoError(t, os.WriteFile(getFixturePath(fsm.Format), archiveBytes.Bytes(), 0o644))
}

// verifyFixtureData reads what writeFormatFixture stored, and resumes its paused job.
func verifyFixtureData(t *testing.T, c *client.Client) {
	ctx, records := t.Context(), makeNumberedRecords(600)
	results := readResults(t, c, "1")
	if !slices.EqualFunc(results, records, func(r *pb.Record, expected string) bool {
		return r.Record == expected && (r.Result == expected || r.Id == "1/2" && r.Error == "no customer 2")
	}) {
		t.Errorf("the finished job has %d results, starting %v", len(results), results[:min(3, len(results))])
	}

	if indexedLease := must(c.Lease(ctx, "people", client.Where(`city == "Oslo"`), client.Count(2)))(t); len(indexedLease.Records) != 1 || indexedLease.Records[0].ID != "2/1" {
		t.Errorf("the index gave %v", indexedLease.Records)
	}
	if _, err := c.Add(ctx, "people", map[string]string{"name": "Bo"}); err == nil {
		t.Error("a duplicate unique value was accepted")
	}

	must(c.Jobs().ResumeJob(ctx, &pb.ResumeJobRequest{Id: "3"}))(t)
	requireNoError(t, agent.Run(ctx, c, agent.Config{Queue: "paused", UntilIdle: true}, agent.Each(echoRecord)))
	if resumed := readResults(t, c, "3"); len(resumed) != 5 || !strings.Contains(resumed[0].Result, `"saved":true`) || resumed[4].Result != records[4] {
		t.Errorf("the paused job ended as %v", resumed)
	}

	tokens := must(c.Tokens().ListTokens(ctx, &pb.ListTokensRequest{}))(t).Tokens
	definitions := must(c.Flows().GetDefinitions(ctx, &pb.GetDefinitionsRequest{}))(t).Definitions
	if len(tokens) != 1 || tokens[0].Role != pb.Role_ROLE_VIEW || !slices.Equal(tokens[0].Queues, []string{"people"}) || len(definitions) != 3 {
		t.Errorf("got the tokens %v and the definitions %v", tokens, definitions)
	}
}

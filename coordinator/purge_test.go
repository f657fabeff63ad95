package coordinator_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// findText returns the paths of the files in the nodes' data directories that contain text.
func (c *testCluster) findText(text string) (paths []string) {
	for _, config := range c.configs {
		// Ignore files that are removed during the walk.
		_ = filepath.WalkDir(config.Dir, func(path string, _ fs.DirEntry, _ error) error {
			if filepath.Base(path) != "reserve" {
				if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
					paths = append(paths, path)
				}
			}
			return nil
		})
	}
	return paths
}

// waitUntilErased waits until no file whose path ends in pathSuffix contains text.
func (c *testCluster) waitUntilErased(text, pathSuffix string) {
	hasSuffix := func(path string) bool { return strings.HasSuffix(path, pathSuffix) }
	for deadline := time.Now().Add(time.Minute); slices.ContainsFunc(c.findText(text), hasSuffix); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("the text is still in %q", c.findText(text))
		}
	}
}

func (c *testCluster) restartWithShortPurgeInterval() {
	for i := range c.nodes {
		requireNoError(c.t, c.nodes[i].Close())
		c.configs[i].SetPurgeInterval(200 * time.Millisecond)
	}
	for i := range c.nodes {
		c.startNode(i)
	}
	c.waitForLeader()
}

func TestDeletedRecordsAreErasedFromEveryFile(t *testing.T) {
	t.Parallel()
	for _, restartAfterDelete := range []bool{false, true} {
		t.Run(fmt.Sprint("restartAfterDelete=", restartAfterDelete), func(t *testing.T) {
			t.Parallel()
			c, ctx := startCluster(t), t.Context()
			// A small chunk and saved fields are stored uncompressed. The large field goes to a blob file.
			createJob := func(queue, marker string) string {
				jobID := submitRecords(t, c.client, queue, fmt.Sprintf(`{"small":%q}`, marker))
				lease := must(c.client.Lease(ctx, queue))(t)
				requireNoError(t, lease.Release(ctx, client.Outcome{Save: map[string]string{"large": strings.Repeat(marker, 200)}}))
				return jobID
			}
			deletedMarker, keptMarker := rand.Text(), rand.Text()
			deletedJobID, keptJobID := createJob("deleted", deletedMarker), createJob("kept", keptMarker)
			createBackup(t, c.client) // which flushes the leader's store
			if paths := fmt.Sprint(c.findText(deletedMarker)); !strings.Contains(paths, "log.db") || !strings.Contains(paths, ".sst") || !strings.Contains(paths, ".blob") {
				t.Fatalf("the record is in %s, expected the log, a table and a blob file", paths)
			}

			if !restartAfterDelete {
				c.restartWithShortPurgeInterval()
				// The startup purge must have finished, and its snapshot must link the record.
				c.waitUntilErased(deletedMarker, "log.db")
			}
			must(c.client.Jobs().DeleteJob(ctx, &pb.DeleteJobRequest{Id: deletedJobID, Force: true}))(t)
			if restartAfterDelete {
				c.restartWithShortPurgeInterval()
			}
			c.waitUntilErased(deletedMarker, "")

			c.restartWithShortPurgeInterval()
			record := must(c.client.Records().GetRecord(ctx, &pb.GetRecordRequest{Id: keptJobID + "/1"}))(t).Record.Record
			if count := strings.Count(record, keptMarker); count != 201 {
				t.Errorf("the kept record holds its marker %d times, expected 201", count)
			}
		})
	}
}

// Retention moves an unfinished record out of its chunk, so its later deletion frees no chunk.
func TestRecordThatOutlivesItsChunkIsErased(t *testing.T) {
	t.Parallel()
	config := coordinator.Config{Dir: t.TempDir()}
	config.SetPurgeInterval(100 * time.Millisecond)
	c := &testCluster{t: t, configs: []coordinator.Config{config}, nodes: make([]*coordinator.Coordinator, 1)}
	c.startNode(0)
	admin, ctx, marker := must(c.nodes[0].Connect())(t), t.Context(), rand.Text()
	defer admin.Close()
	must(trySubmit(ctx, admin.Jobs(), &pb.SubmitRequest{
		Queue: "q", Settings: &pb.JobSettings{Track: pb.Track_TRACK_NONE}, Records: []string{fmt.Sprintf(`{"marker":%q}`, marker)},
	}))(t)
	requireNoError(t, must(admin.Lease(ctx, "q"))(t).Release(ctx, client.Outcome{}))
	c.waitUntilErased(marker, "log.db") // by the purge that follows the retention step
	if len(c.findText(marker)) == 0 {
		t.Fatal("the unfinished record is in no file")
	}
	requireNoError(t, must(admin.Lease(ctx, "q"))(t).Release(ctx, client.Outcome{Action: client.Done}))
	c.waitUntilErased(marker, "")
}

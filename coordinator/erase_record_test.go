package coordinator_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestRecordDeleteErasesRecordFromEveryFile(t *testing.T) {
	t.Parallel()
	c, ctx := startCluster(t), t.Context()
	recordMarker, resultMarker, keptMarker := rand.Text(), rand.Text(), rand.Text()
	// A small chunk is stored uncompressed.
	jobID := submitRecords(t, c.client, "q", fmt.Sprintf(`{"marker":%q}`, recordMarker), fmt.Sprintf(`{"marker":%q}`, keptMarker))
	requireNoError(t, must(c.client.Lease(ctx, "q"))(t).Release(ctx, client.Outcome{Action: client.Done, Result: resultMarker}))
	// The purge that follows a start must have finished, so that only the deletion can cause the next.
	c.restartWithShortPurgeInterval()
	c.waitUntilErased(recordMarker, "log.db")
	if len(c.findText(recordMarker)) == 0 || len(c.findText(resultMarker)) == 0 {
		t.Fatal("the record or its result is in no file before the deletion")
	}

	must(c.client.Records().DeleteRecord(ctx, &pb.DeleteRecordRequest{Id: jobID + "/1"}))(t)
	c.waitUntilErased(recordMarker, "")
	c.waitUntilErased(resultMarker, "")
	if record := must(c.client.Records().GetRecord(ctx, &pb.GetRecordRequest{Id: jobID + "/2"}))(t).Record.Record; !strings.Contains(record, keptMarker) {
		t.Errorf("got %s for the other record of the chunk, expected its marker", record)
	}
}

package coordinator_test

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// createDirsOnTwoDisks returns directories on two file systems, and a threshold between their free byte
// counts.
func createDirsOnTwoDisks(t *testing.T) (lowSpaceDir, highSpaceDir string, thresholdBytes uint64) {
	const marginBytes = 2 << 30 // for concurrent writes by other tests
	tmpfsDir, err := os.MkdirTemp("/dev/shm", "sluice-test")
	if err != nil {
		t.Skipf("no second file system: %v", err)
	}
	t.Cleanup(func() { os.RemoveAll(tmpfsDir) })
	getFreeBytes := func(dir string) uint64 {
		var fs syscall.Statfs_t
		requireNoError(t, syscall.Statfs(dir, &fs))
		return fs.Bavail * uint64(fs.Bsize)
	}
	if lowSpaceDir, highSpaceDir = tmpfsDir, t.TempDir(); getFreeBytes(lowSpaceDir) > getFreeBytes(highSpaceDir) {
		lowSpaceDir, highSpaceDir = highSpaceDir, lowSpaceDir
	}
	if getFreeBytes(highSpaceDir) < getFreeBytes(lowSpaceDir)+marginBytes {
		t.Skip("the two file systems have similar amounts of free space")
	}
	return lowSpaceDir, highSpaceDir, (getFreeBytes(lowSpaceDir) + getFreeBytes(highSpaceDir)) / 2
}

func TestFollowerWithLowDiskBlocksNewRecords(t *testing.T) {
	lowSpaceDir, highSpaceDir, thresholdBytes := createDirsOnTwoDisks(t)
	c, ctx := startCluster(t), t.Context()
	c.waitForLeader()
	job := submitRecords(t, c.client, "q", `{}`)
	// The last node to join has the low disk, so it is not the leader.
	for i, parent := range []string{highSpaceDir, highSpaceDir, lowSpaceDir} {
		requireNoError(t, c.nodes[i].Close())
		c.configs[i].Dir, c.configs[i].MinFreeBytes = must(os.MkdirTemp(parent, ""))(t), thresholdBytes
		c.startNode(i)
		c.waitForLeader()
	}
	lowDiskAddress := c.configs[2].Listen
	addRecordsUntil := func(isRejected bool) (err error) {
		for ticker := time.Tick(50 * time.Millisecond); ; <-ticker {
			_, err = c.client.Add(ctx, "q", map[string]int{"n": 1})
			if err == nil && !isRejected || err != nil && (!strings.Contains(err.Error(), "disk") || isRejected) {
				return err
			}
		}
	}
	requireAPIError(t, addRecordsUntil(true), apierror.LimitReached, "the disk of coordinator "+lowDiskAddress)
	for _, node := range must(c.client.Cluster().GetCluster(ctx, &pb.GetClusterRequest{}))(t).Nodes {
		if node.Healthy && node.DiskLow != (node.Address == lowDiskAddress) {
			t.Errorf("only %s is low, but the status has %v", lowDiskAddress, node)
		}
	}
	must(c.client.Jobs().DeleteJob(ctx, &pb.DeleteJobRequest{Id: job, Force: true}))(t)

	// A removal is rejected while another member is slow to respond. A retry after an election returns
	// NotFound.
	for {
		_, err := c.client.Cluster().RemoveNode(ctx, &pb.RemoveNodeRequest{Node: lowDiskAddress})
		if err == nil || errors.Is(err, apierror.NotFound) {
			break
		}
		requireAPIError(t, err, apierror.WrongState, "no majority")
	}
	requireNoError(t, addRecordsUntil(false))
}

// Package localcluster runs real sluice processes, and PostgreSQL, on loopback for the end-to-end tests and the
// benchmarks.
package localcluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A Cluster is a set of coordinator processes with the default settings: TLS, tokens and fsync. The commands of its
// Shell use the admin token.
type Cluster struct {
	*Shell
	Coordinators []*Coordinator
	Client       *client.Client
}

// A Coordinator is one of a cluster's processes.
type Coordinator struct {
	*Process
	Address string
	HTTP    string // the address of its dashboard and metrics
	Dir     string // its data directory
}

// Start runs nodeCount coordinators, with their data and logs in the existing directory dir, and returns once all are
// healthy voters.
func Start(ctx context.Context, binary, dir string, nodeCount int) (*Cluster, error) {
	c := &Cluster{Shell: &Shell{Binary: binary, Dir: dir}}
	if err := c.start(ctx, nodeCount); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, nodeCount int) error {
	addresses, err := FreeAddresses(2 * nodeCount)
	if err != nil {
		return err
	}
	addresses, httpAddresses := addresses[:nodeCount], addresses[nodeCount:]
	var membershipFlags []string
	if nodeCount > 1 {
		if _, err := c.Run(ctx, "cluster", "keygen", "--out", "cluster.key"); err != nil {
			return err
		}
		membershipFlags = []string{"--cluster-key", "cluster.key", "--peers", strings.Join(addresses, ",")}
	}
	for i, address := range addresses {
		if _, err := c.spawnCoordinator(filepath.Join(c.Dir, fmt.Sprint("node", i+1)), address, httpAddresses[i], membershipFlags...); err != nil {
			return err
		}
	}
	for _, node := range c.Coordinators {
		err := node.WaitUntil(ctx, func() error {
			url, err := os.ReadFile(filepath.Join(node.Dir, "admin.url"))
			c.URL = strings.TrimSpace(string(url))
			return err
		})
		if err != nil {
			return err
		}
	}
	if c.Client, err = client.Connect(c.URL); err != nil {
		return err
	}
	return c.WaitUntilHealthy(ctx)
}

// WaitUntilHealthy returns once every coordinator is a healthy voter.
func (c *Cluster) WaitUntilHealthy(ctx context.Context) error {
	for _, node := range c.Coordinators {
		err := node.WaitUntil(ctx, func() error {
			state, err := c.Client.Cluster().GetCluster(ctx, &pb.GetClusterRequest{})
			isHealthyVoter := func(n *pb.Node) bool { return n.Address == node.Address && n.Voter && n.Healthy }
			if err == nil && !slices.ContainsFunc(state.Nodes, isHealthyVoter) {
				err = fmt.Errorf("%s is not a healthy voter", node.Address)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// FindLeader returns the current leader. It waits for an election in progress.
func (c *Cluster) FindLeader(ctx context.Context) (*Coordinator, error) {
	state, err := c.Client.Cluster().GetCluster(ctx, &pb.GetClusterRequest{})
	if err != nil {
		return nil, err
	}
	for _, node := range c.Coordinators {
		if node.Address == state.Leader {
			return node, nil
		}
	}
	return nil, fmt.Errorf("leader %q is not in Cluster.Coordinators", state.Leader)
}

// WaitForJob polls the job until isSatisfied returns true. It returns an error if the job ends first.
func (c *Cluster) WaitForJob(ctx context.Context, id string, isSatisfied func(*pb.Job) bool) (*pb.Job, error) {
	for {
		job, err := c.Client.Job(id).Status(ctx)
		if err != nil || isSatisfied(job) {
			return job, err
		}
		if job.FinishTime != nil {
			return nil, fmt.Errorf("job %s ended before the condition was true: %v", id, job.Counts)
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for job %s, with counts %v and wait reason %q: %w", id, job.Counts, job.ReasonDetail, context.Cause(ctx))
		}
	}
}

// Close kills every process of the cluster. It deletes no files.
func (c *Cluster) Close() {
	if c.Client != nil {
		c.Client.Close()
	}
	c.Shell.Close()
}

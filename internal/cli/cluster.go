package cli

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	"github.com/sluice/sluice/internal/pki"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newClusterCommand() *cobra.Command {
	return newParentCommand("cluster", "Set up, inspect, change and back up a cluster",
		newClusterKeygenCommand(),
		newClusterStatusCommand(),
		newClusterRemoveCommand(),
		newClusterDrainCommand(),
		newClusterBackupCommand(),
		newClusterRestoreCommand(),
		newClusterForceNewCommand(),
	)
}

func newClusterKeygenCommand() *cobra.Command {
	var keyPath string
	cmd := &cobra.Command{
		Use:   "keygen",
		Short: "Generate the key that a cluster's coordinators share",
		Long: `Generate the key that a cluster's coordinators share.

Copy the file to each coordinator and keep it secret: it grants admin access to
the cluster. An existing file is never overwritten.`,
		Example: `  sluice cluster keygen --out cluster.key`,
		Args:    requireArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			key := pki.NewKey()
			switch err := key.WriteFile(keyPath); {
			case errors.Is(err, fs.ErrExist):
				return fmt.Errorf("%s exists, and a cluster may depend on it; choose another name with --out", keyPath)
			case err != nil:
				return err
			}
			return printConfirmation(cmd, map[string]string{"file": keyPath, "fingerprint": key.Fingerprint()},
				"Wrote %s. Pass it to each coordinator with --cluster-key, and keep it secret.", keyPath)
		},
	}
	cmd.Flags().StringVar(&keyPath, "out", "cluster.key", "the `FILE` to write")
	return cmd
}

type clusterJSON struct {
	ID                string      `json:"id"`
	Leader            string      `json:"leader"`
	FailuresTolerated int32       `json:"failures_tolerated"`
	Nodes             []nodeJSON  `json:"nodes"`
	Agents            []agentJSON `json:"agents"`
}

type nodeJSON struct {
	ID             string `json:"id"`
	Address        string `json:"address"`
	Voter          bool   `json:"voter"`
	Healthy        bool   `json:"healthy"`
	Lag            uint64 `json:"lag"`
	Version        string `json:"version"`
	DiskFreeBytes  uint64 `json:"disk_free_bytes"`
	DiskTotalBytes uint64 `json:"disk_total_bytes"`
	DiskLow        bool   `json:"disk_low"`
	Problem        string `json:"problem,omitempty"`
}

type agentJSON struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Queue       string `json:"queue"`
	Where       string `json:"where,omitempty"`
	Slots       int32  `json:"slots"`
	LeasedCount int32  `json:"held"`
	Slowed      bool   `json:"slowed"`
	Draining    bool   `json:"draining"`
	ConnectTime string `json:"connected"`
}

func newClusterStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the coordinators and the connected agents",
		Args:  requireArgs(),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, _ []string) error {
			cluster, err := apiClient.Cluster().GetCluster(cmd.Context(), &pb.GetClusterRequest{})
			if err != nil {
				return err
			}
			if isJSONOutput(cmd) {
				return printJSON(cmd, newClusterJSON(cluster))
			}
			return printCluster(cmd, cluster)
		}),
	}
}

func newClusterJSON(cluster *pb.GetClusterResponse) clusterJSON {
	view := clusterJSON{cluster.Id, cluster.Leader, cluster.FailuresTolerated, []nodeJSON{}, []agentJSON{}}
	for _, node := range cluster.Nodes {
		view.Nodes = append(view.Nodes, nodeJSON{node.Id, node.Address, node.Voter, node.Healthy, node.Lag, node.Version, node.DiskFreeBytes, node.DiskTotalBytes, node.DiskLow, node.Problem})
	}
	for _, agent := range cluster.Agents {
		view.Agents = append(view.Agents, agentJSON{agent.Id, agent.Name, agent.Queue, agent.Where, agent.Slots, agent.Held, agent.Slowed, agent.Draining, formatJSONTime(agent.ConnectTime)})
	}
	return view
}

func printCluster(cmd *cobra.Command, cluster *pb.GetClusterResponse) error {
	table := newTableWriter(cmd.OutOrStdout())
	fmt.Fprintf(table, "Cluster %s tolerates the failure of %s.\n\n", cluster.Id, notation.Pluralize(cluster.FailuresTolerated, "coordinator"))
	writeRow(table, "COORDINATOR", "ROLE", "HEALTH", "LAG", "DISK FREE", "VERSION")
	for _, node := range cluster.Nodes {
		role, health, diskFree := "follower", "down", ""
		switch {
		case node.Address == cluster.Leader:
			role = "leader"
		case !node.Voter:
			role = "joining"
		}
		if node.Healthy {
			health, diskFree = "healthy", humanize.IBytes(node.DiskFreeBytes)
		}
		if node.DiskLow {
			diskFree += " (low)"
		}
		if node.Problem != "" {
			defer printMessagef(cmd, "%s: %s", node.Address, node.Problem)
		}
		writeRow(table, node.Address, role, health, node.Lag, diskFree, node.Version)
	}
	if len(cluster.Agents) > 0 {
		writeRow(table)
		writeRow(table, "AGENT", "QUEUE", "STATE", "SLOTS", "HELD", "WHERE")
	}
	for _, agent := range cluster.Agents {
		state := "serving"
		switch {
		case agent.Draining:
			state = "draining"
		case agent.Slowed:
			state = "slowed"
		}
		writeRow(table, agent.Name, agent.Queue, state, agent.Slots, agent.Held, agent.Where)
	}
	return table.Flush()
}

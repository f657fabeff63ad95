package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/internal/atomicfile"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const maxBackupAttempts = 5

func newClusterBackupCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write an online backup of the cluster to a file",
		Long: `Write an online backup of the cluster to a file.

The file is created atomically, after its checksums are verified. It contains
every record, unencrypted, but not the cluster key: back that up separately. If
the leader changes, the backup restarts.`,
		Example: `  sluice cluster backup sluice.backup`,
		Args:    requireArgs("FILE"),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			if args[0] == "-" {
				return newUsageError(cmd, "a backup cannot be written to stdout, because it is verified first; specify a file")
			}
			if info, err := os.Stat(args[0]); err == nil && !info.Mode().IsRegular() {
				return fmt.Errorf("%s is not a regular file; specify another path", args[0])
			} else if err == nil && !force {
				return fmt.Errorf("%s exists; choose another name, or replace it with --force", args[0])
			}
			size, err := saveBackup(cmd, apiClient, args[0])
			if err != nil {
				return err
			}
			return printConfirmation(cmd, map[string]any{"file": args[0], "bytes": size},
				"Wrote %s (%s). It does not contain the cluster key, which existing URLs need after a restore.", args[0], humanize.IBytes(uint64(size)))
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace FILE once the new backup is complete")
	return cmd
}

func saveBackup(cmd *cobra.Command, apiClient *client.Client, path string) (size int64, err error) {
	file, err := atomicfile.Create(path, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Abort()
	if size, err = downloadBackupWithRetries(cmd, apiClient, file.File); err != nil {
		return 0, err
	}
	if err := coordinator.VerifyBackup(io.NewSectionReader(file, 0, size)); err != nil {
		return 0, err
	}
	return size, file.Commit()
}

// downloadBackupWithRetries restarts from offset 0 when the leader changes, because each node's snapshot differs.
func downloadBackupWithRetries(cmd *cobra.Command, apiClient *client.Client, file *os.File) (int64, error) {
	for attempt := 1; ; attempt++ {
		size, err := downloadBackup(cmd.Context(), apiClient, io.NewOffsetWriter(file, 0))
		switch {
		case status.Code(err) != codes.Unavailable || errors.Is(err, client.ErrUnreachable):
			return size, err
		case attempt == maxBackupAttempts:
			return 0, fmt.Errorf("no backup was written: the download was interrupted %d times; see `sluice cluster status`: %w", attempt, err)
		}
		printMessagef(cmd, "The backup download was interrupted (%s). Restarting.", getErrorMessage(err))
		if err := file.Truncate(0); err != nil {
			return 0, err
		}
		// The client retries a unary call until a leader is elected, but does not retry a stream.
		if _, err := apiClient.Tokens().WhoAmI(cmd.Context(), &pb.WhoAmIRequest{}); err != nil {
			return 0, err
		}
	}
}

func downloadBackup(ctx context.Context, apiClient *client.Client, w io.Writer) (size int64, err error) {
	stream, err := apiClient.Cluster().Backup(ctx, &pb.BackupRequest{})
	for err == nil {
		var response *pb.BackupResponse
		if response, err = stream.Recv(); err == nil {
			_, err = w.Write(response.Data)
			size += int64(len(response.Data))
		}
	}
	if errors.Is(err, io.EOF) {
		return size, nil
	}
	return 0, err
}

func newClusterRestoreCommand() *cobra.Command {
	var dataDirectory string
	cmd := &cobra.Command{
		Use:   "restore FILE --data DIR",
		Short: "Create a new cluster's first data directory from a backup",
		Long: `Create a new cluster's first data directory from a backup.

Restore on one host only. Start its coordinator, and then the others with empty
directories: they join it. With the old cluster key, the old URLs remain valid.`,
		Example: `  sluice cluster restore sluice.backup --data /var/lib/sluice`,
		Args:    requireArgs("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if dataDirectory == "" {
				return newUsageError(cmd, "missing --data DIR")
			}
			backup, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer backup.Close()
			defer context.AfterFunc(cmd.Context(), func() { backup.Close() })()
			if err := coordinator.Restore(dataDirectory, backup); err != nil {
				return fmt.Errorf("restoring %s: %w", args[0], err)
			}
			return printConfirmation(cmd, map[string]string{"data": dataDirectory},
				"Restored into %s. Start a coordinator there, with the old --cluster-key to keep the old URLs, then any others with empty directories.", dataDirectory)
		},
	}
	cmd.Flags().StringVar(&dataDirectory, "data", "", "the data `DIR` to create, which no coordinator has used")
	return cmd
}

func newClusterForceNewCommand() *cobra.Command {
	var dataDirectory string
	cmd := &cobra.Command{
		Use:   "force-new --data DIR",
		Short: "Force a stopped coordinator into a single-node cluster after quorum loss",
		Long: `Make a stopped coordinator the only member of a new cluster.

Use it only when a majority is permanently lost, and on one surviving node.
Changes that were not replicated to this coordinator are lost. The others can
join it with empty data directories.`,
		Example: `  sluice cluster force-new --data /var/lib/sluice`,
		Args:    requireArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if dataDirectory == "" {
				return newUsageError(cmd, "missing --data DIR")
			}
			if err := coordinator.ForceNew(dataDirectory); err != nil {
				return err
			}
			return printConfirmation(cmd, map[string]string{"data": dataDirectory},
				"%s is now a single-node cluster. Start its coordinator, then any others with empty directories.", dataDirectory)
		},
	}
	cmd.Flags().StringVar(&dataDirectory, "data", "", "the surviving coordinator's data `DIR`")
	return cmd
}

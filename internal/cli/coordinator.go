package cli

import (
	"cmp"
	"errors"
	"log/slog"
	"path/filepath"
	"runtime"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/coordinator/dashboard"
	"github.com/sluice/sluice/internal/pki"
)

func newCoordinatorCommand() *cobra.Command {
	config := coordinator.Config{Version: getVersion(), Dashboard: dashboard.New()}
	cmd := &cobra.Command{
		Use:   "coordinator",
		Short: "Run a coordinator, standalone or as a cluster member",
		Long: `Run a coordinator, standalone or as a cluster member.

It writes the admin URL to DIR/admin.url and the cluster's CA certificate to
DIR/ca.pem. With the default directory, this user's other commands connect to it
automatically.`,
		Example: `  sluice coordinator

  # One of three members. Each has the same key and the same peers.
  sluice coordinator --data /var/lib/sluice --listen 0.0.0.0:7420 --advertise a:7420 \
      --cluster-key cluster.key --peers a:7420,b:7420,c:7420`,
		Args: requireArgs(),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if config.Listen == "" {
				return newUsageError(cmd, "--listen is empty; expected HOST:PORT")
			}
			if !cmd.Flags().Changed("data") {
				if config.Dir, err = getUserStatePath(coordinatorDirectoryName); err != nil {
					return err
				}
			}
			defer runtime.KeepAlive(allocateHeapBallast())
			config.Logger = newLogger(cmd, slog.LevelInfo)
			node, err := startCoordinator(cmd, config)
			if err != nil {
				return err
			}
			config.Logger.Info("coordinator started", "data", config.Dir, "url_file", filepath.Join(config.Dir, adminURLFile))
			printDashboardLink(cmd, config, node)
			select {
			case <-cmd.Context().Done():
			case <-node.Done():
			}
			return cmp.Or(node.Err(), node.Close())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Dir, "data", "", "store state in this `DIR` (default ~/.local/state/sluice/coordinator)")
	flags.StringVar(&config.Listen, "listen", "127.0.0.1:"+pki.DefaultPort, "serve clients and peers on `HOST:PORT`")
	flags.StringVar(&config.HTTP, "http", defaultHTTPAddress, "serve the dashboard and monitoring on `HOST:PORT`, over TLS unless on loopback; or off")
	flags.StringVar(&config.Advertise, "advertise", "", "the `HOST:PORT` that peers and clients connect to (default --listen)")
	flags.StringSliceVar(&config.Peers, "peers", nil, "the comma-separated `ADDRESSES` of all coordinators, including this one")
	flags.StringVar(&config.KeyFile, "cluster-key", "", "the `FILE` from 'sluice cluster keygen' (default a key generated in --data)")
	flags.BoolVar(&config.New, "new", false, "with a key and no other peers: bootstrap a new cluster")
	flags.StringVar(&config.CertFile, "tls-cert", "", "present this certificate `FILE` to clients that do not pin the cluster's CA")
	flags.StringVar(&config.CertKeyFile, "tls-key", "", "the private key `FILE` for --tls-cert")
	flags.StringSliceVar(&config.Hosts, "tls-host", nil, "an additional host `NAME` for the cluster's certificate, such as a load balancer's")
	flags.Func("min-free", "reject new records while a coordinator's free disk space is below this `SIZE` (default 1GiB, or a tenth of a smaller disk)",
		func(text string) error {
			size, err := humanize.ParseBytes(text)
			if err != nil {
				return errors.New("expected a size such as 500MiB or 10GB")
			}
			config.MinFreeBytes = max(size, 1) // zero would select the default
			return nil
		})
	flags.BoolVar(&config.Insecure, "insecure", false, "disable TLS and tokens; loopback only")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

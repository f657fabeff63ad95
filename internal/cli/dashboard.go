package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/internal/cli/terminal"
	"github.com/sluice/sluice/internal/notation"
	"github.com/sluice/sluice/internal/pki"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const defaultHTTPAddress = "127.0.0.1:7421"

func newDashboardCommand() *cobra.Command {
	var origin string
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Print a link that signs a browser in to the dashboard",
		Long: `Print a link that signs a browser in to the dashboard.

The link expires after ten minutes. It starts a session with this command's
token, which lasts twelve hours or until the token is revoked.`,
		Example: `  sluice dashboard

  # A link with read-only access
  sluice dashboard --url "$(sluice token create --name support --role view)"`,
		Args: requireArgs(),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, _ []string) error {
			if origin != "" && !strings.HasPrefix(origin, "https://") && !strings.HasPrefix(origin, "http://") {
				return newUsageError(cmd, "--at needs a scheme, as in https://sluice.example.com")
			}
			link, err := pb.NewDashboardServiceClient(apiClient.Conn()).CreateSignInLink(cmd.Context(), &pb.CreateSignInLinkRequest{})
			if err != nil {
				return err
			}
			if origin = cmp.Or(strings.TrimRight(origin, "/"), link.Origin); origin == "" {
				return errors.New("the leader serves no dashboard; start it with --http HOST:PORT, or pass another coordinator's dashboard URL with --at")
			}
			if isJSONOutput(cmd) {
				return printJSON(cmd, map[string]any{"url": origin + link.Path, "expires": formatJSONTime(link.ExpireTime)})
			}
			_, err = fmt.Fprintln(getStdout(cmd), origin+link.Path)
			return err
		}),
	}
	cmd.Flags().StringVar(&origin, "at", "", "link to the dashboard at this `URL`, such as a proxy's or a tunnel's (default the leader's)")
	return cmd
}

// startCoordinator applies --http. If the default port is in use it falls back to a free port,
// so that several coordinators can share a host. An explicit port has no fallback.
func startCoordinator(cmd *cobra.Command, config coordinator.Config) (*coordinator.Coordinator, error) {
	if config.HTTP == notation.Off {
		config.HTTP = ""
	}
	node, err := coordinator.Start(config)
	if errors.Is(err, coordinator.ErrHTTPAddress) && !cmd.Flags().Changed("http") {
		config.Logger.Warn("the dashboard's port is in use; using a free port", "address", config.HTTP)
		config.HTTP = "127.0.0.1:0"
		return coordinator.Start(config)
	}
	return node, err
}

// printDashboardLink prints the admin sign-in link only to a terminal, because other users can read logs.
func printDashboardLink(cmd *cobra.Command, config coordinator.Config, node *coordinator.Coordinator) {
	link := node.SignInLink()
	switch address, _, hasSignInPath := strings.Cut(link, pki.SignInPath); {
	case link == "":
	case !hasSignInPath:
		config.Logger.Info("serving the dashboard", "address", address)
	case terminal.IsTerminal(cmd.ErrOrStderr()):
		fmt.Fprintf(cmd.ErrOrStderr(), "\nOpen the dashboard within ten minutes, or run `sluice dashboard` for a new link:\n\n  %s\n\n", link)
	default:
		config.Logger.Info("serving the dashboard", "address", address,
			"sign_in_with", "sluice dashboard --url-file "+filepath.Join(config.Dir, adminURLFile))
	}
}

package cli

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	"github.com/sluice/sluice/internal/pki"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

var roles = notation.NewEnum[pb.Role]()

func newTokenCommand() *cobra.Command {
	return newParentCommand("token", "Grant and revoke access to a cluster",
		newTokenCreateCommand(),
		newTokenListCommand(),
		newTokenRevokeCommand(),
	)
}

type tokenJSON struct {
	Name    string   `json:"name"`
	Role    string   `json:"role"`
	Queues  []string `json:"queues,omitempty"`
	Expires string   `json:"expires,omitempty"`
	Created string   `json:"created"`
	Creator string   `json:"creator"`
	URL     string   `json:"url,omitempty"`
}

func newTokenJSON(token *pb.Token) tokenJSON {
	return tokenJSON{token.Name, roles[token.Role], token.Queues, formatJSONTime(token.ExpireTime), formatJSONTime(token.CreateTime), token.Creator, ""}
}

func newTokenCreateCommand() *cobra.Command {
	var (
		request  pb.CreateTokenRequest
		role     string
		lifetime durationValue
	)
	cmd := &cobra.Command{
		Use:   "create --name NAME --role ROLE",
		Short: "Create a token, and print the URL that contains it",
		Long: `Create a token, and print the URL that contains it. The URL is shown only once.
If stdout is a file, its mode is set to 0600.

  view    reads jobs, queues, records, results and definitions
  submit  also submits, and controls jobs and records
  agent   leases, renews and releases records
  admin   has all permissions`,
		Example: `  sluice token create --name render-farm --role agent --queue loudness > agent.url
  sluice token create --name ana --role submit --expires 30d`,
		Args: requireArgs(),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if request.Name == "" {
				return newUsageError(cmd, "missing --name NAME")
			}
			if request.Role, err = roles.Parse(role); err != nil {
				return newUsageError(cmd, "--role: %v", err)
			}
			// An unset shell variable must not create a token for all queues.
			if cmd.Flags().Changed("queue") && len(request.Queues) == 0 {
				return newUsageError(cmd, "--queue is empty")
			}
			if cmd.Flags().Changed("expires") {
				request.Lifetime = durationpb.New(time.Duration(lifetime)) // the coordinator rejects zero; nil means no expiry
			}
			return createToken(cmd, &request)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Name, "name", "", "the token's `NAME` in listings and logs")
	flags.StringVar(&role, "role", "", "the token's `ROLE`: admin, submit, agent or view")
	flags.StringSliceVar(&request.Queues, "queue", nil, "restrict the token to this `QUEUE`; repeatable")
	flags.Var(&lifetime, "expires", "the token's lifetime, such as 30d (default never)")
	addFlagCompletions(cmd, "role", roles.ListNames()...)
	return cmd
}

func createToken(cmd *cobra.Command, request *pb.CreateTokenRequest) error {
	clusterURL, err := resolveClusterURL(cmd)
	if err != nil {
		return err
	}
	url, err := pki.ParseURL(clusterURL)
	if err != nil {
		return err
	}
	apiClient, err := client.Connect(clusterURL)
	if err != nil {
		return err
	}
	defer apiClient.Close()
	restrictStdoutPermissions(cmd)
	response, err := apiClient.Tokens().CreateToken(cmd.Context(), request)
	if err != nil {
		return err
	}
	url.Token = response.Secret
	if view := newTokenJSON(response.Token); isJSONOutput(cmd) {
		view.URL = url.String()
		return printJSON(cmd, view)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), url.String())
	return err
}

// restrictStdoutPermissions sets mode 0600 on stdout if it is a regular file, regardless of the umask.
func restrictStdoutPermissions(cmd *cobra.Command) {
	file, ok := cmd.OutOrStdout().(*os.File)
	if !ok || runtime.GOOS == "windows" {
		return
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && file.Chmod(0o600) != nil && info.Mode()&0o077 != 0 {
		printMessagef(cmd, "Other users may be able to read the file that this token is written to; set its mode to 0600.")
	}
}

func newTokenListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the tokens, without their secrets",
		Args:  requireArgs(),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, _ []string) error {
			list := newListPrinter(cmd, "NAME", "ROLE", "QUEUES", "EXPIRES", "CREATED BY")
			err := forEachPage(func(pageToken string) (string, error) {
				page, err := apiClient.Tokens().ListTokens(cmd.Context(), &pb.ListTokensRequest{PageToken: pageToken})
				for _, token := range page.GetTokens() {
					queues, expires := cmp.Or(strings.Join(token.Queues, ","), "(all)"), cmp.Or(formatLocalTime(token.ExpireTime), "never")
					err = cmp.Or(err, list.printItem(newTokenJSON(token), token.Name, roles[token.Role], queues, expires, token.Creator))
				}
				return page.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return list.close("No tokens except the one in admin.url. Create one with `sluice token create`.")
		}),
	}
}

func newTokenRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke NAME",
		Short: "Delete a token, and terminate its open calls",
		Args:  requireArgs("NAME"),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			if _, err := apiClient.Tokens().RevokeToken(cmd.Context(), &pb.RevokeTokenRequest{Name: args[0]}); err != nil {
				return err
			}
			return printConfirmation(cmd, map[string]string{"revoked": args[0]}, "Revoked %s.", args[0])
		}),
	}
}

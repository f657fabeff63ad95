package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/pki"
)

// adminURLFile is the file in a coordinator's data directory that contains the admin URL.
const adminURLFile = "admin.url"

// connectToCluster returns a client for the cluster that the flags or the environment select. The caller closes it.
func connectToCluster(cmd *cobra.Command) (*client.Client, error) {
	url, err := resolveClusterURL(cmd)
	if err != nil {
		return nil, err
	}
	return client.Connect(url)
}

// withClient adapts run, which needs a cluster connection, to a cobra RunE.
func withClient(run func(cmd *cobra.Command, apiClient *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		apiClient, err := connectToCluster(cmd)
		if err != nil {
			return err
		}
		defer apiClient.Close()
		return run(cmd, apiClient, args)
	}
}

func resolveClusterURL(cmd *cobra.Command) (string, error) {
	url, _ := cmd.Flags().GetString("url")
	file, _ := cmd.Flags().GetString("url-file")
	if !cmd.Flags().Changed("url") && !cmd.Flags().Changed("url-file") {
		url, file = os.Getenv("SLUICE_URL"), os.Getenv("SLUICE_URL_FILE")
	} else if url == "" && file == "" {
		// An unset shell variable must not send the command to another cluster.
		return "", newUsageError(cmd, "the cluster's URL is empty")
	}
	switch {
	case url != "":
		return url, nil
	case file != "":
		return readURLFile(file)
	}
	directory, err := getUserStatePath(coordinatorDirectoryName)
	if err != nil {
		return "", err
	}
	url, err = readURLFile(filepath.Join(directory, adminURLFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = withExitStatus(exitUnreachable, errors.New(
			"no cluster is configured: start `sluice coordinator` on this host, or set --url, --url-file or SLUICE_URL"))
	}
	return url, err
}

func readURLFile(path string) (string, error) {
	if pki.RedactTokens(path) != path {
		return "", errors.New("--url-file and SLUICE_URL_FILE take the name of a file; pass the URL itself with --url or SLUICE_URL")
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("reading the cluster's URL: %w", err)
	}
	return strings.TrimSpace(strings.TrimPrefix(string(text), "\uFEFF")), nil
}

// Default subdirectories of the user's state directory.
const (
	coordinatorDirectoryName = "coordinator"
	runsDirectoryName        = "runs"
)

// getUserStatePath returns the path of name in the user's state directory. The path may not exist.
func getUserStatePath(name string) (string, error) {
	base := os.Getenv("XDG_STATE_HOME")
	if runtime.GOOS == "windows" {
		base = cmp.Or(base, os.Getenv("LocalAppData"))
	}
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("cannot locate the state directory: %w; set XDG_STATE_HOME", err)
		}
		base = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(base, "sluice", name), nil
}

package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/terminal"
	"github.com/sluice/sluice/internal/flow/history"
	"github.com/sluice/sluice/internal/flow/watcher"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newFileCommand() *cobra.Command {
	cmd := newParentCommand("file", "Show the history of processed files, and retry them",
		newFileListCommand(), newFileShowCommand(), newFileRetryCommand())
	cmd.PersistentFlags().String("inbox", "", "read the history that watch --defs keeps in this `DIR`, with no cluster")
	return cmd
}

// withHistory adapts run to a cobra RunE that opens the file history of the cluster, or of --inbox.
func withHistory(run func(*cobra.Command, []string, watcher.History) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if inbox, _ := cmd.Flags().GetString("inbox"); inbox != "" {
			fileHistory, err := watcher.OpenLocalHistory(inbox)
			if err != nil {
				return err
			}
			return run(cmd, args, fileHistory)
		}
		apiClient, err := connectToCluster(cmd)
		if err != nil {
			return err
		}
		defer apiClient.Close()
		return run(cmd, args, watcher.NewClusterBackend(apiClient))
	}
}

func formatFileState(state pb.FileState) string {
	return strings.ToLower(strings.TrimPrefix(state.String(), "FILE_STATE_"))
}

func convertFileToJSON(file *pb.File) map[string]any {
	outputs := []map[string]any{}
	for _, output := range file.Outputs {
		outputs = append(outputs, map[string]any{"target": output.Target, "place": output.Place, "rows": output.Rows})
	}
	object := map[string]any{
		"name": file.Name, "state": formatFileState(file.State), "version": file.Version, "size": file.Size, "rows": file.Rows, "rejected": file.Rejected,
		"outputs": outputs, "notes": append([]string{}, file.Notes...),
	}
	for key, text := range map[string]string{
		"id": file.Id, "route": file.Route, "inbox": file.Inbox, "sha256": file.Sha256, "error": file.Error, "path": file.Path, "rejects_path": file.RejectsPath,
		"earlier_id": file.EarlierId, "resolved_by_id": file.ResolvedById, "definitions": file.Definitions,
		"started": formatJSONTime(file.StartTime), "finished": formatJSONTime(file.FinishTime),
	} {
		if text != "" {
			object[key] = text
		}
	}
	if file.RequiresAgain {
		object["requires_again"] = true
	}
	var rejects []map[string]any
	for _, reject := range file.Rejects {
		rejects = append(rejects, map[string]any{"line": reject.Line, "field": reject.Field, "cause": reject.Cause})
	}
	if rejects != nil {
		object["rejects"] = rejects
	}
	return object
}

func formatOutputs(file *pb.File) string {
	var outputs []string
	for _, output := range file.Outputs {
		outputs = append(outputs, fmt.Sprintf("%d to %s", output.Rows, output.Place))
	}
	return strings.Join(outputs, "; ")
}

func newFileListCommand() *cobra.Command {
	var (
		request pb.ListFilesRequest
		state   string
		limit   int
	)
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List file runs, newest first",
		Args:  requireArgs(),
		RunE: withHistory(func(cmd *cobra.Command, _ []string, fileHistory watcher.History) error {
			if number := pb.FileState_value["FILE_STATE_"+strings.ToUpper(state)]; number > 0 {
				request.States = []pb.FileState{pb.FileState(number)}
			} else if state != "" {
				return newUsageError(cmd, "--state must be waiting, running, done, failed or duplicate")
			}
			list := newListPrinter(cmd, "ID", "FILE", "STATE", "ROUTE", "ROWS", "REJECTED", "OUTCOME")
			err := forEachPage(func(token string) (string, error) {
				request.PageToken = token
				page, err := fileHistory.List(cmd.Context(), &request)
				for _, file := range page.GetFiles() {
					if limit > 0 && list.rowCount == limit {
						return "", nil
					}
					if err := list.printItem(convertFileToJSON(file), file.Id, file.Name, formatFileState(file.State), cmp.Or(file.Route, "-"), file.Rows, file.Rejected, terminal.FormatLine(formatFileOutcome(file), 100)); err != nil {
						return "", err
					}
				}
				return page.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return list.close("There are no files.")
		}),
	}
	cmd.Flags().StringVar(&state, "state", "", "only runs that are waiting, running, done, failed or duplicate")
	cmd.Flags().StringVar(&request.Pattern, "name", "", "only file names that match this route `PATTERN`")
	cmd.Flags().IntVar(&limit, "limit", 0, "list at most `N` runs")
	return cmd
}

func formatFileOutcome(file *pb.File) string {
	if file.State == pb.FileState_FILE_STATE_DUPLICATE {
		return "the same as " + file.EarlierId
	}
	if file.ResolvedById != "" {
		return "resolved by " + file.ResolvedById
	}
	return cmp.Or(file.Error, formatOutputs(file))
}

// findRunID accepts a run's id, or a file name, which selects that name's newest run.
func findRunID(cmd *cobra.Command, fileHistory watcher.History, idOrName string) (id string, _ error) {
	if history.IsID(idOrName) {
		return idOrName, nil
	}
	patternEscaper := strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`, "*", `\*`, "?", `\?`)
	request := &pb.ListFilesRequest{Pattern: patternEscaper.Replace(filepath.Base(idOrName)), PageSize: 1}
	for {
		page, err := fileHistory.List(cmd.Context(), request)
		switch {
		case err != nil:
			return "", err
		case len(page.Files) > 0:
			return page.Files[0].Id, nil
		case page.NextPageToken == "":
			return "", apierror.NotFound.Errorf("no file %q in the history; see `sluice file list`", idOrName)
		}
		request.PageToken = page.NextPageToken
	}
}

func newFileShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "show ID|NAME",
		Short: "Show one run of a file, with the definitions that it used",
		Args:  requireArgs("ID|NAME"),
		RunE: withHistory(func(cmd *cobra.Command, args []string, fileHistory watcher.History) error {
			id, err := findRunID(cmd, fileHistory, args[0])
			if err != nil {
				return err
			}
			file, err := fileHistory.Get(cmd.Context(), id)
			if err != nil {
				return err
			} else if isJSONOutput(cmd) {
				return printJSON(cmd, convertFileToJSON(file))
			}
			properties := []property{
				{"id", file.Id}, {"file", file.Name}, {"state", formatFileState(file.State)}, {"error", file.Error}, {"resolved by", file.ResolvedById}, {"route", file.Route},
				{"rows", fmt.Sprintf("%d, of which %d rejected", file.Rows, file.Rejected)}, {"outputs", formatOutputs(file)},
				{"inbox", file.Inbox}, {"archived as", file.Path}, {"rejects", file.RejectsPath}, {"earlier run", file.EarlierId}, {"sha256", file.Sha256},
				{"started", formatLocalTime(file.StartTime)}, {"finished", formatLocalTime(file.FinishTime)},
			}
			if file.Version > 0 {
				properties = append(properties, property{"version", fmt.Sprint(file.Version)})
			}
			for _, note := range file.Notes {
				properties = append(properties, property{"note", note})
			}
			for _, reject := range file.Rejects {
				properties = append(properties, property{fmt.Sprint("line ", reject.Line), terminal.FormatLine(reject.Cause, history.MaxCauseBytes)})
			}
			if err := printProperties(cmd, properties...); err != nil || file.Definitions == "" {
				return err
			}
			_, err = fmt.Fprint(getStdout(cmd), "\n", file.Definitions)
			return err
		}),
	}
}

func newFileRetryCommand() *cobra.Command {
	var again bool
	cmd := &cobra.Command{
		Use:   "retry ID|NAME",
		Short: "Request another run of a file, with the current definitions",
		Long: `Request another run of a file, with the current definitions, and print its id.

The inbox's watcher reprocesses the file from error/, including any edits. It
skips targets that already have this content's rows. If a target may contain
rows of another version of the file, the retry requires --again.`,
		Args: requireArgs("ID|NAME"),
		RunE: withHistory(func(cmd *cobra.Command, args []string, fileHistory watcher.History) error {
			id, err := findRunID(cmd, fileHistory, args[0])
			if err != nil {
				return err
			}
			file, err := fileHistory.Retry(cmd.Context(), id, again)
			if err != nil {
				return err
			} else if isJSONOutput(cmd) {
				return printJSON(cmd, convertFileToJSON(file))
			}
			printMessagef(cmd, "%s will be run by the watcher of %s.", file.Name, file.Inbox)
			_, err = fmt.Fprintln(getStdout(cmd), file.Id)
			return err
		}),
	}
	cmd.Flags().BoolVar(&again, "again", false, "deliver all rows to every target, even if it has this file or another version of it")
	return cmd
}

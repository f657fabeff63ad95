package web

import (
	"net/url"
	"regexp"

	"github.com/sluice/sluice/internal/flow/remote"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

var fileStates = notation.NewEnum[pb.FileState]()

// patternMetacharacter matches the characters that must be escaped in a file name pattern.
var patternMetacharacter = regexp.MustCompile(`[%_*?\\]`)

// isFlowAgentMissing reports whether the flow queue has ready records and no agent.
func (rc *requestContext) isFlowAgentMissing() (bool, error) {
	queue, err := rc.findQueue(remote.Queue)
	return queue.GetAgents() == 0 && queue.GetCounts().GetReady() > 0, err
}

func buildFilesPage(rc *requestContext) (page, error) {
	states, err := parseEnumFilter(fileStates, rc.getParameter("state"))
	if err != nil {
		return page{}, err
	}
	var pattern string
	if name := rc.getParameter("name"); name != "" {
		pattern = "%" + patternMetacharacter.ReplaceAllString(name, `\$0`) + "%"
	}
	response, err := rc.Flows().ListFiles(rc.ctx, &pb.ListFilesRequest{States: states, Pattern: pattern, PageSize: pageSize, PageToken: rc.getParameter("page")})
	if err != nil {
		return page{}, err
	}
	isAgentMissing, err := rc.isFlowAgentMissing()
	return page{"files", "Files", "/files", struct {
		Files          []*pb.File
		States         []string
		NextPage       string
		IsAgentMissing bool
	}{response.Files, fileStates.ListNames(), rc.formatNextPageURL(response.NextPageToken), isAgentMissing}}, err
}

func buildFilePage(rc *requestContext) (page, error) {
	response, err := rc.Flows().GetFile(rc.ctx, &pb.GetFileRequest{Id: rc.r.PathValue("id")})
	if err != nil {
		return page{}, err
	}
	var isAgentMissing bool
	if response.File.State == pb.FileState_FILE_STATE_RUNNING {
		isAgentMissing, err = rc.isFlowAgentMissing()
	}
	return page{"file", "File " + response.File.Name, "/files", struct {
		*pb.File
		IsAgentMissing bool
	}{response.File, isAgentMissing}}, err
}

func retryFile(rc *requestContext) (actionResult, error) {
	response, err := rc.Flows().RetryFile(rc.ctx, &pb.RetryFileRequest{Id: rc.r.PathValue("id"), Again: rc.getParameter("again") != ""})
	return actionResult{NextURL: "/files/" + url.PathEscape(response.GetFile().GetId()), Notice: "The inbox's watcher will run the file again."}, err
}

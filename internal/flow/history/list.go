package history

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	maxPageBytes    = 2 << 20
)

// List returns a page of runs, newest first and without their definitions, rejects and row samples.
func (h History) List(_ context.Context, req *pb.ListFilesRequest) (*pb.ListFilesResponse, error) {
	if req.WaitingForInboxId != "" {
		files, err := h.listPendingRetries(req.WaitingForInboxId)
		files = slices.DeleteFunc(files, func(f *pb.File) bool { return f.State != pb.FileState_FILE_STATE_WAITING })
		return &pb.ListFilesResponse{Files: files}, err
	}
	pattern, err := flow.ParsePattern(cmp.Or(req.Pattern, "%"))
	if err != nil {
		return nil, apierror.InvalidRequest.Errorf("%v", err)
	}
	after := ""
	if req.PageToken != "" {
		after = runPrefix + req.PageToken
	}
	pageSize := min(cmp.Or(max(int(req.PageSize), 0), defaultPageSize), maxPageSize)
	scanLimit := pageSize
	if req.Pattern != "" || len(req.States) > 0 {
		scanLimit = maxPageSize
	}
	entries, err := h.Store.List(runPrefix, after, scanLimit)
	if err != nil {
		return nil, err
	}
	page, pageBytes := new(pb.ListFilesResponse), 0
	for i, entry := range entries {
		f := new(pb.File)
		if err := proto.Unmarshal(entry.Value, f); err != nil {
			return nil, err
		}
		if f.Definitions, f.Rejects, f.RowSample = "", nil, nil; pattern.Match(f.Name) && (len(req.States) == 0 || slices.Contains(req.States, f.State)) {
			page.Files, pageBytes = append(page.Files, f), pageBytes+len(entry.Value)
		}
		if len(page.Files) == pageSize || pageBytes > maxPageBytes || i+1 == scanLimit {
			page.NextPageToken = strings.TrimPrefix(entry.Key, runPrefix)
			break
		}
	}
	return page, nil
}

// listPendingRetries returns up to maxPageSize of an inbox's oldest unfinished retries, newest first.
func (h History) listPendingRetries(inboxID string) (files []*pb.File, _ error) {
	entries, err := h.Store.List(waitingPrefix+hashParts(inboxID)+"/", "", maxPageSize)
	if err != nil {
		return nil, err
	}
	for _, entry := range slices.Backward(entries) {
		f, _, err := h.loadRun(string(entry.Value))
		if err != nil {
			return nil, err
		} else if f != nil {
			files = append(files, f)
		}
	}
	return files, nil
}

package api

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/catalog/catalogpb"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/internal/flow/history"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// openHistory returns the file history after a read barrier.
func (s *flowService) openHistory(ctx context.Context) (history.History, error) {
	return history.History{Store: catalogStore{s.state, s.leader}}, s.leader.WaitForReadBarrier(ctx)
}

func (s *flowService) ListFiles(ctx context.Context, request *pb.ListFilesRequest) (*pb.ListFilesResponse, error) {
	files, err := s.openHistory(ctx)
	if err != nil {
		return nil, err
	}
	return files.List(ctx, request)
}

func (s *flowService) GetFile(ctx context.Context, request *pb.GetFileRequest) (*pb.GetFileResponse, error) {
	files, err := s.openHistory(ctx)
	if err != nil {
		return nil, err
	}
	file, err := files.Get(ctx, request.Id)
	return &pb.GetFileResponse{File: file}, err
}

func (s *flowService) RetryFile(ctx context.Context, request *pb.RetryFileRequest) (*pb.RetryFileResponse, error) {
	files, err := s.openHistory(ctx)
	if err != nil {
		return nil, err
	}
	if err := files.Migrate(withCall(ctx, nil)); err != nil {
		return nil, err
	}
	file, err := files.Retry(ctx, request.Id, request.Again, time.Now())
	return &pb.RetryFileResponse{File: file}, err
}

// RecordFile is idempotent, so it needs no session and can retry when two watchers store the same definitions
// concurrently.
func (s *flowService) RecordFile(ctx context.Context, request *pb.RecordFileRequest) (*pb.RecordFileResponse, error) {
	files, err := s.openHistory(ctx)
	if err != nil {
		return nil, err
	}
	ctx = withCall(ctx, nil)
	if err := files.Migrate(ctx); err != nil {
		return nil, err
	}
	if history.HasEnded(request.File) {
		_ = files.Prune(ctx, time.Now()) // may conflict with a concurrent Prune; the next call prunes the remaining entries
	}
	for {
		file, err := files.Record(ctx, request.File)
		if !errors.Is(err, apierror.Conflict) || ctx.Err() != nil {
			return &pb.RecordFileResponse{File: file}, err
		}
	}
}

// catalogStore keeps the history in the catalog.
type catalogStore struct {
	state  fsm.Reader
	leader *leader.Leader
}

func (s catalogStore) Get(key string) (history.Entry, error) {
	var entry *catalogpb.Entry
	s.state.Read(func(v fsm.View) { entry = v.Catalog.Get(key) })
	return history.Entry{Key: key, Value: entry.GetValue(), Version: entry.GetVersion()}, nil
}

func (s catalogStore) List(prefix, after string, limit int) (entries []history.Entry, _ error) {
	var stored []*catalogpb.Entry
	s.state.Read(func(v fsm.View) { stored = v.Catalog.List(prefix, after, limit) })
	for _, entry := range stored {
		entries = append(entries, history.Entry{Key: entry.Key, Value: entry.Value, Version: entry.Version})
	}
	return entries, nil
}

func (s catalogStore) Put(ctx context.Context, entries ...history.Entry) error {
	var writes []*catalogpb.Write
	for _, entry := range entries {
		writes = append(writes, &catalogpb.Write{Key: entry.Key, Value: entry.Value, Delete: entry.Value == nil, IfVersion: &entry.Version})
	}
	return s.leader.CommitCatalogWrites(ctx, getCall(ctx), writes...)
}

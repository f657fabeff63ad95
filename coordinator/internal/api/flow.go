package api

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/catalog/catalogpb"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// definitionsKey holds a GetDefinitionsResponse with only its version and YAML.
const definitionsKey = "flow/definitions"

type flowService struct {
	pb.UnimplementedFlowServiceServer
	state  fsm.Reader
	leader *leader.Leader

	editMu sync.Mutex // edits wait for each other here, rather than conflict in the log
	mu     sync.Mutex
	cached *storedDefinitions
}

// storedDefinitions are the catalog's entry, parsed.
type storedDefinitions struct {
	*flow.Definitions
	version      uint64
	yaml         string
	entryVersion uint64
}

func (s *flowService) loadDefinitions(ctx context.Context) (*storedDefinitions, error) {
	if err := s.leader.WaitForReadBarrier(ctx); err != nil {
		return nil, err
	}
	var entry *catalogpb.Entry
	s.state.Read(func(v fsm.View) { entry = v.Catalog.Get(definitionsKey) })
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cached != nil && s.cached.entryVersion == entry.GetVersion() {
		return s.cached, nil
	}
	var stored pb.GetDefinitionsResponse
	if err := proto.Unmarshal(entry.GetValue(), &stored); err != nil {
		return nil, err
	}
	definitions, err := flow.ParseStored(stored.Yaml)
	if err != nil {
		return nil, err
	}
	s.cached = &storedDefinitions{definitions, stored.Version, stored.Yaml, entry.GetVersion()}
	return s.cached, nil
}

func (s *flowService) GetDefinitions(ctx context.Context, request *pb.GetDefinitionsRequest) (*pb.GetDefinitionsResponse, error) {
	definitions, err := s.loadDefinitions(ctx)
	if err != nil {
		return nil, err
	}
	if request.KnownVersion != nil && *request.KnownVersion == definitions.version {
		return &pb.GetDefinitionsResponse{Version: definitions.version}, nil
	}
	return &pb.GetDefinitionsResponse{Version: definitions.version, Yaml: definitions.yaml, Definitions: definitions.List(), Routes: definitions.ListRoutes()}, nil
}

func (s *flowService) MatchRoute(ctx context.Context, request *pb.MatchRouteRequest) (*pb.MatchRouteResponse, error) {
	if err := validation.CheckName("a file's name", request.FileName); err != nil {
		return nil, err
	}
	definitions, err := s.loadDefinitions(ctx)
	if err != nil {
		return nil, err
	}
	match, err := definitions.Match(request.FileName, time.Now())
	return match, convertDefinitionError(err)
}

func (s *flowService) ApplyDefinitions(ctx context.Context, request *pb.ApplyDefinitionsRequest) (*pb.ApplyDefinitionsResponse, error) {
	return s.editDefinitions(ctx, request.Version, request.DryRun, func(definitions *flow.Definitions) (*flow.Definitions, error) {
		return definitions.Apply(cmp.Or(request.FileName, "yaml"), []byte(request.Yaml), request.Prune)
	})
}

func (s *flowService) DeleteDefinition(ctx context.Context, request *pb.DeleteDefinitionRequest) (*pb.DeleteDefinitionResponse, error) {
	response, err := s.editDefinitions(ctx, request.Version, false, func(definitions *flow.Definitions) (*flow.Definitions, error) {
		return definitions.Delete(request.Kind, request.Name)
	})
	return &pb.DeleteDefinitionResponse{Version: response.GetVersion()}, err
}

func (s *flowService) AddRoute(ctx context.Context, request *pb.AddRouteRequest) (*pb.AddRouteResponse, error) {
	response, err := s.editDefinitions(ctx, request.Version, false, func(definitions *flow.Definitions) (*flow.Definitions, error) {
		return definitions.AddRoute(request.Route, request.Before)
	})
	return &pb.AddRouteResponse{Version: response.GetVersion()}, err
}

func (s *flowService) UpdateRoute(ctx context.Context, request *pb.UpdateRouteRequest) (*pb.UpdateRouteResponse, error) {
	response, err := s.editDefinitions(ctx, request.Version, false, func(definitions *flow.Definitions) (*flow.Definitions, error) {
		return definitions.UpdateRoute(request.Route, request.Before)
	})
	return &pb.UpdateRouteResponse{Version: response.GetVersion()}, err
}

// editDefinitions checks a change on the leader, and commits the definitions that result.
func (s *flowService) editDefinitions(ctx context.Context, expectedVersion *uint64, dryRun bool, change func(*flow.Definitions) (*flow.Definitions, error)) (*pb.ApplyDefinitionsResponse, error) {
	s.editMu.Lock()
	defer s.editMu.Unlock()
	old, err := s.loadDefinitions(ctx)
	if err != nil {
		return nil, err
	}
	response := &pb.ApplyDefinitionsResponse{Version: old.version}
	next, err := change(old.Definitions)
	if expectedVersion != nil && *expectedVersion != old.version {
		err = apierror.Conflict.Errorf("the definitions changed from version %d to %d during the edit; read them again and retry", *expectedVersion, old.version)
	}
	var text []byte
	if err == nil {
		response.Changes = next.Diff(old.Definitions)
		text, err = next.Serialize()
	}
	switch {
	case err != nil && !dryRun && s.wasCommitted(ctx):
		return response, nil
	case err != nil:
		return nil, convertDefinitionError(err)
	case dryRun || len(response.Changes) == 0:
		return response, nil
	}
	response.Version++
	value, err := proto.Marshal(&pb.GetDefinitionsResponse{Version: response.Version, Yaml: string(text)})
	if err == nil {
		err = s.leader.CommitCatalogWrites(ctx, getCall(ctx), &catalogpb.Write{Key: definitionsKey, Value: value, IfVersion: &old.entryVersion})
	}
	return response, err
}

// wasCommitted reports whether this call is a retry of one that succeeded, and so conflicts with its own change.
// It proposes a write that always fails, unless the session has a stored reply for the call.
func (s *flowService) wasCommitted(ctx context.Context) bool {
	if getCall(ctx) == nil {
		return false
	}
	err := s.leader.CommitCatalogWrites(ctx, getCall(ctx), &catalogpb.Write{Key: definitionsKey, IfVersion: new(uint64(math.MaxUint64))})
	return err == nil
}

// convertDefinitionError returns the API error for invalid definitions.
func convertDefinitionError(err error) error {
	if err == nil || errors.As(err, new(apierror.Reason)) {
		return err
	}
	return apierror.InvalidRequest.Errorf("%v", err)
}

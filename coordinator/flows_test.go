package coordinator_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/coordinator/coordinatortest"
	"github.com/sluice/sluice/internal/flow/history"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const minimalFlowYAML = `schemas: {s: {fields: [{name: a}]}}
targets: {t: {path: out.csv}}
flows: {f: {source_schema: s, target_schema: s, target: t}}
`

func TestDefinitionEditsAreAtomicAndVersioned(t *testing.T) {
	flows, ctx := coordinatortest.Start(t).Flows(), t.Context()
	_, err := flows.ApplyDefinitions(ctx, &pb.ApplyDefinitionsRequest{FileName: "f.yaml", Yaml: minimalFlowYAML + "routes: [{name: r, pattern: r, flow: g}]"})
	if !errors.Is(err, apierror.InvalidRequest) || !strings.Contains(err.Error(), `f.yaml:4: route r: no flow "g"`) {
		t.Errorf("got %v", err)
	}
	for i, expected := range []string{"0 3", "1 3", "1 0"} {
		response, err := flows.ApplyDefinitions(ctx, &pb.ApplyDefinitionsRequest{Yaml: minimalFlowYAML, DryRun: i == 0})
		if actual := fmt.Sprint(response.GetVersion(), len(response.GetChanges())); err != nil || actual != expected {
			t.Fatalf("apply %d gave version and changes %s, %v; expected %s", i, actual, err, expected)
		}
	}
	var editors sync.WaitGroup
	for i := range 8 {
		editors.Go(func() {
			if _, err := flows.AddRoute(ctx, &pb.AddRouteRequest{Route: &pb.Route{Name: fmt.Sprint(i), Pattern: fmt.Sprint(i), Flow: "f"}}); err != nil {
				t.Error(err)
			}
		})
	}
	editors.Wait()
	staleRequest := &pb.DeleteDefinitionRequest{Kind: pb.DefinitionKind_DEFINITION_KIND_ROUTE, Name: "0", Version: new(uint64(1))}
	if _, err := flows.DeleteDefinition(ctx, staleRequest); !errors.Is(err, apierror.Conflict) {
		t.Errorf("an edit of an old version gave %v", err)
	}
	if _, err := flows.DeleteDefinition(ctx, &pb.DeleteDefinitionRequest{Kind: pb.DefinitionKind_DEFINITION_KIND_FLOW, Name: "f"}); !errors.Is(err, apierror.WrongState) {
		t.Errorf("deleting a flow in use gave %v", err)
	}
	if definitions, err := flows.GetDefinitions(ctx, &pb.GetDefinitionsRequest{}); err != nil || definitions.Version != 9 || len(definitions.Routes) != 8 || len(definitions.Definitions) != 3 {
		t.Errorf("got %v, %v", definitions, err)
	}
}

func TestFileHistoryPaginationAndFinalStates(t *testing.T) {
	flows, ctx := coordinatortest.Start(t).Flows(), t.Context()
	var ids []string
	for i := range 5 {
		f := &pb.File{Id: history.NewID(time.Now().AddDate(0, 0, 10*i-50)), Name: "a.csv", State: pb.FileState_FILE_STATE_FAILED, Definitions: minimalFlowYAML}
		for _, state := range []pb.FileState{f.State, pb.FileState_FILE_STATE_RUNNING} {
			f.State = state
			if _, err := flows.RecordFile(ctx, &pb.RecordFileRequest{File: f}); err != nil {
				t.Fatal(err)
			}
		}
		ids = slices.Insert(ids, 0, f.Id)
	}
	var listedIDs []string
	for request := (&pb.ListFilesRequest{PageSize: 2, Pattern: "A%", States: []pb.FileState{pb.FileState_FILE_STATE_FAILED}}); ; {
		page, err := flows.ListFiles(ctx, request)
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range page.Files {
			listedIDs = append(listedIDs, f.Id)
		}
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			break
		}
	}
	if !slices.Equal(listedIDs, ids) {
		t.Errorf("got %v, expected %v", listedIDs, ids)
	}
	if actual, err := flows.GetFile(ctx, &pb.GetFileRequest{Id: ids[0]}); err != nil || actual.File.Definitions != minimalFlowYAML {
		t.Errorf("got %v, %v", actual, err)
	}
	first, err := flows.RetryFile(ctx, &pb.RetryFileRequest{Id: ids[0], Again: true})
	if err != nil {
		t.Fatal(err)
	}
	if second, err := flows.RetryFile(ctx, &pb.RetryFileRequest{Id: ids[0], Again: true}); err != nil || second.File.Id != first.File.Id {
		t.Errorf("a second RetryFile returned %v after %v, %v", second, first, err)
	}
}

func TestExpiredRunsKeepDeliveryState(t *testing.T) {
	flows, ctx := coordinatortest.Start(t).Flows(), t.Context()
	recordFile := func(name string, daysAgo int, state pb.FileState, deliveryID string, outputs ...*pb.FileOutput) *pb.File {
		t.Helper()
		runTime := time.Now().AddDate(0, 0, -daysAgo)
		f := &pb.File{Id: history.NewID(runTime), Name: name, State: state, DeliveryId: deliveryID, Outputs: outputs, FinishTime: timestamppb.New(runTime)}
		response, err := flows.RecordFile(ctx, &pb.RecordFileRequest{File: f})
		if err != nil {
			t.Fatal(err)
		}
		return response.File
	}
	recordFile("unfinished", 200, pb.FileState_FILE_STATE_RUNNING, "1")
	response := recordFile("done", 100, pb.FileState_FILE_STATE_DONE, "2")
	recordFile("partial", 91, pb.FileState_FILE_STATE_FAILED, "3", &pb.FileOutput{Target: "table"})
	recordFile("recent", 89, pb.FileState_FILE_STATE_DONE, "4")
	recordFile("new", 0, pb.FileState_FILE_STATE_DONE, "5")

	page, err := flows.ListFiles(ctx, &pb.ListFilesRequest{})
	var names []string
	for _, f := range page.GetFiles() {
		names = append(names, f.Name)
	}
	if !slices.Equal(names, []string{"new", "recent", "unfinished"}) {
		t.Errorf("the history has %q, %v", names, err)
	}
	if f := recordFile("done", 0, pb.FileState_FILE_STATE_RUNNING, ""); f.State != pb.FileState_FILE_STATE_DUPLICATE || f.EarlierId != response.Id {
		t.Errorf("a delivered file was recorded as %v", f)
	}
	if f := recordFile("partial", 0, pb.FileState_FILE_STATE_RUNNING, ""); f.DeliveryId != "3" || len(f.Outputs) != 1 {
		t.Errorf("a partially delivered file was recorded as %v", f)
	}
}

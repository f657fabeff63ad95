package target

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/mapping"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// FormatRejectsName returns the name of the rejects file for an input file's name.
func FormatRejectsName(file string) string {
	stem, _ := flow.SplitName(file)
	return stem + ".rejects.csv"
}

// Convert delivers source to the plan's file targets, and writes any rejects to outputDirectory.
// It returns the partial result even with an error.
func Convert(ctx context.Context, plan *flow.Plan, source, outputDirectory string) (*pb.File, error) {
	file := &pb.File{Name: plan.File, Route: plan.Route}
	isFile := func(sink *flow.Sink) bool { return sink.Path != "" }
	if !slices.ContainsFunc(plan.Sinks, func(sink flow.Sink) bool { return isFile(&sink) }) {
		return file, fmt.Errorf("route %s has no file target; use sluice watch for tables and queues", plan.Route)
	}
	input, err := os.Stat(source)
	if err != nil {
		return file, err
	}
	file.Size = input.Size()
	attemptID := rand.Text()
	s := &Stage{Plan: plan, OutputDirectory: outputDirectory, WorkDirectory: filepath.Join(outputDirectory, hiddenPrefix+attemptID), AttemptID: attemptID}
	for i := range plan.Sinks {
		sink := &plan.Sinks[i]
		if output, err := os.Stat(filepath.Join(outputDirectory, sink.Path)); err == nil && sink.OnExisting == flow.OnExistingReplace && os.SameFile(input, output) {
			return file, fmt.Errorf("target %s would replace the input; use another --out", sink.Name)
		}
		if err := s.checkDestinationUnused(sink); err != nil {
			return file, err
		}
	}
	if err := os.MkdirAll(s.WorkDirectory, 0o777); err != nil {
		return file, err
	}
	defer os.RemoveAll(s.WorkDirectory)
	defer s.RemoveStagingDirectories(attemptID)

	staged, err := s.Write(ctx, source, mapping.Run, isFile)
	if err != nil {
		return file, err
	}
	file.Rows, file.Rejected, file.Notes = staged.RowCount, staged.RejectedCount, staged.Warnings
	if staged.RejectedCount > 0 {
		move := Move{From: s.GetRejectsPath(), To: filepath.Join(outputDirectory, FormatRejectsName(plan.File)), OnExisting: flow.OnExistingNumber, JournalPath: filepath.Join(s.WorkDirectory, "name")}
		if file.RejectsPath, err = move.Execute(); err != nil {
			return file, err
		}
	}
	if err := staged.CheckRejectLimit(plan); err != nil {
		return file, err
	}
	for i, sink := range plan.Sinks {
		if !isFile(&sink) {
			file.Notes = append(file.Notes, fmt.Sprintf("target %s (%s) was skipped: convert writes only files", sink.Name, sink.FormatLocation()))
			continue
		}
		location, err := s.deliverFile(i)
		if err != nil {
			return file, err
		}
		file.Outputs = append(file.Outputs, &pb.FileOutput{Target: sink.Name, Place: location, Rows: staged.SinkRowCounts[i]})
	}
	return file, nil
}

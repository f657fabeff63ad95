package target

import (
	"bufio"
	"context"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"iter"
	"math"
	"os"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/sqltable/sqlwriter"
	"github.com/sluice/sluice/internal/flow"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// CheckSink returns the errors that can be detected before delivery, so that a caller can stop
// before it delivers to any sink. queueClient is nil if there is no cluster.
func (s *Stage) CheckSink(sink *flow.Sink, queueClient *client.Client) error {
	switch {
	case sink.Queue != "" && queueClient == nil:
		return fmt.Errorf("target %s is a queue, which needs a cluster; apply the definitions, and watch without --defs", sink.Name)
	case sink.Table != "" && os.Getenv(sink.DBEnv) == "":
		return fmt.Errorf("target %s needs the database's URL in %s, which is not set for the watcher", sink.Name, sink.DBEnv)
	}
	return s.checkDestinationUnused(sink)
}

// Deliver commits a staged sink and returns the location of its rows. It is idempotent for a given deliveryID.
func (s *Stage) Deliver(ctx context.Context, i int, deliveryID string, queueClient *client.Client) (location string, err error) {
	sink := &s.Plan.Sinks[i]
	if sink.Path != "" {
		return s.deliverFile(i)
	}
	if err := s.CheckSink(sink, queueClient); err != nil {
		return "", err
	}
	staged, err := os.Open(s.getRowsPath(i))
	if err != nil {
		return "", err
	}
	defer staged.Close()
	key := deliveryID + "/" + sink.Name
	if sink.Table != "" {
		delivery := sqlwriter.Delivery{URL: os.Getenv(sink.DBEnv), Table: sink.Table, ID: key, Key: sink.Key, Fields: sink.Schema.Fields}
		_, err := delivery.Write(ctx, readJSONLines(staged))
		return sink.FormatLocation(), err
	}
	settings := &pb.JobSettings{Name: new(fmt.Sprintf("%.50s", s.Plan.File))}
	job, err := client.Submit(ctx, queueClient, sink.Queue, readJSONLines(staged),
		client.IdempotencyKey(key), client.Columns(sink.Schema.Names()...), client.WithSettings(settings))
	if err != nil {
		return "", err
	}
	return sink.FormatLocation() + ", job " + job.ID, nil
}

// maxLineBytes allows for a record with its result and error, and for the escapes in a mapped row.
const maxLineBytes = 8 * table.MaxRecordBytes

// readJSONLines iterates over the records of a staged file. Each iteration starts at the beginning.
func readJSONLines(file io.ReaderAt) iter.Seq2[jsontext.Value, error] {
	return func(yield func(jsontext.Value, error) bool) {
		lines := bufio.NewScanner(io.NewSectionReader(file, 0, math.MaxInt64))
		lines.Buffer(make([]byte, 64<<10), maxLineBytes)
		for lines.Scan() {
			if !yield(lines.Bytes(), nil) {
				return
			}
		}
		if err := lines.Err(); err != nil {
			yield(nil, err)
		}
	}
}

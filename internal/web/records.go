package web

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A recordTable holds truncated field values of records, with one column per field.
type recordTable struct {
	Columns        []string
	Rows           []map[string]string
	HasMoreColumns bool // fields beyond maxColumns were omitted
	maxColumns     int
}

func (g *recordTable) addRecord(record string) {
	row := map[string]string{}
	for key, value := range gjson.Parse(record).ForEach {
		if !slices.Contains(g.Columns, key.Str) {
			if len(g.Columns) == g.maxColumns {
				g.HasMoreColumns = true
				continue
			}
			g.Columns = append(g.Columns, key.Str)
		}
		if value.Type != gjson.Null {
			row[key.Str] = truncateText(80, notation.FormatResult(value.Raw))
		}
	}
	g.Rows = append(g.Rows, row)
}

// The cluster scans the entire queue before it reports an unknown field, so a misspelled field can cause a timeout.
var errFilterTimeout = errors.New("the filter timed out; check the spelling of its fields, or use `sluice record list`")

func buildRecordsPage(rc *requestContext) (page, error) {
	data := struct {
		JobID, NextPage string
		Statuses        []string
		Records         []*pb.Record
		Table           recordTable
		FilterError     error
	}{JobID: rc.r.PathValue("id"), Statuses: notation.RecordStatuses.ListNames(), Table: recordTable{maxColumns: 8}}
	statuses, err := parseEnumFilter(notation.RecordStatuses, rc.getParameter("status"))
	if err != nil {
		return page{}, err
	}
	response, err := rc.Records().ListRecords(rc.ctx, &pb.ListRecordsRequest{
		JobId: data.JobID, Where: rc.getParameter("where"), Statuses: statuses, PageSize: pageSize, PageToken: rc.getParameter("page"),
	})
	if errors.Is(err, client.ErrInvalidFormula) {
		data.FilterError, err = err, nil
	} else if errors.Is(err, context.DeadlineExceeded) && rc.getParameter("where") != "" {
		data.FilterError, err = errFilterTimeout, nil
	}
	data.Records, data.NextPage = response.GetRecords(), rc.formatNextPageURL(response.GetNextPageToken())
	for _, record := range data.Records {
		data.Table.addRecord(record.Record)
	}
	return page{"records", "Records of job " + data.JobID, "/jobs", data}, err
}

func (rc *requestContext) getRecordID() string {
	return rc.r.PathValue("id") + "/" + rc.r.PathValue("row")
}

func buildRecordPage(rc *requestContext) (page, error) {
	response, err := rc.Records().GetRecord(rc.ctx, &pb.GetRecordRequest{Id: rc.getRecordID()})
	if err != nil {
		return page{}, err
	}
	record := response.Record
	return page{"record", "Record " + record.Id, "/jobs", struct {
		*pb.Record
		JobID, Fields, Output string
	}{record, rc.r.PathValue("id"), indentJSON(record.Record), notation.FormatResult(indentJSON(record.Result))}}, nil
}

func indentJSON(text string) string {
	var indented bytes.Buffer
	if json.Indent(&indented, []byte(text), "", "  ") != nil {
		return text
	}
	return indented.String()
}

func retryRecord(rc *requestContext) (actionResult, error) {
	_, err := rc.Records().RetryRecord(rc.ctx, &pb.RetryRecordRequest{Id: rc.getRecordID()})
	return actionResult{Notice: "The record will run again."}, err
}

package validation

import (
	"bytes"
	"fmt"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// An UploadDecoder converts the requests of one upload stream to commands, reusing its buffers.
type UploadDecoder struct {
	validators *Cache
	items      chunk.Items
	rows       []uploadRow
	builder    chunk.Builder
	keyBuffer  []byte // the text of the rows' partition keys
	keyBuilder chunk.Builder
}

type uploadRow struct {
	text []byte
	line int64
	// partitionKey is empty for a failed row, and in a queue without one.
	partitionKey []byte
	// failure is set for a row that is stored as a failed record.
	failure *leasepb.BadRow
}

// NewUploadDecoder returns a decoder for one stream.
func (c *Cache) NewUploadDecoder() *UploadDecoder { return &UploadDecoder{validators: c} }

// Decode returns at least one command. Chunk boundaries depend only on the rows,
// so a request that is sent again produces the same chunks.
func (d *UploadDecoder) Decode(request *pb.UploadRequest) ([]*leasepb.Append, error) {
	jobID, err := ids.ParseJob(request.JobId)
	if err != nil {
		return nil, err
	}
	var queue string
	var skipBadRows bool
	var chunkBytes int
	if d.validators.state.ReadJob(jobID, func(_ fsm.View, job *lease.Job) error {
		queue, skipBadRows, chunkBytes = job.QueueName, job.SkipBadRows, int(job.ChunkBytes)
		return nil
	}) != nil {
		return nil, lease.NewUploadNotFoundError(jobID)
	}
	validator, err := d.validators.Get(queue)
	if err == nil {
		err = d.loadRows(request)
	}
	if err != nil {
		return nil, err
	}
	isUnchanged, err := d.normalizeRows(request, validator, skipBadRows)
	if err != nil {
		return nil, err
	}
	// A client's chunk is stored unmodified unless one of its records was changed.
	reuseChunk := isUnchanged && len(request.Chunk) > 0
	var commands []*leasepb.Append
	command := &leasepb.Append{Job: jobID, FirstRow: request.FirstRow}
	for i, row := range d.rows {
		if row.failure != nil {
			command.BadRows = append(command.BadRows, row.failure)
		}
		if !reuseChunk {
			d.builder.Add(row.text, row.line)
		}
		if validator.partitionKey != nil {
			d.keyBuilder.Add(row.partitionKey, 0)
		}
		if i < len(d.rows)-1 && (reuseChunk || !d.builder.IsFull(chunkBytes+chunkBytes/2)) {
			continue
		}
		if command.Chunk = request.Chunk; !reuseChunk {
			command.Chunk = d.builder.Finish()
		}
		if validator.partitionKey != nil {
			command.PartitionKeys = d.keyBuilder.Finish()
		}
		commands = append(commands, command)
		command = &leasepb.Append{Job: jobID, FirstRow: request.FirstRow + int64(i) + 1}
	}
	return commands, nil
}

func (d *UploadDecoder) loadRows(request *pb.UploadRequest) error {
	d.rows = d.rows[:0]
	for _, record := range request.Records {
		d.rows = append(d.rows, uploadRow{text: []byte(record)})
	}
	if len(request.Chunk) > 0 {
		if err := d.items.Load(request.Chunk); err != nil || len(request.Records) > 0 {
			return apierror.InvalidRequest.Errorf("the rows from %d on must be records or one valid chunk", request.FirstRow)
		}
		for i := range d.items.Len() {
			d.rows = append(d.rows, uploadRow{text: d.items.At(i), line: d.items.GetLine(i)})
		}
	}
	if len(d.rows) == 0 || request.FirstRow < 1 {
		return apierror.InvalidRequest.Errorf("each message of an upload needs records, and a first_row from 1")
	}
	return nil
}

// normalizeRows replaces each row's text with what is to be stored, and reports whether none changed.
func (d *UploadDecoder) normalizeRows(request *pb.UploadRequest, validator *Validator, skipBadRows bool) (isUnchanged bool, err error) {
	isUnchanged, d.keyBuffer = true, d.keyBuffer[:0]
	for i := range d.rows {
		row, rowNumber := &d.rows[i], request.FirstRow+int64(i)
		text, err := validator.normalizeRecord(row.text)
		if keyStart := len(d.keyBuffer); err == nil {
			d.keyBuffer, err = validator.appendPartitionKey(d.keyBuffer, text)
			row.partitionKey = d.keyBuffer[keyStart:]
		}
		if readError, isUnreadable := request.BadRows[rowNumber]; isUnreadable {
			row.failure = newBadRow(rowNumber, readError)
		} else if err != nil && skipBadRows {
			row.failure = newBadRow(rowNumber, "the record "+err.Error())
		} else if err != nil {
			return false, apierror.InvalidRecord.Errorf("%s %v", formatLocation(request.Source, rowNumber, row.line), err)
		}
		if row.failure != nil {
			text, row.partitionKey = encodeInvalidRow(row.text), nil
		}
		isUnchanged, row.text = isUnchanged && bytes.Equal(text, row.text), text
	}
	return isUnchanged, nil
}

func newBadRow(rowNumber int64, errorText string) *leasepb.BadRow {
	errorText = NormalizeError(errorText)
	return &leasepb.BadRow{Row: rowNumber, Error: errorText, Cause: extractCause(errorText)}
}

// encodeInvalidRow returns an invalid row as a record: itself if it is one, or else the start of its text in table.RawColumn.
func encodeInvalidRow(text []byte) []byte {
	if chunk.CheckRecord(text) == nil {
		return chunk.RemoveLineBreaks(text)
	}
	return (&table.RowError{Raw: string(text)}).Record()
}

// RepairRecord returns the record that an invalid row becomes with some fields. It must be valid, like a new record.
func (v *Validator) RepairRecord(invalid, fields []byte) ([]byte, *leasepb.ComputedKey, error) {
	if wasUnreadable := bytes.HasPrefix(invalid, []byte(`{"`+table.RawColumn+`":`)); !wasUnreadable {
		fields = lease.MergeFields(invalid, fields)
	}
	record, key, err := v.NormalizeRecord(fields)
	if err != nil {
		return nil, nil, apierror.InvalidRecord.Errorf("the updated record %v", err)
	}
	return record, key, nil
}

func formatLocation(source string, rowNumber, line int64) string {
	if source != "" && line > 0 {
		return fmt.Sprintf("%s:%d: row %d", source, line, rowNumber)
	}
	return fmt.Sprintf("row %d", rowNumber)
}

package jobfile

import (
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A Report is a table.Report or a table.ReportFile.
type Report interface {
	Write(record []byte, status string, result []byte, errText string) error
}

// NewRecordWriter returns a function that adds a record with its outcome to a report.
func NewRecordWriter(report Report) func(*pb.Record) error {
	var buffer []byte
	return func(record *pb.Record) error {
		buffer = append(append(buffer[:0], record.Record...), record.Result...)
		return report.Write(buffer[:len(record.Record)], notation.RecordStatuses[record.Status], buffer[len(record.Record):], record.Error)
	}
}

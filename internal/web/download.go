package web

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"net/http"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/jobfile"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// downloadResults sends a job's results as `sluice job results --output` writes them.
func downloadResults(rc *requestContext) error {
	format, jobHandle := rc.getParameter("format"), rc.Job(rc.r.PathValue("id"))
	if !slices.Contains([]string{table.XLSX, table.CSV, table.JSONL}, format) {
		return fmt.Errorf("invalid format %q: expected xlsx, csv or jsonl", format)
	}
	statuses, err := parseEnumFilter(notation.RecordStatuses, rc.getParameter("status"))
	if err != nil {
		return err
	}
	job, err := jobHandle.Status(rc.ctx)
	if err != nil {
		return err
	}
	suffix := cmp.Or(rc.getParameter("status"), "results")
	if notation.CountFinished(job.Counts) < job.Counts.GetTotal() {
		suffix += "-partial"
	}
	file := &attachmentWriter{w: rc.w, fileName: fmt.Sprintf("job-%s-%s.%s", job.Id, suffix, format)}
	if format == table.CSV {
		file.prefix = "\uFEFF" // without a byte-order mark, Excel decodes CSV in a legacy encoding
	}
	err = writeReport(file, format, job.Columns, jobHandle.Results(rc.ctx, client.Partial(), client.WithStatus(statuses...)))
	if err != nil && file.isStarted {
		panic(http.ErrAbortHandler) // makes the browser discard the incomplete download
	}
	if err == nil {
		file.startResponse()
	}
	return err
}

func writeReport(w io.Writer, format string, columns []string, records iter.Seq2[*pb.Record, error]) error {
	report, err := table.NewReport(w, format, table.WriteOptions{Columns: columns})
	if err != nil {
		return err
	}
	defer report.Abort()
	writeRecord := jobfile.NewRecordWriter(report)
	for record, err := range records {
		if err == nil {
			err = writeRecord(record)
		}
		if err != nil {
			return err
		}
	}
	return report.Close()
}

// An attachmentWriter sends the download's headers on the first write. Until then, an error page can be sent instead.
type attachmentWriter struct {
	w         http.ResponseWriter
	fileName  string
	prefix    string // precedes the first byte
	isStarted bool
}

func (a *attachmentWriter) startResponse() {
	if !a.isStarted {
		a.isStarted = true
		a.w.Header().Set("Content-Type", "application/octet-stream")
		a.w.Header().Set("Content-Disposition", "attachment; filename="+a.fileName)
		_, _ = io.WriteString(a.w, a.prefix) // a failed connection also fails the next write
	}
}

func (a *attachmentWriter) Write(data []byte) (int, error) {
	a.startResponse()
	return a.w.Write(data)
}

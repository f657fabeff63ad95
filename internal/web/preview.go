package web

import (
	"io"
	"net/http"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/spool"
	"github.com/sluice/sluice/internal/data/table/xlsx"
)

const previewRowCount = 8

// A filePreview holds the first rows of a file, as parsed with the form's read options.
type filePreview struct {
	Sheets      []xlsx.Sheet
	Sheet       string
	Table       recordTable
	LineNumbers []int64
	Warnings    []string
	Errors      []string
}

func previewUpload(rc *requestContext) error {
	file, err := rc.openUploadBody()
	if err != nil {
		return err
	}
	defer file.discardRemaining()
	spoolFile, err := spool.New()
	if err != nil {
		return err
	}
	defer spoolFile.Close()
	size, err := io.Copy(spoolFile, file)
	if err != nil {
		return err
	}
	form := rc.r.URL.Query()
	options, err := rc.parseReadOptions(form)
	if err != nil {
		return err
	}
	preview := &filePreview{Sheet: options.Sheet, Table: recordTable{maxColumns: 50}}
	if workbook, err := xlsx.Open(spoolFile, size); err == nil {
		preview.Sheets = workbook.Sheets
	}
	if err := preview.readRows(form.Get("file"), io.NewSectionReader(spoolFile, 0, size), options); err != nil {
		preview.Errors = append(preview.Errors, err.Error())
	}
	return rc.renderPage(http.StatusOK, page{templateName: "preview", Data: preview})
}

func (preview *filePreview) readRows(name string, file io.Reader, options table.Options) error {
	options.Limit, options.OnWarning = previewRowCount, func(warning string) { preview.Warnings = append(preview.Warnings, warning) }
	reader, err := table.NewReader(name, file, options)
	if err != nil {
		return err
	}
	defer reader.Close()
	return table.ForEachRow(reader, func(row table.Row) error {
		preview.Table.addRecord(string(row.JSON))
		preview.LineNumbers = append(preview.LineNumbers, row.Line)
		return nil
	}, func(rowErr *table.RowError) error {
		preview.Errors = append(preview.Errors, rowErr.Error())
		return nil
	})
}

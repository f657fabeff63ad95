package target

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/sluice/sluice/internal/atomicfile"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/mapping"
)

// syncIntervalBytes overlaps disk writes with mapping, which shortens the final sync.
const syncIntervalBytes = 8 << 20

// A rowFile writes the mapped rows of one sink.
type rowFile struct {
	file       *os.File
	out        io.Writer
	compressor *gzip.Writer     // nil unless the target's name ends in .gz
	encoder    table.CellWriter // nil if the mapper produces encoded lines
	cells      []cell.Cell

	unsyncedBytes int
	syncResult    chan error // holds the last sync's result, and is empty while a sync is running
}

func createRowFile(path string, sink *flow.Sink) (*rowFile, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	f := &rowFile{file: file, out: file, cells: make([]cell.Cell, len(sink.Schema.Fields)), syncResult: make(chan error, 1)}
	f.syncResult <- nil
	if strings.EqualFold(filepath.Ext(sink.Path), ".gz") {
		f.compressor = gzip.NewWriter(file)
		f.out = f.compressor
	}
	f.encoder, err = table.NewCellWriter(f.out, cmp.Or(sink.Format, table.JSONL), table.WriteOptions{Schema: sink.Schema})
	if err == nil && mapping.IsText(sink) {
		err, f.encoder = f.encoder.Close(), nil // the encoder was needed only for the header
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return f, nil
}

func (f *rowFile) writeRows(rows mapping.Rows) (err error) {
	if f.unsyncedBytes += len(rows); f.unsyncedBytes >= syncIntervalBytes && len(f.syncResult) > 0 {
		previousErr := <-f.syncResult
		f.unsyncedBytes = 0
		go func() { f.syncResult <- cmp.Or(previousErr, f.file.Sync()) }()
	}
	if f.encoder == nil {
		_, err = f.out.Write(rows)
		return err
	}
	for len(rows) > 0 && err == nil {
		if rows, err = rows.Next(f.cells); err == nil {
			err = f.encoder.WriteCells(f.cells)
		}
	}
	return err
}

// commit flushes, syncs and closes the file.
func (f *rowFile) commit() (err error) {
	if f.encoder != nil {
		err, f.encoder = f.encoder.Close(), nil
	}
	if f.compressor != nil {
		err = errors.Join(err, f.compressor.Close())
	}
	err = errors.Join(err, <-f.syncResult, f.file.Sync(), f.file.Close(), atomicfile.SyncDir(filepath.Dir(f.file.Name())))
	f.syncResult <- nil
	return err
}

// abort closes the file, and is safe to call after commit. The file is deleted with its directory.
func (f *rowFile) abort() {
	if f.encoder != nil {
		f.encoder.Abort()
	}
	_, _ = <-f.syncResult, f.file.Close()
}

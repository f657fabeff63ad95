package table

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/sluice/sluice/internal/atomicfile"
)

// A File is a table that is created atomically.
type File struct {
	*stagedFile
	writer Writer
}

// Create starts a file in the format that the extension of path implies, compressed if it ends in .gz. An existing
// file is replaced only by Commit.
func Create(path string, options WriteOptions) (*File, error) {
	s, w, err := createStagedFile(path, options, NewWriter)
	if err != nil {
		return nil, err
	}
	return &File{s, w}, nil
}

// Write adds one record.
func (f *File) Write(record []byte) error { return f.writer.Write(record) }

// A ReportFile is a File that contains a Report.
type ReportFile struct {
	*stagedFile
	report *Report
}

// CreateReport is Create for a report.
func CreateReport(path string, options WriteOptions) (*ReportFile, error) {
	s, report, err := createStagedFile(path, options, NewReport)
	if err != nil {
		return nil, err
	}
	return &ReportFile{s, report}, nil
}

// Write adds one record, as Report.Write does.
func (f *ReportFile) Write(record []byte, status string, result []byte, errText string) error {
	return f.report.Write(record, status, result, errText)
}

// An encoder is the part of a Writer or Report that finishes it.
type encoder interface {
	Close() error
	Abort()
}

// A stagedFile is an encoder that writes to a temporary file until Commit.
type stagedFile struct {
	path       string
	file       *atomicfile.File
	compressor *gzip.Writer // nil unless the name ends in .gz
	encoder    encoder
	isClosed   bool
}

func createStagedFile[E encoder](path string, options WriteOptions, newEncoder func(io.Writer, string, WriteOptions) (E, error)) (s *stagedFile, e E, err error) {
	format := cmp.Or(options.Format, GetFormatForName(path), getSchemaFormat(options.Schema))
	if format == "" || options.Format == "" && strings.EqualFold(filepath.Ext(path), ".xlsm") {
		return nil, e, fmt.Errorf("cannot tell what to write to %s; end its name in .csv, .tsv, .jsonl, .json or .xlsx", path)
	}
	if s, err = createTemporaryFile(path); err != nil {
		return nil, e, fmt.Errorf("cannot write %s: %w", path, err)
	}
	var w io.Writer = s.file
	if strings.EqualFold(filepath.Ext(path), ".gz") {
		s.compressor = gzip.NewWriter(w)
		w = s.compressor
	}
	if e, err = newEncoder(w, format, options); err != nil {
		s.file.Abort()
		return nil, e, err
	}
	s.encoder = e
	return s, e, nil
}

// createTemporaryFile resolves symbolic links in path, and preserves the permissions of an existing file.
func createTemporaryFile(path string) (*stagedFile, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode := fs.FileMode(0o666)
	existing, err := os.Stat(path)
	if err == nil {
		if mode = existing.Mode(); !mode.IsRegular() {
			return nil, errors.New("it is not a regular file")
		}
	}
	file, err := atomicfile.Create(path, mode)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller adds the path
	}
	if existing != nil {
		_ = file.Chmod(mode) // overrides the umask, if the file system supports modes
	}
	return &stagedFile{path: path, file: file}, nil
}

// Commit completes the file, syncs it and renames it to its path. On an error it removes the temporary file.
func (s *stagedFile) Commit() error {
	if s.isClosed {
		return fmt.Errorf("%s is already closed", s.path)
	}
	s.isClosed = true
	err := s.encoder.Close()
	if err == nil && s.compressor != nil {
		err = s.compressor.Close()
	}
	if err != nil {
		s.file.Abort()
		return fmt.Errorf("cannot write %s: %w", s.path, err)
	}
	return s.file.Commit()
}

// Abort removes the temporary file. It is a no-op after Commit, so it can be deferred.
func (s *stagedFile) Abort() {
	if !s.isClosed {
		s.isClosed = true
		s.encoder.Abort()
		s.file.Abort()
	}
}

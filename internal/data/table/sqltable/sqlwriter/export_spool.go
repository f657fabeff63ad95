package sqlwriter

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/spool"
)

const spoolBufferBytes = 64 << 10

// A recordSpool holds an export's records in a temporary file. Their columns must be known before
// the first is written, and a transaction should not wait for a coordinator.
type recordSpool struct {
	file           *spool.File
	recordCount    int64
	fieldCollector *fieldCollector
	keys           *keyTracker
	// contentID is the ledger id under which data format 1 recorded an export of these records without a key.
	contentID string
}

func spoolRecords(records iter.Seq2[Record, error], export Export) (*recordSpool, error) {
	file, err := spool.New()
	if err != nil {
		return nil, err
	}
	s := &recordSpool{file: file, fieldCollector: newFieldCollector(), keys: newKeyTracker(export.Key)}
	if err := s.writeRecords(records, export); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *recordSpool) writeRecords(records iter.Seq2[Record, error], export Export) error {
	buffer := bufio.NewWriterSize(s.file, spoolBufferBytes)
	encoder := gob.NewEncoder(buffer)
	hash := sha256.New()
	fmt.Fprintln(hash, export.JobUID, export.Table)
	report, err := table.NewReport(hash, table.JSONL, table.WriteOptions{})
	if err != nil {
		return err
	}
	for record, err := range records {
		if err != nil {
			return err
		}
		if len(export.Key) > 0 {
			s.keys.addRecord(&record)
		} else {
			err = report.Write([]byte(record.JSON), record.Status, []byte(record.Result), record.Error)
		}
		if err := cmp.Or(err, s.fieldCollector.addRecord(&record), encoder.Encode(&record)); err != nil {
			return err
		}
		s.recordCount++
	}
	err = errors.Join(report.Close(), buffer.Flush())
	s.contentID = fmt.Sprintf("results/%x", hash.Sum(nil))
	return err
}

// readRecords yields the records from the start. Each is valid until the next.
func (s *recordSpool) readRecords(yield func(*Record, error) bool) {
	decoder := gob.NewDecoder(bufio.NewReaderSize(io.NewSectionReader(s.file, 0, math.MaxInt64), spoolBufferBytes))
	var record Record
	for range s.recordCount {
		record = Record{}
		if err := decoder.Decode(&record); !yield(&record, err) || err != nil {
			return
		}
	}
}

func (s *recordSpool) close() { _ = s.file.Close() }

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/workload"
)

// A recordShape generates records of one kind. The first field, "id", is the row number.
type recordShape struct {
	name         string
	appendRecord func(dst []byte, row int) []byte
}

var (
	standardShape = recordShape{"100-byte", func(dst []byte, row int) []byte { return workload.AppendRecord(slices.Grow(dst, 128), int64(row)) }}

	tinyShape = recordShape{"20-byte", func(dst []byte, row int) []byte {
		return append(appendID(dst, row), `,"n":1}`...)
	}}

	largeShape = recordShape{"50 KB", func(dst []byte, row int) []byte {
		return append(appendHex(append(appendID(dst, row), `,"body":"`...), 50_000), `"}`...)
	}}

	wideShape = recordShape{"200-column", func(dst []byte, row int) []byte {
		dst = appendID(dst, row)
		for column := range int64(199) {
			dst = strconv.AppendInt(append(dst, `,"column`...), column, 10)
			dst = strconv.AppendInt(append(dst, `":`...), rand.Int64N(10_000), 10)
		}
		return append(dst, '}')
	}}
)

// newPersonShape returns records whose city is c0, c1 and so on: the row number modulo cityCount.
func newPersonShape(cityCount int) recordShape {
	return recordShape{"person", func(dst []byte, row int) []byte {
		dst = fmt.Appendf(appendID(dst, row), `,"city":"c%d","visits":0,"name":"`, row%cityCount)
		return append(appendHex(dst, 48), `"}`...)
	}}
}

func appendID(dst []byte, row int) []byte {
	return strconv.AppendInt(append(dst, `{"id":`...), int64(row), 10)
}

// appendHex appends random hex digits, which compress poorly, in multiples of 16.
func appendHex(dst []byte, digits int) []byte {
	for range digits / 16 {
		dst = strconv.AppendUint(dst, rand.Uint64()|1<<63, 16)
	}
	return dst
}

func getRecordID(record []byte) int64 { return gjson.GetBytes(record, "id").Int() }

// generateRecords yields the rows 1 to recordCount in one reused buffer.
func (shape recordShape) generateRecords(recordCount int) iter.Seq2[json.RawMessage, error] {
	return func(yield func(json.RawMessage, error) bool) {
		var record []byte
		for row := 1; row <= recordCount; row++ {
			if record = shape.appendRecord(record[:0], row); !yield(record, nil) {
				return
			}
		}
	}
}

// writeLines writes recordCount records as JSON Lines.
func (shape recordShape) writeLines(path string, recordCount int) error {
	return writeFile(path, func(w *bufio.Writer) error {
		for row := 1; row <= recordCount; row++ {
			if _, err := w.Write(append(shape.appendRecord(w.AvailableBuffer(), row), '\n')); err != nil {
				return err
			}
		}
		return nil
	})
}

package main

import (
	"bufio"
	"context"
	"encoding/csv"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"runtime/debug"

	"github.com/tidwall/gjson"
	"github.com/xuri/excelize/v2"
)

const convertLimitMiB = 200

var customerColumns = []any{"id", "name", "city", "email", "amount", "note"}

// generateCustomer returns a row with repeated and distinct strings, numbers, and a note that sometimes needs quoting.
func generateCustomer(random *rand.Rand, row int) []any {
	cities := []string{"Oslo", "São Paulo", "Kraków", "Nairobi", "New York", "Chennai"}
	notes := []string{"paid", "open", "sent twice", `27" screen, boxed`, "called back", "on hold"}
	name := fmt.Sprintf("c%08x", random.Uint32())
	return []any{row, name, cities[random.IntN(len(cities))], name + "@example.com", float64(random.IntN(1e6)) / 100, notes[random.IntN(len(notes))]}
}

// A cellDigest is an order-sensitive checksum of cells.
type cellDigest struct {
	cellCount int
	checksum  uint32
}

func (d *cellDigest) addCell(cell string) {
	d.cellCount++
	d.checksum = crc32.Update(d.checksum, crc32.IEEETable, []byte(cell+"\x00"))
}

// generateCustomers passes a header and recordCount rows to write, and returns the rows' digest.
func generateCustomers(recordCount int, write func(row int, cells []any, texts []string) error) (expected cellDigest, err error) {
	random := rand.New(rand.NewPCG(1, 2))
	for row := 0; row <= recordCount && err == nil; row++ {
		cells := customerColumns
		if row > 0 {
			cells = generateCustomer(random, row)
		}
		texts := make([]string, len(cells))
		for i, cell := range cells {
			if texts[i] = fmt.Sprint(cell); row > 0 {
				expected.addCell(texts[i])
			}
		}
		err = write(row, cells, texts)
	}
	return expected, err
}

// runConverter runs a program that prints JSON Lines, and checks every cell.
func (b *bench) runConverter(ctx context.Context, cmd *exec.Cmd, expected cellDigest) (commandStats, error) {
	var actual cellDigest
	stats, err := b.runCommand(ctx, cmd, func(_ int, record []byte) error {
		gjson.ParseBytes(record).ForEach(func(_, cell gjson.Result) bool {
			actual.addCell(cell.String())
			return true
		})
		return nil
	})
	if err == nil && actual != expected {
		err = fmt.Errorf("%s returned cell digest %+v, expected %+v", filepath.Base(cmd.Path), actual, expected)
	}
	return stats, err
}

func (b *bench) compareConversion(ctx context.Context, label, path string, recordCount int, expected cellDigest, p peer) ([]measurement, error) {
	stats, err := b.runConverter(ctx, b.newShell().Command(ctx, "convert", path), expected)
	return []measurement{
		{label: label, unit: perSecond, value: computeRate(recordCount, stats.elapsed), peer: p, minRatio: 3},
		{label: "its memory", unit: mebibytes, value: toMebibytes(stats.peakMemoryBytes), maxValue: convertLimitMiB},
	}, err
}

func (b *bench) measureCSVConversion(ctx context.Context) ([]measurement, error) {
	recordCount, path := b.scaleCount(2_000_000), filepath.Join(b.runDirectory, "customers.csv")
	var expected cellDigest
	err := writeFile(path, func(w *bufio.Writer) (err error) {
		rows := csv.NewWriter(w)
		defer rows.Flush()
		expected, err = generateCustomers(recordCount, func(_ int, _ []any, texts []string) error { return rows.Write(texts) })
		return err
	})
	if err != nil {
		return nil, err
	}
	miller := peer{name: "Miller"}
	var mlr string
	if mlr, miller.unavailableErr = b.findPeer(ctx, "mlr", "miller"); miller.unavailableErr == nil {
		// -S keeps cells as text, as Sluice does.
		stats, err := b.runConverter(ctx, exec.CommandContext(ctx, mlr, "-S", "--icsv", "--ojsonl", "cat", path), expected)
		if err != nil {
			return nil, err
		}
		miller.value = computeRate(recordCount, stats.elapsed)
	}
	return b.compareConversion(ctx, sprintf("%d CSV rows to JSON Lines", recordCount), path, recordCount, expected, miller)
}

func (b *bench) measureWorkbookConversion(ctx context.Context) ([]measurement, error) {
	recordCount, path := b.scaleCount(500_000), filepath.Join(b.runDirectory, "customers.xlsx")
	expected, err := writeWorkbook(path, recordCount)
	if err != nil {
		return nil, err
	}
	debug.FreeOSMemory() // so that collecting the writer's garbage is not timed
	var actual cellDigest
	elapsed, err := measureDuration(func() (err error) { actual, err = readWithExcelize(path); return err })
	if err != nil {
		return nil, err
	}
	if actual != expected {
		return nil, fmt.Errorf("excelize returned cell digest %+v, expected %+v", actual, expected)
	}
	p := peer{name: "excelize's row iterator, raw values, writing nothing", value: computeRate(recordCount, elapsed)}
	return b.compareConversion(ctx, sprintf("%d workbook rows to JSON Lines", recordCount), path, recordCount, expected, p)
}

// writeWorkbook uses a shared string table, as Excel does; excelize's stream writer would not.
func writeWorkbook(path string, recordCount int) (cellDigest, error) {
	workbook := excelize.NewFile()
	defer workbook.Close()
	expected, err := generateCustomers(recordCount, func(row int, cells []any, _ []string) error {
		return workbook.SetSheetRow("Sheet1", fmt.Sprint("A", row+1), &cells)
	})
	if err != nil {
		return expected, err
	}
	return expected, workbook.SaveAs(path)
}

func readWithExcelize(path string) (actual cellDigest, err error) {
	// The high limit keeps shared strings in memory, where excelize is fastest.
	workbook, err := excelize.OpenFile(path, excelize.Options{UnzipXMLSizeLimit: 1 << 30})
	if err != nil {
		return actual, err
	}
	defer workbook.Close()
	rows, err := workbook.Rows("Sheet1")
	if err != nil {
		return actual, err
	}
	defer rows.Close()
	for rows.Next(); rows.Next(); { // skips the header
		cells, err := rows.Columns(excelize.Options{RawCellValue: true})
		if err != nil {
			return actual, err
		}
		for _, cell := range cells {
			actual.addCell(cell)
		}
	}
	return actual, rows.Error()
}

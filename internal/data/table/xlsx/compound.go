package xlsx

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

// rejectOLEFile returns an error for an OLE compound file. The stream names in its first directory sector distinguish
// an encrypted workbook from an .xls file.
func rejectOLEFile(r io.ReaderAt) error {
	header := make([]byte, 512)
	if n, _ := r.ReadAt(header, 0); !bytes.HasPrefix(header[:n], []byte(oleMagic)) {
		return nil
	}
	const sectorShiftOffset, directorySectorOffset = 30, 48
	shift := min(header[sectorShiftOffset], 12)
	directory := make([]byte, 1<<shift)
	// If the file is truncated, directory remains zeroed and the file is reported as .xls.
	_, _ = r.ReadAt(directory, (int64(binary.LittleEndian.Uint32(header[directorySectorOffset:]))+1)<<shift)
	names := bytes.ReplaceAll(directory, []byte{0}, nil) // UTF-16
	if bytes.Contains(names, []byte("Encrypt")) || bytes.Contains(names, []byte("DataSpaces")) {
		return errors.New("the workbook is password-protected; save a copy without the password")
	}
	return errors.New("this is an Excel 97-2003 (.xls) workbook; save it as .xlsx or CSV")
}

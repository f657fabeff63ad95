// Package xlsx reads and writes Excel workbooks as rows of cells.
//
// It does not use excelize, whose row iterator omits cell types and stops without an error at corrupt XML, and whose
// stream writer retains memory for each sheet. Tests use excelize as a reference implementation.
package xlsx

import (
	"archive/zip"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/flate"
)

// Limits on the uncompressed size of a workbook's parts. archive/zip rejects a part that exceeds its declared size.
const (
	maxSheetBytes    = 8 << 30
	maxStringsBytes  = 2 << 30
	maxMetadataBytes = 64 << 20 // each of the parts that list sheets and styles
)

// maxEntries bounds each list in those parts. Excel allows 65,490 cell formats.
const maxEntries = 200_000

const (
	zipMagic = "PK\x03\x04"
	oleMagic = "\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1" // .xls, and any encrypted Office file
)

// HasSignature reports whether head starts with the signature of a zip or OLE file, which Open reads or rejects with a
// specific error.
func HasSignature(head []byte) bool {
	return bytes.HasPrefix(head, []byte(zipMagic)) || bytes.HasPrefix(head, []byte(oleMagic))
}

// A Sheet is one worksheet. Chart sheets are excluded.
type Sheet struct {
	Name   string
	Hidden bool
	Size   uint64 // of its XML, uncompressed
	part   string
}

// A Workbook is an open file, before any cell is read.
type Workbook struct {
	Sheets []Sheet

	parts       map[string]*zip.File // by name in lower case
	stringsPart string
	styles      []style
	isDate1904  bool
	// needsRecalculation is set by libraries that write formulas without evaluating
	// them. The saved results are then placeholders, usually 0, or out of date.
	needsRecalculation bool
}

// Open reads a workbook's list of sheets and its styles.
func Open(r io.ReaderAt, size int64) (*Workbook, error) {
	if err := rejectOLEFile(r); err != nil {
		return nil, err
	}
	archive, err := zip.NewReader(r, size)
	if err != nil {
		return nil, newCorruptionError(errors.New("it is truncated, or not an .xlsx file"))
	}
	archive.RegisterDecompressor(zip.Deflate, flate.NewReader)
	b := &Workbook{parts: map[string]*zip.File{}}
	for _, f := range archive.File {
		b.parts[resolvePartName("", f.Name)] = f
	}
	if b.parts["_rels/.rels"] == nil {
		return nil, errors.New("this is a zip archive or an OpenDocument file, not a workbook; unpack it, or save it as .xlsx")
	}
	relationships, err := b.readRelationships("")
	if err != nil {
		return nil, err
	}
	workbookPart := findRelatedPart(relationships, "officeDocument")
	if path.Ext(workbookPart) == ".bin" {
		return nil, errors.New("this is a binary .xlsb workbook; save it as .xlsx")
	}
	if relationships, err = b.readRelationships(workbookPart); err != nil {
		return nil, err
	}
	if err := b.readSheetList(workbookPart, relationships); err != nil {
		return nil, err
	}
	if len(b.Sheets) == 0 {
		return nil, errors.New("the file has no worksheet")
	}
	b.stringsPart = findRelatedPart(relationships, "sharedStrings")
	if part := findRelatedPart(relationships, "styles"); part != "" {
		err = b.walkPart(part, maxMetadataBytes, func(w *xmlWalker) { b.styles = readStyles(w) })
	}
	return b, err
}

func newCorruptionError(cause error) error {
	return fmt.Errorf("the workbook is damaged (%w); save or copy it again", cause)
}

// A relationship is an Open Packaging Conventions reference from one part to another.
type relationship struct{ id, kind, part string }

func (b *Workbook) readRelationships(start string) (relationships []relationship, err error) {
	dir, name := path.Split(start)
	err = b.walkPart(dir+"_rels/"+name+".rels", maxMetadataBytes, func(w *xmlWalker) {
		for w.enterNextChild(1) && w.checkEntryLimit(len(relationships)) {
			relationships = append(relationships, relationship{w.getAttribute("Id"), path.Base(w.getAttribute("Type")), resolvePartName(dir, w.getAttribute("Target"))})
		}
	})
	return relationships, err
}

func findRelatedPart(relationships []relationship, kind string) string {
	for _, related := range relationships {
		if related.kind == kind {
			return related.part
		}
	}
	return ""
}

func resolvePartName(dir, target string) string {
	target = strings.ToLower(strings.ReplaceAll(target, `\`, "/"))
	if path.IsAbs(target) {
		dir = ""
	}
	return path.Join("/", dir, target)[1:]
}

func (b *Workbook) readSheetList(part string, relationships []relationship) error {
	byID := make(map[string]relationship, len(relationships))
	for _, related := range relationships {
		byID[related.id] = related
	}
	return b.walkPart(part, maxMetadataBytes, func(w *xmlWalker) {
		for w.enterNextChild(1) {
			b.isDate1904 = b.isDate1904 || w.isElement("workbookPr") && isTrue(w.getAttribute("date1904"))
			b.needsRecalculation = b.needsRecalculation || w.isElement("calcPr") && isTrue(w.getAttribute("fullCalcOnLoad"))
			for isList := w.isElement("sheets"); isList && w.enterNextChild(2) && w.checkEntryLimit(len(b.Sheets)); {
				name, state := w.getAttribute("name"), w.getAttribute("state")
				isHidden := state != "" && state != "visible"
				if related, hasRelationship := byID[w.getAttribute("id")]; related.kind == "worksheet" {
					size := cmp.Or(b.parts[related.part], new(zip.File)).UncompressedSize64 // Rows reports a missing part
					b.Sheets = append(b.Sheets, Sheet{name, isHidden, size, related.part})
				} else if !hasRelationship && !isHidden {
					w.setError("the sheet %q is missing", name)
				}
			}
		}
	})
}

// isTrue parses an xsd:boolean.
func isTrue(text string) bool { return text == "1" || text == "true" }

func (w *xmlWalker) checkEntryLimit(entryCount int) bool {
	if entryCount >= maxEntries {
		w.setError("it lists more than the limit of %d sheets or styles", maxEntries)
	}
	return w.err == nil
}

// walkPart calls visit inside the root element of part, then validates the rest of it.
func (b *Workbook) walkPart(part string, maxBytes uint64, visit func(*xmlWalker)) error {
	r, err := b.openPart(part, maxBytes)
	if err != nil {
		return err
	}
	defer r.Close()
	w := newXMLWalker(r)
	if w.enterNextChild(0) {
		visit(w)
	}
	if err := w.readToEnd(); err != nil {
		return newCorruptionError(fmt.Errorf("%s: %w", part, err))
	}
	return nil
}

func (b *Workbook) openPart(part string, maxBytes uint64) (io.ReadCloser, error) {
	f := b.parts[part]
	if f == nil {
		return nil, newCorruptionError(fmt.Errorf("%s is missing", part))
	}
	if f.UncompressedSize64 > maxBytes {
		return nil, fmt.Errorf("%s unpacks to %d MiB, past the limit of %d MiB; split the workbook or save it as CSV", part, f.UncompressedSize64>>20, maxBytes>>20)
	}
	r, err := f.Open()
	if err != nil {
		return nil, newCorruptionError(err)
	}
	return r, nil
}

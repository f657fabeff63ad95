package table

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/scan"
)

// sniffBytes is the length of the prefix from which the format and delimiter are detected.
const sniffBytes = 256 << 10

// A source is one input file or stream, with the state that its readers share: name, options, progress and warnings.
type source struct {
	Options
	name      string
	file      *os.File // set if the input is an uncompressed regular file
	sizeBytes int64
	counter   scan.Counter
	closers   []io.Closer

	reader       *bufio.Reader // yields UTF-8 after decodeText
	head         []byte        // the first sniffBytes of text; valid until the next read
	isTranscoded bool          // from an encoding other than UTF-8
	isKnownUTF8  bool          // all of the text was validated at once
	assumptions  []string
	dialect      scan.Dialect // of delimited text

	skipLineCount, footerLineCount int64

	rowCount int64 // of the rows returned so far

	hasWarnedOfReport bool
}

func openSource(path string, options Options) (*source, error) {
	if path == "-" {
		return newSource("stdin", os.Stdin, options), nil
	}
	name := cmp.Or(options.DisplayName, path)
	f, err := os.Open(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		pathErr.Path = name
	}
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && info.IsDir() {
		err = fmt.Errorf("%s is a directory; pass the files in it", name)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	s := newSource(name, f, options)
	s.closers = append(s.closers, f)
	if info.Mode().IsRegular() {
		s.file, s.sizeBytes = f, info.Size()
	}
	return s, nil
}

func newSource(name string, r io.Reader, options Options) *source {
	s := &source{Options: options, name: name}
	s.counter.Reader = r
	s.reader = bufio.NewReaderSize(&s.counter, 64<<10)
	return s
}

// Progress counts the bytes of the file before decompression.
func (s *source) Progress() (done, total int64) { return s.counter.Bytes.Load(), s.sizeBytes }

// Close releases the file. It leaves open a stream that the caller supplied.
func (s *source) Close() error {
	var err error
	for _, c := range s.closers {
		err = errors.Join(err, c.Close())
	}
	s.closers = nil
	return err
}

func (s *source) peek(n int) ([]byte, error) {
	head, err := s.reader.Peek(n)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return head, err
}

// decompress inserts a gzip reader if the input starts with the gzip signature.
func (s *source) decompress() error {
	if magic, err := s.peek(2); err != nil || string(magic) != "\x1f\x8b" {
		return err
	}
	decompressor, err := gzip.NewReader(s.reader)
	if err != nil {
		return err
	}
	s.reader, s.file = bufio.NewReaderSize(decompressor, 64<<10), nil
	return nil
}

// decodeText inserts a decoder for s.Encoding or the byte-order mark. UTF-8 passes through, and validateText validates
// it.
func (s *source) decodeText() (err error) {
	var decoder transform.Transformer = transform.Nop
	if s.Encoding != "" {
		encoding, err := htmlindex.Get(s.Encoding)
		if err != nil {
			return fmt.Errorf("unknown encoding %q; use a name such as utf-8, windows-1252, utf-16le or shift_jis", s.Encoding)
		}
		if s.isTranscoded = encoding != unicode.UTF8; s.isTranscoded {
			decoder = encoding.NewDecoder()
		}
	}
	text := bufio.NewReader(transform.NewReader(s.reader, unicode.BOMOverride(decoder)))
	s.reader = bufio.NewReaderSize(eofMarkerTrimmer{text}, sniffBytes)
	s.head, err = s.peek(sniffBytes)
	return err
}

// An eofMarkerTrimmer removes a final Ctrl-Z, which would become part of the last value if no line ending preceded it.
type eofMarkerTrimmer struct{ text *bufio.Reader }

func (u eofMarkerTrimmer) Read(p []byte) (int, error) {
	n, err := u.text.Read(p)
	if n > 0 && p[n-1] == scan.EOFMarker {
		if _, err := u.text.Peek(1); errors.Is(err, io.EOF) {
			return n - 1, err
		}
	}
	return n, err
}

// validateText returns the row's parse error or encoding error, or nil.
func (s *source) validateText(row *cell.Row) error {
	switch {
	case row.Err != nil:
		return s.addQuoteAdvice(row)
	case !s.isKnownUTF8 && !utf8.Valid(row.Raw):
		return fmt.Errorf("the text is not valid UTF-8; name the file's encoding, as in %s", s.formatSetting(SettingEncoding, "windows-1252"))
	case s.isTranscoded && bytes.ContainsRune(row.Raw, utf8.RuneError):
		return fmt.Errorf("the text is not valid %s; name the file's true encoding with %s", s.Encoding, s.formatSetting(SettingEncoding, "NAME"))
	}
	return nil
}

// addQuoteAdvice returns row.Err, with the setting that resolves it if it concerns quotes.
func (s *source) addQuoteAdvice(row *cell.Row) error {
	isOpenQuote := errors.Is(row.Err, scan.ErrOpenQuote)
	switch {
	case errors.Is(row.Err, scan.ErrBackslashQuote), isOpenQuote && s.Escape == "" && bytes.Contains(row.Raw, []byte(`\"`)):
		return fmt.Errorf(`%w; if \" is a quote, set %s`, row.Err, s.formatSetting(SettingEscape, escapeBackslash))
	case isOpenQuote:
		return fmt.Errorf("%w; if quotes are ordinary text, set %s", row.Err, s.formatSetting(SettingQuote, quoteNone))
	}
	return row.Err
}

func (s *source) isAtLimit() bool { return s.Limit > 0 && s.rowCount >= s.Limit }

func (s *source) newRowError(line int64, raw []byte, cause error) *RowError {
	return &RowError{File: s.name, Line: line, Raw: truncateText(raw, maxRawBytes), Err: cause}
}

// wrapFatalError adds the file name and line number to an error that ends reading. It returns io.EOF unchanged.
func (s *source) wrapFatalError(err error) error {
	var fatalErr *cell.FatalError
	switch {
	case errors.Is(err, io.EOF):
		return io.EOF
	case errors.As(err, &fatalErr):
		return fmt.Errorf("%s:%d: %w", s.name, fatalErr.Line, fatalErr.Err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%s: the file is truncated: %w", s.name, err)
	}
	return fmt.Errorf("%s: %w", s.name, err)
}

// recordAssumption records a detected setting, for the warning that lists them.
func (s *source) recordAssumption(setting Setting, value string) {
	if text := s.formatSetting(setting, quoteValue(value)); text != "" {
		s.assumptions = append(s.assumptions, text)
	}
}

// quoteValue quotes a setting's value for a shell, unless it is one word.
func quoteValue(value string) string {
	if value == "" || strings.ContainsFunc(value, func(r rune) bool { return !isWordRune(r) }) {
		return "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
	}
	return value
}

func isWordRune(r rune) bool {
	return r == '_' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}

func (s *source) warnf(format string, args ...any) {
	if s.OnWarning != nil {
		s.OnWarning(s.name + ": " + fmt.Sprintf(format, args...))
	}
}

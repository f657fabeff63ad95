package xlsx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/tdewolff/parse/v2"
	"github.com/tdewolff/parse/v2/xml"

	"github.com/sluice/sluice/internal/data/table/cell"
)

const (
	xmlWindowBytes = 128 << 10
	maxTokenBytes  = 8 * cell.MaxRowBytes
	maxXMLDepth    = 100
	maxAttributes  = 1000
)

// An xmlWalker iterates over the elements of one XML part without allocating.
//
// Its lexer requires its input in memory, so the walker passes it a window of the stream, and restarts a token that
// reaches the window's end. Like bufio.Scanner, it stops at the first error and stores it in err.
type xmlWalker struct {
	reader io.Reader
	window []byte
	isEOF  bool
	input  *parse.Input
	lexer  *xml.Lexer
	err    error

	name          []byte // of the current element, without its namespace prefix
	attributes    []attribute
	isSelfClosing bool // of the current element

	openNames       []byte // the names of the open elements, concatenated
	openNameOffsets []int  // of each name in openNames
}

type attribute struct{ name, value []byte }

func newXMLWalker(r io.Reader) *xmlWalker {
	w := &xmlWalker{reader: r}
	w.refillWindow(0)
	return w
}

func (w *xmlWalker) getDepth() int { return len(w.openNameOffsets) }

// enterNextChild enters the next child of the open element at depth, skipping the rest of the previous child. It
// returns false at the end of that element.
func (w *xmlWalker) enterNextChild(depth int) bool {
	for w.err == nil && w.getDepth() >= depth {
		if token, _ := w.nextToken(); token == xml.StartTagToken && w.getDepth() == depth+1 {
			return true
		}
	}
	return false
}

// readToEnd consumes the rest of the part, so that archive/zip verifies its checksum.
func (w *xmlWalker) readToEnd() error {
	for w.enterNextChild(1) {
		continue
	}
	if w.err == nil && !w.isEOF {
		_, w.err = io.Copy(io.Discard, w.reader)
	}
	return w.err
}

func (w *xmlWalker) isElement(name string) bool { return string(w.name) == name }

// getRawAttribute returns an attribute of the current element without unescaping it.
func (w *xmlWalker) getRawAttribute(name string) []byte {
	for _, a := range w.attributes {
		if string(a.name) == name {
			return a.value
		}
	}
	return nil
}

func (w *xmlWalker) getAttribute(name string) string {
	return string(w.unescape(nil, w.getRawAttribute(name)))
}

// appendText appends the text of the current element, and consumes its end tag. It stops appending after
// cell.MaxRowBytes.
func (w *xmlWalker) appendText(dst []byte) []byte {
	for depth, start := w.getDepth(), len(dst); w.err == nil && w.getDepth() >= depth; {
		switch token, text := w.nextToken(); {
		case len(dst)-start > cell.MaxRowBytes:
		case token == xml.TextToken:
			dst = w.unescape(dst, text)
		case token == xml.CDATAToken:
			dst = append(dst, text...)
		}
	}
	return dst
}

// nextToken reads one complete tag or text node.
func (w *xmlWalker) nextToken() (xml.TokenType, []byte) {
	if w.isSelfClosing {
		w.isSelfClosing = false
		w.popElement()
		return xml.EndTagToken, nil
	}
	for w.err == nil {
		start := w.input.Offset()
		token, markup := w.lexer.Next()
		text, last := w.lexer.Text(), token
		if token == xml.StartTagToken || token == xml.StartTagPIToken {
			last = w.readAttributes()
		}
		switch {
		case w.input.Offset() >= len(w.window) && !w.isEOF:
			w.refillWindow(start)
			continue
		case last == xml.ErrorToken, token == xml.EndTagToken && markup[len(markup)-1] != '>':
			w.setError("its XML is truncated or malformed")
		case token == xml.StartTagToken:
			w.pushElement(text, last == xml.StartTagCloseVoidToken)
		case token == xml.EndTagToken:
			if w.getDepth() == 0 || !bytes.Equal(text, w.openNames[w.openNameOffsets[w.getDepth()-1]:]) {
				w.setError("its XML closes <%.40s>, which is not open", text)
				continue
			}
			w.popElement()
		}
		return token, text
	}
	return xml.ErrorToken, nil
}

// readAttributes returns the token that ended the tag.
func (w *xmlWalker) readAttributes() xml.TokenType {
	for w.attributes = w.attributes[:0]; len(w.attributes) < maxAttributes; {
		if token, _ := w.lexer.Next(); token != xml.AttributeToken {
			return token
		}
		if value := w.lexer.AttrVal(); len(value) >= 2 {
			w.attributes = append(w.attributes, attribute{getLocalName(w.lexer.Text()), value[1 : len(value)-1]})
		}
	}
	return xml.ErrorToken
}

func (w *xmlWalker) pushElement(name []byte, isSelfClosing bool) {
	if w.getDepth() == maxXMLDepth || len(w.openNames) > cell.MaxRowBytes {
		w.setError("its XML is nested past the limit of %d levels", maxXMLDepth)
	}
	w.name, w.isSelfClosing = getLocalName(name), isSelfClosing
	w.openNameOffsets = append(w.openNameOffsets, len(w.openNames))
	w.openNames = append(w.openNames, name...)
}

func (w *xmlWalker) popElement() {
	last := w.getDepth() - 1
	w.openNames, w.openNameOffsets = w.openNames[:w.openNameOffsets[last]], w.openNameOffsets[:last]
}

// refillWindow discards the bytes before start, and reads more input.
func (w *xmlWalker) refillWindow(start int) {
	retainedBytes := copy(w.window, w.window[start:])
	if retainedBytes > maxTokenBytes {
		w.setError("it has a tag or text longer than the limit of %d MiB", maxTokenBytes>>20)
		return
	}
	size := max(xmlWindowBytes, 2*retainedBytes)
	w.window = slices.Grow(w.window[:retainedBytes], size+1-retainedBytes) // the lexer appends a NUL
	for len(w.window) < size && !w.isEOF && w.err == nil {
		n, err := w.reader.Read(w.window[len(w.window):size])
		w.window = w.window[:len(w.window)+n]
		if w.isEOF = errors.Is(err, io.EOF); !w.isEOF {
			w.err = err
		}
	}
	w.input = parse.NewInputBytes(w.window)
	w.lexer = xml.NewLexer(w.input)
}

func (w *xmlWalker) setError(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf(format, args...)
	}
}

func getLocalName(name []byte) []byte {
	for i, b := range name {
		if b == ':' {
			return name[i+1:]
		}
	}
	return name
}

var entities = map[string]rune{"amp": '&', "lt": '<', "gt": '>', "quot": '"', "apos": '\''}

// unescape appends text with its entities replaced and its line ends as LF.
func (w *xmlWalker) unescape(dst, text []byte) []byte {
	start := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\r':
			dst, start = append(dst, text[start:i]...), i+1
			if start == len(text) || text[start] != '\n' {
				dst = append(dst, '\n')
			}
		case '&':
			name, _, isTerminated := bytes.Cut(text[i+1:], []byte(";"))
			r, isValid := decodeEntity(name)
			if !isTerminated || !isValid {
				w.setError("its XML has the unknown entity &%.12s", name)
				return dst
			}
			dst = utf8.AppendRune(append(dst, text[start:i]...), r)
			i += len(name) + 1
			start = i + 1
		}
	}
	return append(dst, text[start:]...)
}

func decodeEntity(name []byte) (rune, bool) {
	digits, isNumeric := bytes.CutPrefix(name, []byte("#"))
	if !isNumeric {
		r, isValid := entities[string(name)]
		return r, isValid
	}
	base := 10
	if hex, isHex := bytes.CutPrefix(digits, []byte("x")); isHex {
		digits, base = hex, 16
	}
	n, err := strconv.ParseInt(string(digits), base, 32)
	return rune(n), err == nil && utf8.ValidRune(rune(n))
}

// appendString appends the text of a string item: its runs, excluding the phonetic annotations of Japanese workbooks.
func (w *xmlWalker) appendString(dst []byte) []byte {
	start := len(dst)
	for itemDepth := w.getDepth(); w.enterNextChild(itemDepth) && len(dst)-start <= cell.MaxRowBytes; {
		switch {
		case w.isElement("t"):
			dst = w.appendText(dst)
		case w.isElement("r"):
			for w.enterNextChild(itemDepth+1) && len(dst)-start <= cell.MaxRowBytes {
				if w.isElement("t") {
					dst = w.appendText(dst)
				}
			}
		}
	}
	return dst[:start+len(decodeEscapes(dst[start:]))]
}

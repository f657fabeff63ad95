package formula

import (
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
)

// Indexes and lengths in this file count characters, from 0.

func newStringOperation(f func(a, b string) string) operation {
	return func(_ *Row, _ *position, a, b, _ Value) Value { return Text(f(a.text, b.text)) }
}

// newCaseOperation toggles the case of the ASCII letters from first to last. Non-ASCII text uses convertUnicode.
func newCaseOperation(first, last byte, convertUnicode func(string) string) operation {
	var caseTable [256]byte
	for c := range caseTable {
		if caseTable[c] = byte(c); first <= byte(c) && byte(c) <= last {
			caseTable[c] ^= 0x20
		}
	}
	return func(r *Row, pos *position, v, _, _ Value) Value {
		if !r.reserveScratch(pos, len(v.text)) {
			return Value{}
		}
		text, start := v.text, len(r.scratch)
		out := slices.Grow(r.scratch, len(text))[:start+len(text)]
		letters, allBits := out[start:][:len(text)], byte(0)
		for i := range len(text) {
			letters[i], allBits = caseTable[text[i]], allBits|text[i]
		}
		if allBits >= utf8.RuneSelf {
			out = append(out[:start], convertUnicode(text)...)
		}
		return r.commitScratch(out)
	}
}

func trimString(r *Row, pos *position, v, cutset, _ Value) Value {
	if cutset.typ == Null {
		return Text(strings.TrimSpace(v.text))
	}
	if !r.consumeWorkBudget(pos, len(v.text)*len(cutset.text)) {
		return Value{}
	}
	return Text(strings.Trim(v.text, cutset.text))
}

// extractURLHost returns the lower-case host name of an absolute URL, without its port, or null if it has none.
func extractURLHost(r *Row, pos *position, v, _, _ Value) Value {
	if !r.consumeWorkBudget(pos, len(v.text)) {
		return Value{}
	}
	// Only the authority is parsed, so that an invalid escape in the path does not matter.
	scheme, rest, _ := strings.Cut(strings.TrimSpace(v.text), "//")
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		rest = rest[:end]
	}
	parsed, err := url.Parse(scheme + "//" + rest)
	if err != nil || parsed.Hostname() == "" {
		return Value{}
	}
	return Text(strings.ToLower(parsed.Hostname()))
}

// findByteOffset returns the byte offset of the character at index. A negative index counts from the end.
func findByteOffset(text string, index int) int {
	if index < 0 {
		index = max(0, index+utf8.RuneCountInString(text))
	}
	for offset := range text {
		if index == 0 {
			return offset
		}
		index--
	}
	return len(text)
}

func takePrefix(_ *Row, _ *position, v, n, _ Value) Value {
	return Text(v.text[:findByteOffset(v.text, max(0, n.clampToInt()))])
}

func takeSuffix(_ *Row, _ *position, v, n, _ Value) Value {
	if n.clampToInt() <= 0 {
		return Text("")
	}
	return Text(v.text[findByteOffset(v.text, -n.clampToInt()):])
}

func (c *compiler) compileSlice(pos *position, n *ast.SliceNode) *node {
	compileBound := func(n ast.Node, defaultIndex int64) *node {
		if n == nil {
			return newConstant(pos, Int(defaultIndex))
		}
		return c.coerceNode(c.compileNode(n), Integer)
	}
	return c.compileOperation(pos, String, func(_ *Row, _ *position, v, from, to Value) Value {
		start := findByteOffset(v.text, from.clampToInt())
		return Text(v.text[start:max(start, findByteOffset(v.text, to.clampToInt()))])
	}, c.coerceNode(c.compileNode(n.Node), String), compileBound(n.From, 0), compileBound(n.To, maxWorkBytes))
}

func (c *compiler) compileLen(pos *position, args []*node) *node {
	return c.compileOperation(pos, Integer, func(r *Row, _ *position, v, _, _ Value) Value {
		if v.typ != String && v.typ != Array && v.typ != Object {
			v = r.commitScratch(v.AppendText(r.scratch))
		}
		return Int(int64(v.Len()))
	}, args...)
}

func newPadOperation(isLeft bool) operation {
	return func(r *Row, pos *position, v, width, padding Value) Value {
		if padding.typ == Null {
			padding = Text(" ")
		}
		if padding.Len() != 1 {
			return r.rejectValue(pos, padding, "one character")
		}
		padCount := width.clampToInt() - v.Len()
		if padCount <= 0 {
			return v
		}
		if !r.reserveScratch(pos, len(v.text)+padCount*len(padding.text)) {
			return Value{}
		}
		prefix, suffix := v.text, ""
		if isLeft {
			prefix, suffix = suffix, prefix
		}
		out := r.scratch
		out = append(out, prefix...)
		for range padCount {
			out = append(out, padding.text...)
		}
		return r.commitScratch(append(out, suffix...))
	}
}

func replaceSubstrings(r *Row, pos *position, v, old, replacement Value) Value {
	matchCount := strings.Count(v.text, old.text)
	if matchCount == 0 || old.text == "" {
		return v
	}
	if !r.reserveScratch(pos, len(v.text)+matchCount*(len(replacement.text)-len(old.text))) {
		return Value{}
	}
	out, rest := r.scratch, v.text
	for range matchCount {
		var before string
		before, rest, _ = strings.Cut(rest, old.text)
		out = append(append(out, before...), replacement.text...)
	}
	return r.commitScratch(append(out, rest...))
}

func findSubstring(_ *Row, _ *position, v, substring, _ Value) Value {
	before, _, found := strings.Cut(v.text, substring.text)
	if !found {
		return Int(-1)
	}
	return Int(int64(utf8.RuneCountInString(before)))
}

func splitString(r *Row, pos *position, v, separator, _ Value) Value {
	if !r.reserveScratch(pos, len(v.text)+3*strings.Count(v.text, separator.text)) {
		return Value{}
	}
	out := r.scratch
	out = append(out, '[')
	for part := range strings.SplitSeq(v.text, separator.text) {
		if len(out) > len(r.scratch)+1 {
			out = append(out, ',')
		}
		out = Text(part).AppendJSON(out)
	}
	parts := r.commitScratch(append(out, ']'))
	parts.typ = Array
	return parts
}

// compileExtract evaluates to the first group of the first match, or to the full match if the pattern has no group.
func (c *compiler) compileExtract(pos *position, args []*node) *node {
	re, costPerByte := c.compileRegexp(args[1])
	group := min(1, re.NumSubexp())
	return c.compileOperation(pos, String, func(r *Row, pos *position, v, _, _ Value) Value {
		if r.consumeWorkBudget(pos, costPerByte*len(v.text)) {
			if match := re.FindStringSubmatch(v.text); match != nil {
				return Text(match[group])
			}
		}
		return Value{}
	}, c.coerceNode(args[0], String))
}

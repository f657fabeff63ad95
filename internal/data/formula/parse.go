package formula

import (
	"errors"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/parser/lexer"
)

// parseSource returns expr's syntax tree, whose locations are character offsets.
func parseSource(source string) (ast.Node, error) {
	if strings.TrimSpace(source) == "" {
		return nil, newErrorAt(source, 0, "the formula is empty")
	}
	tree, err := parser.Parse(source)
	var syntaxErr *file.Error
	if errors.As(err, &syntaxErr) && strings.HasPrefix(syntaxErr.Message, "invalid integer literal") {
		tree, err = parser.Parse(maskLongIntegers(source))
	}
	if err == nil {
		return tree.Node, checkLineComments(source)
	} else if !errors.As(err, &syntaxErr) {
		return nil, err
	}
	message := strings.TrimSuffix(syntaxErr.Message, ".")
	switch message {
	case `unexpected token Operator("=")`:
		message = "unexpected =; equality is written =="
	case "invalid char escape":
		message = "invalid escape sequence; double the backslash, or put the text in backquotes, as in `\\d+`"
	case "unexpected token EOF":
		message = "unexpected end of input"
	case `unexpected token Identifier("AND")`, `unexpected token Identifier("OR")`, `unexpected token Identifier("IN")`:
		message += "; operators are written in lower case"
	default:
		if strings.HasPrefix(message, "unexpected token Identifier") {
			message += `; put text in quotes, and write a name with spaces as field("Customer ID")`
		}
	}
	return nil, newErrorAt(source, syntaxErr.From, message)
}

// maskLongIntegers rewrites integers that overflow expr's int64 as floats of the same length. The compiler reads each
// float's digits from the original source.
func maskLongIntegers(source string) string {
	tokens, _ := lexer.Lex(file.NewSource(source))
	runes := []rune(source)
	for _, token := range tokens {
		if token.Kind != lexer.Number || strings.Trim(token.Value, "0123456789_") != "" {
			continue
		}
		if _, err := strconv.ParseInt(strings.ReplaceAll(token.Value, "_", ""), 10, 64); errors.Is(err, strconv.ErrRange) {
			runes[token.From+1] = '.'
		}
	}
	return string(runes)
}

// getTokenText returns the source text of a single-token node.
func (c *compiler) getTokenText(n ast.Node) string {
	if c.runes == nil {
		c.runes = []rune(c.source)
	}
	return string(c.runes[n.Location().From:n.Location().To])
}

package formula

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser/lexer"
)

// This file rejects valid expr syntax that users of other languages would expect to mean something else.

// lineCommentStart matches the text between two tokens up to a // that is outside a block comment.
var lineCommentStart = regexp.MustCompile(`^(?:[^/]|/\*(?:[^*]|\*+[^*/])*\*+/)*//`)

// checkLineComments rejects //, which is floor division in Python and starts a comment in expr.
func checkLineComments(source string) error {
	if !strings.Contains(source, "//") {
		return nil
	}
	tokens, _ := lexer.Lex(file.NewSource(source)) // the parser has accepted source
	runes, gapStart := []rune(source), 0
	for _, token := range tokens {
		gapEnd := token.From
		if token.Kind == lexer.EOF {
			gapEnd = len(runes)
		}
		if match := lineCommentStart.FindString(string(runes[min(gapStart, gapEnd):gapEnd])); match != "" {
			return newErrorAt(source, gapStart+utf8.RuneCountInString(match)-len("//"),
				"// is not an operator; write floor(a / b) for integer division, or /* text */ for a comment")
		}
		gapStart = token.To
	}
	return nil
}

var predicateOperators = []string{"==", "!=", "<", "<=", ">", ">=", "in", "startsWith", "endsWith", "contains", "matches"}

// checkNegatedOperand rejects `!a OPERATOR b`, in which ! applies to a alone. It accepts
// `(!a) OPERATOR b`, and equality with a boolean, for which both groupings have the same value.
func (c *compiler) checkNegatedOperand(n *ast.BinaryNode) {
	negation, isUnary := n.Left.(*ast.UnaryNode)
	if !isUnary || negation.Operator != "!" && negation.Operator != "not" || !slices.Contains(predicateOperators, n.Operator) {
		return
	}
	start := negation.Location().From
	isInfix := start >= negation.Node.Location().From // as in `a not in b`
	if isInfix || c.closesOuterBracket(start, n.Location().From) {
		return
	}
	raiseError := c.raiseError
	if n.Operator == "==" || n.Operator == "!=" {
		if c.compileNode(n.Right).typ == Boolean {
			return
		}
		raiseError = c.raiseTypeError
	}
	name := "a"
	if identifier, ok := negation.Node.(*ast.IdentifierNode); ok {
		name = identifier.Value
	}
	operand := "b"
	if _, isLiteral := n.Right.(*ast.StringNode); isLiteral {
		operand = c.getTokenText(n.Right)
	}
	raiseError(&position{c.source, start}, "%[1]s applies only to the value after it, not to the result of %[2]s; write !(%[3]s %[2]s %[4]s)",
		negation.Operator, n.Operator, name, operand)
}

// closesOuterBracket reports whether the tokens between two character offsets close a bracket that they do not open.
func (c *compiler) closesOuterBracket(start, end int) bool {
	if c.tokens == nil {
		c.tokens, _ = lexer.Lex(file.NewSource(c.source)) // the parser has accepted c.source
	}
	depth := 0
	for _, token := range c.tokens {
		switch {
		case token.From >= end:
			return false
		case token.From < start:
		case token.Is(lexer.Bracket, "("):
			depth++
		case token.Is(lexer.Bracket, ")"):
			if depth--; depth < 0 {
				return true
			}
		}
	}
	return false
}

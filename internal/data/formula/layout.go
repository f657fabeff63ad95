package formula

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Layout is a strptime-style format, such as %d/%m/%Y. The strptime libraries normalize 31 February to March, and
// time.Parse cannot escape literal text.
type Layout struct {
	elements []layoutElement
}

// A layoutElement is a directive, or a literal byte if verb is 0.
type layoutElement struct {
	verb, literal byte
	isUnpadded    bool // written without a leading zero
	isFixedWidth  bool // adjacent to another numeric directive, so it has a fixed width
}

const (
	numericVerbs       = "YymdHIMSf"
	allVerbs           = numericVerbs + "bBaApz"
	dateAndOffsetVerbs = "YymbBdaAz"
)

var shorthandReplacer = strings.NewReplacer("%%", "%%", "%F", "%Y-%m-%d", "%T", "%H:%M:%S", "%e", "%-d")

// ParseLayout compiles a format.
func ParseLayout(format string) (*Layout, error) {
	var elements []layoutElement
	for s := shorthandReplacer.Replace(format); s != ""; s = s[1:] {
		if s[0] != '%' {
			elements = append(elements, layoutElement{literal: s[0]})
			continue
		}
		var element layoutElement
		s, element.isUnpadded = strings.CutPrefix(s[1:], "-")
		switch {
		case strings.HasPrefix(s, "%"):
			element.literal = '%'
		case s != "" && strings.IndexByte(allVerbs, s[0]) >= 0:
			element.verb = s[0]
		default:
			return nil, fmt.Errorf("the format %s has an unknown directive; use %%Y %%y %%m %%b %%B %%d %%a %%A %%H %%I %%p %%M %%S %%f or %%z", Quote(format))
		}
		if last := len(elements) - 1; last >= 0 && element.hasVerbIn(numericVerbs) && elements[last].hasVerbIn(numericVerbs) {
			element.isFixedWidth, elements[last].isFixedWidth = true, true
		}
		elements = append(elements, element)
	}
	l := &Layout{elements}
	if !l.hasAnyVerb(allVerbs) {
		return nil, fmt.Errorf("the format %s has no directive; write it like %%d/%%m/%%Y or %%H:%%M:%%S", Quote(format))
	}
	return l, nil
}

func (e layoutElement) hasVerbIn(verbs string) bool { return strings.IndexByte(verbs, e.verb) >= 0 }

func (l *Layout) hasAnyVerb(verbs string) bool {
	return slices.ContainsFunc(l.elements, func(e layoutElement) bool { return e.hasVerbIn(verbs) })
}

// CheckType returns an error unless the layout has the directives needed to parse a value of type t.
func (l *Layout) CheckType(t Type) error {
	switch {
	case t == Time && (!l.hasAnyVerb("HI") || l.hasAnyVerb(dateAndOffsetVerbs)):
		return errors.New("the format of a time needs an hour, and takes no date or offset")
	case t != Time && (!l.hasAnyVerb("Yy") || !l.hasAnyVerb("mbB") || !l.hasAnyVerb("d")):
		return fmt.Errorf("the format of %s needs a year (%%Y), a month (%%m) and a day (%%d)", t.Describe())
	case l.hasAnyVerb("I") != l.hasAnyVerb("p"):
		return errors.New("%I and %p must be used together; the hour of a 24-hour clock is %H")
	}
	return nil
}

// Scan reports whether text matches the layout, and stores the parsed components in c.
func (l *Layout) Scan(text string, c *CivilTime) bool {
	for i, element := range l.elements {
		ok, minDigits := false, 1
		if element.isFixedWidth {
			minDigits = 2
		}
		switch element.verb {
		case 0:
			if ok = text != "" && text[0] == element.literal; ok {
				text = text[1:]
			}
			if element.literal == ' ' && i+1 < len(l.elements) && l.elements[i+1].verb != 0 {
				text = strings.TrimLeft(text, " ") // as in "Jan  2"
			}
		case 'Y':
			text, ok = scanInt(text, 4, 4, &c.year)
		case 'y':
			text, ok = scanInt(text, 2, 2, &c.year)
			c.year = 1969 + (c.year+31)%100 // the POSIX pivot year
		case 'm':
			text, ok = scanInt(text, minDigits, 2, &c.month)
		case 'd':
			text, ok = scanInt(text, minDigits, 2, &c.day)
		case 'H', 'I':
			text, ok = scanInt(text, minDigits, 2, &c.hour)
		case 'M':
			text, ok = scanInt(text, minDigits, 2, &c.minute)
		case 'S':
			text, ok = scanInt(text, minDigits, 2, &c.second)
		case 'f':
			text, ok = c.scanFraction(text)
		case 'p':
			text, ok = c.scanMeridiem(text)
		case 'z':
			text, ok = c.scanOffset(text)
		case 'b', 'B':
			text, c.month, ok = scanName[time.Month](text, 1, 12)
		case 'a', 'A':
			text, _, ok = scanName[time.Weekday](text, 0, 6)
		}
		if !ok {
			return false
		}
	}
	return text == ""
}

// scanName parses the English name of a month or weekday, in full or as three letters.
func scanName[T interface {
	~int
	fmt.Stringer
}](text string, first, last T) (string, int, bool) {
	for n := first; n <= last; n++ {
		if name := n.String(); hasPrefixFold(text, name) {
			return text[len(name):], int(n), true
		} else if hasPrefixFold(text, name[:3]) {
			return text[3:], int(n), true
		}
	}
	return text, 0, false
}

// Append formats a Date, Time or DateTime at its own UTC offset.
func (l *Layout) Append(dst []byte, v Value) []byte {
	year, month, day := v.getLocalDate()
	second := int(v.getSecondOfDay())
	for _, element := range l.elements {
		switch element.verb {
		case 0:
			dst = append(dst, element.literal)
		case 'Y':
			dst = appendYear(dst, year)
		case 'y':
			dst = appendTwoDigits(dst, year%100)
		case 'm':
			dst = element.appendNumber(dst, month)
		case 'd':
			dst = element.appendNumber(dst, day)
		case 'H':
			dst = element.appendNumber(dst, second/3600)
		case 'I':
			dst = element.appendNumber(dst, (second/3600+11)%12+1)
		case 'M':
			dst = element.appendNumber(dst, second/60%60)
		case 'S':
			dst = element.appendNumber(dst, second%60)
		case 'f':
			dst = appendFraction(dst, v.nanos, 6)
		case 'p':
			dst = append(dst, "AP"[second/(12*3600)], 'M')
		case 'z':
			dst = appendOffset(dst, v.getOffsetMinutes(), "")
		case 'b':
			dst = append(dst, time.Month(month).String()[:3]...)
		case 'B':
			dst = append(dst, time.Month(month).String()...)
		case 'a':
			dst = append(dst, v.getLocalTime().Weekday().String()[:3]...)
		case 'A':
			dst = append(dst, v.getLocalTime().Weekday().String()...)
		}
	}
	return dst
}

func (e layoutElement) appendNumber(dst []byte, n int) []byte {
	if e.isUnpadded && !e.isFixedWidth && n < 10 {
		return append(dst, byte('0'+n))
	}
	return appendTwoDigits(dst, n)
}

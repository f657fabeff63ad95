package schema

import (
	"regexp"
	"strings"

	"golang.org/x/text/currency"
)

// unitPattern matches a percent sign, a currency symbol with an optional country prefix (R$, US$),
// or a common abbreviation. It excludes other letters, because 5k and 100 CR are not 5 and 100.
var unitPattern = regexp.MustCompile(`^(%|[A-Z]{0,3}\p{Sc}|[Kk]r\.?|S?Fr\.|Rs\.?|Rp|zł|Kč|Ft|lei|円|元)$`)

// numberAffixPattern splits text into a prefix, the digits with their separators, and a suffix.
var numberAffixPattern = regexp.MustCompile(`^((?:\D*\pL\.)?\D*?)([.,]?\d(?:.*\d)?)(\D*)$`)

// stripNumberAffixes rewrites an accounting negative, 5.00- or (5.00), with a leading minus sign,
// and removes one currency or percent sign. ok is false if text has any other prefix or suffix.
func stripNumberAffixes(text string) (number string, hasUnit, ok bool) {
	parts := numberAffixPattern.FindStringSubmatch(text)
	if parts == nil {
		return "", false, false
	}
	const signsAndSpaces = "()+-− \u00a0\u202f\u2009"
	var signs [2]string
	for i, affix := range [...]string{parts[1], parts[3]} {
		unit := strings.Trim(affix, signsAndSpaces)
		if unit != "" {
			if hasUnit || !isUnit(unit) {
				return "", false, false
			}
			hasUnit = true
		}
		signs[i] = strings.Join(strings.Fields(strings.Replace(affix, unit, "", 1)), "")
	}
	switch signs {
	case [2]string{"-", ""}, [2]string{"−", ""}, [2]string{"", "-"}, [2]string{"", "−"}, [2]string{"(", ")"}:
		return "-" + parts[2], hasUnit, true
	case [2]string{}, [2]string{"+", ""}:
		return parts[2], hasUnit, true
	}
	return "", false, false
}

func isUnit(text string) bool {
	_, err := currency.ParseISO(text)
	return err == nil && text == strings.ToUpper(text) || unitPattern.MatchString(text)
}

package sqlwriter

import (
	"regexp"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

// valueKinds is a set of kinds of JSON value. SQL NULL has no kind, because every column can hold it.
type valueKinds uint16

const (
	kindString       valueKinds = 1 << iota
	kindNumericText             // a string that SQLite's numeric affinity would change, such as "007"
	kindBoolean                 // true or false
	kindSmallInteger            // exact both as an int64 and as a float64
	kindLargeInteger            // exact only as an int64
	kindFloat                   // exact only as a float64
	kindWideNumber              // exact as neither
	kindDocument                // an object, an array or sqltable.JSONNull
	kindWideDocument            // an object or an array that contains a kindWideNumber

	integerKinds  = kindSmallInteger | kindLargeInteger
	floatKinds    = kindSmallInteger | kindFloat
	numberKinds   = integerKinds | floatKinds | kindWideNumber
	documentKinds = kindDocument | kindWideDocument
	allKinds      = ^valueKinds(0)
)

// maxSmallInteger is the largest magnitude of a kindSmallInteger.
const maxSmallInteger = 1 << 53

// fieldKinds describes the values of one field.
type fieldKinds struct {
	exact valueKinds
	// coerced counts a string such as "10" or "true" as that number or boolean, because a column of that type preserves its text.
	coerced valueKinds
}

var canonicalScalarPattern = regexp.MustCompile(`^(true|false|0|-?[1-9]\d*|-?(0|[1-9]\d*)\.\d+)$`)

func (k fieldKinds) addValue(value gjson.Result) fieldKinds {
	kind := classifyValue(value)
	k.exact |= kind
	const worstCase = kindString | kindNumericText
	switch {
	case kind != kindString || k.coerced&worstCase == worstCase:
	case value.Str == "" || value.Str[0] > '9' && value.Str != "true" && value.Str != "false": // avoids the patterns for most text
	case canonicalScalarPattern.MatchString(value.Str):
		kind = classifyValue(gjson.Parse(value.Str))
	case sqliteNumberPattern.MatchString(value.Str):
		kind = kindNumericText
	}
	k.coerced |= kind
	return k
}

func classifyValue(value gjson.Result) valueKinds {
	switch value.Type {
	case gjson.Null:
		if isMarked(value) {
			return kindDocument
		}
		return 0
	case gjson.String:
		return kindString
	case gjson.True, gjson.False:
		return kindBoolean
	case gjson.JSON:
		if findInexactNumber(value) != "" {
			return kindWideDocument
		}
		return kindDocument
	}
	number, err := parseMachineNumber(value.Raw)
	switch integer, isInteger := number.(int64); {
	case err != nil:
		return kindWideNumber
	case !isInteger:
		return kindFloat
	case integer < -maxSmallInteger || integer > maxSmallInteger:
		return kindLargeInteger
	}
	return kindSmallInteger
}

func (k valueKinds) isSubsetOf(allowed valueKinds) bool { return k != 0 && k&^allowed == 0 }

// getJSONColumnKinds returns the kinds that a JSON column stores exactly.
func getJSONColumnKinds(dialect sqltable.Dialect) valueKinds {
	switch dialect {
	case sqltable.MySQL:
		return allKinds &^ (kindWideNumber | kindWideDocument)
	case sqltable.SQLite:
		return allKinds &^ kindWideNumber
	}
	return allKinds
}

// selectType returns a type that stores all the kinds exactly. Only an input gets an integer
// column where a float column suffices, because integer results often become fractional later.
func (k valueKinds) selectType(dialect sqltable.Dialect, isInput bool) (valueType schema.Type, isFloat bool) {
	switch {
	case k.isSubsetOf(integerKinds) && isInput:
		return schema.Integer, false
	case k.isSubsetOf(floatKinds):
		return schema.Number, true
	case k.isSubsetOf(numberKinds) && dialect == sqltable.Postgres:
		return schema.Number, false
	case k.isSubsetOf(integerKinds):
		return schema.Integer, false
	case k == kindBoolean:
		return schema.Boolean, false
	case k&documentKinds != 0 && k.isSubsetOf(getJSONColumnKinds(dialect)):
		return schema.Object, false
	}
	return schema.String, false
}

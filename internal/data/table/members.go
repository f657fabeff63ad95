package table

import (
	"iter"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// A member is one field of a JSON object.
type member struct {
	name string
	json []byte
	cell cell.Cell
}

// iterateMembers yields the fields of a valid JSON object, in order.
// It uses gjson, because a jsontext.Decoder took 25% longer on a 110-byte record.
func iterateMembers(object []byte) iter.Seq[member] {
	return func(yield func(member) bool) {
		gjson.ParseBytes(object).ForEach(func(key, value gjson.Result) bool {
			text := object[value.Index:][:len(value.Raw)]
			return yield(member{name: key.Str, json: text, cell: convertJSONToCell(value, text)})
		})
	}
}

// convertJSONToCell returns the cell for a JSON value and its text.
func convertJSONToCell(value gjson.Result, text []byte) cell.Cell {
	switch value.Type {
	case gjson.Null:
		return cell.Cell{}
	case gjson.String:
		if len(value.Str) == len(text)-2 { // it has no escapes
			return cell.Cell{Kind: cell.Text, Text: text[1 : len(text)-1]}
		}
		return newTextCell(value.Str)
	case gjson.Number:
		return cell.Cell{Kind: cell.Number, Text: text}
	case gjson.JSON:
		return cell.Cell{Kind: cell.JSON, Text: text}
	default:
		return cell.Cell{Kind: cell.Bool, Text: text}
	}
}

func newTextCell(text string) cell.Cell { return cell.Cell{Kind: cell.Text, Text: []byte(text)} }

// appendKey starts the next field of an object that is being built.
func appendKey(object []byte, name string) []byte {
	if object[len(object)-1] != '{' {
		object = append(object, ',')
	}
	return append(cell.AppendString(object, []byte(name)), ':')
}

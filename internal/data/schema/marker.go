package schema

// ValueMarker follows a null or an array in a record that was read from a database, where JSON
// alone is ambiguous: it distinguishes the JSON value null from SQL NULL, and a dimension of an
// SQL array from an element that is a JSON array. It is whitespace, so JSON parsers ignore it.
const ValueMarker = '\t'

// IsValueMarker reports whether json[index], which is outside any string, is a ValueMarker rather than other whitespace.
func IsValueMarker(json []byte, index int) bool {
	return json[index] == ValueMarker && index > 0 && index+1 < len(json) &&
		(json[index-1] == 'l' || json[index-1] == ']') && (json[index+1] == ',' || json[index+1] == ']' || json[index+1] == '}')
}

package table

// A columnLookup maps column names to indexes. Records usually repeat one field order, so it tries the column after
// the previous match before the map.
type columnLookup struct {
	names       []string
	indexByName map[string]int
	nextIndex   int
}

func newColumnLookup(names []string) *columnLookup {
	p := &columnLookup{indexByName: make(map[string]int, len(names))}
	for _, name := range names {
		p.addColumn(name)
	}
	return p
}

func (p *columnLookup) addColumn(name string) int {
	p.indexByName[name], p.names = len(p.names), append(p.names, name)
	return len(p.names) - 1
}

func (p *columnLookup) findColumn(name string) (index int, found bool) {
	if index = p.nextIndex; index >= len(p.names) || p.names[index] != name {
		if index, found = p.indexByName[name]; !found {
			return 0, false
		}
	}
	p.nextIndex = index + 1
	return index, true
}

package lease

import "github.com/sluice/sluice/internal/protocol/chunk"

// eraseRecordData overwrites the copies of a deleted record's data that its Row does not hold:
// its items in the chunks of records, results and keys, and its error if that is a group's example.
// It reports freed bytes, which makes each node purge the old values from its files.
func (m *Machine) eraseRecordData(j *Job, row int64) {
	m.eraseChunkItem(j, recordChunkKind, row)
	m.eraseChunkItem(j, resultChunkKind, row)
	m.eraseChunkItem(j, keyChunkKind, row)
	for _, group := range m.ListErrorGroups(j) {
		if group.ExampleRow == row {
			group.Example = group.Cause
			m.writeMessage(j.encodeErrorGroupKey(group.Id), group)
		}
	}
}

// eraseChunkItem rewrites the chunk that contains erasedRow, if there is one, with that row's item empty.
func (m *Machine) eraseChunkItem(j *Job, kind byte, erasedRow int64) {
	old := m.findChunk(j.Id, kind, erasedRow)
	// The cache may still hold a chunk that retention has deleted.
	if old == nil || old.Last <= j.DeletedThroughRow {
		return
	}
	var builder chunk.Builder
	for row := old.First; row <= old.Last; row++ {
		item, line := old.At(row)
		if row == erasedRow {
			m.events.FreedBytes += int64(len(item))
			item = nil
		}
		builder.Add(item, line)
	}
	m.kv.Set(encodeChunkKey(j.Id, kind, old.Last), builder.FinishUncompressed())
	m.chunkCache.removeChunk(j.Id, kind, old.Last)
}

package sqlwriter

import (
	"hash/maphash"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
)

// A rowFilter reports whether to write a row. It is called once for each, in order.
type rowFilter func(record *Record, values []gjson.Result) bool

func acceptAllRows(*Record, []gjson.Result) bool { return true }

// A keyTracker finds the records whose key a later record repeats. An upsert keeps the inputs of an
// existing row, so it would pair the first record with the last one's result. It keeps 8 bytes for each record.
type keyTracker struct {
	paths  []string // of the key's fields
	seed   maphash.Seed
	hashes []uint64
	key    []byte
}

func newKeyTracker(key []string) *keyTracker {
	tracker := &keyTracker{seed: maphash.MakeSeed()}
	for _, name := range key {
		tracker.paths = append(tracker.paths, gjson.Escape(name))
	}
	return tracker
}

// hashKey also stores the record's key in k.key.
func (k *keyTracker) hashKey(record *Record) uint64 {
	k.key = k.key[:0]
	for _, path := range k.paths {
		k.key = strconv.AppendQuote(k.key, getText(gjson.Get(record.JSON, path)))
	}
	return maphash.Bytes(k.seed, k.key)
}

func (k *keyTracker) addRecord(record *Record) { k.hashes = append(k.hashes, k.hashKey(record)) }

// buildFilter returns a filter that accepts the last record of each key, once all records have been added.
func (k *keyTracker) buildFilter(spooled *recordSpool) (rowFilter, error) {
	slices.Sort(k.hashes)
	isRepeated := map[uint64]bool{}
	for i := 1; i < len(k.hashes); i++ {
		if k.hashes[i] == k.hashes[i-1] {
			isRepeated[k.hashes[i]] = true
		}
	}
	if len(isRepeated) == 0 {
		return acceptAllRows, nil
	}
	lastRowByKey := map[string]int64{}
	for record, err := range spooled.readRecords {
		if err != nil {
			return nil, err
		}
		if isRepeated[k.hashKey(record)] {
			lastRowByKey[string(k.key)] = record.Row
		}
	}
	return func(record *Record, _ []gjson.Result) bool {
		return !isRepeated[k.hashKey(record)] || record.Row == lastRowByKey[string(k.key)]
	}, nil
}

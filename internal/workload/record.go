// Package workload is the benchmark workload: distinct JSON records of about 100 bytes are
// submitted, leased, handled and acknowledged. `sluice bench` runs it, and the peer
// benchmarks use the same records and the same verification.
package workload

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strconv"
)

const idPrefix = `{"id":`

// AppendRecord appends the record for id, which starts at 1. Its name, path and amount are
// pseudorandom, seeded by id, so it is reproducible and compresses no better than real data.
func AppendRecord(dst []byte, id int64) []byte {
	var random rand.PCG
	random.Seed(uint64(id), uint64(id))
	dst = strconv.AppendInt(append(dst, idPrefix...), id, 10)
	dst = appendHex(append(dst, `,"name":"`...), random.Uint64())
	dst = appendHex(append(dst, `","path":"/archive/audio/`...), random.Uint64())
	cents := random.Uint64() % 1_000_000
	dst = strconv.AppendUint(append(dst, `.wav","amount":`...), cents/100, 10)
	return append(dst, '.', '0'+byte(cents/10%10), '0'+byte(cents%10), '}')
}

func appendHex(dst []byte, value uint64) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], value)
	return hex.AppendEncode(dst, raw[:])
}

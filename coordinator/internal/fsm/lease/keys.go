package lease

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

// The key prefixes, each with the rest of its key and its value. All start with "l" or "r".
const (
	countersKey            = "lc" // → Counters
	queueSpecPrefix        = "lq" // queue → QueueSpec
	queueProgressPrefix    = "lQ" // queue → QueueProgress
	jobSpecPrefix          = "lj" // inverted job id, so that the newest sorts first → JobSpec
	jobProgressPrefix      = "lJ" // job id → JobProgress
	activeJobPrefix        = "la" // job id; the jobs that Open loads
	queueJobPrefix         = "lm" // queue, inverted job id
	leasePrefix            = "ll" // fence → Lease
	idempotencyPrefix      = "li" // queue, idempotency key → job id
	contentPrefix          = "lk" // queue, content key → job id
	uniqueValuePrefix      = "lu" // queue, digest of the value → job id, row
	partitionPrefix        = "lp" // queue, partition key → Partition
	blockedPartitionPrefix = "lb" // queue, partition key; the partitions with a blocking row
	partitionExpiryPrefix  = "le" // time, queue, partition key; the partitions without a job
	jobDataPrefix          = "r"  // job id, then one of the kinds below
)

// The kinds of a job's data. They share a prefix, so one range delete removes them all.
const (
	recordChunkKind  = 'c' // last row → chunk of records
	resultChunkKind  = 'd' // last row → chunk of the results of untracked rows
	trackedRowKind   = 'r' // row → Row
	readyQueueKind   = 'l' // ReadyQueue, sequence number → row, AdmittedThroughRow when it was enqueued
	timerKind        = 't' // Timer, time, row
	historyKind      = 'h' // row, attempt index → Attempt
	errorGroupKind   = 'g' // group id → ErrorGroup
	indexKind        = 'i' // index number, field value, row
	uniqueClaimKind  = 'u' // digest; the job's entries under uniqueValuePrefix
	contestedRowKind = 'x' // row; the rows of an upload that must claim their unique values at commit
	revokedRowsKind  = 'v' // → Part; the untracked rows that were leased when the job was cancelled

	// These exist only in a partitioned job.
	keyChunkKind    = 'k' // last row → chunk of partition keys
	consumedKind    = 'm' // page → bitmap
	backlogKind     = 'b' // partition key → Backlog
	backlogPageKind = 'p' // partition key, last row → BacklogPage
	backlogRowKind  = 'q' // partition key, position
)

func encodeQueueSpecKey(queue string) key     { return key(queueSpecPrefix).withString(queue) }
func encodeQueueProgressKey(queue string) key { return key(queueProgressPrefix).withString(queue) }
func encodeJobSpecKey(jobID uint64) key       { return key(jobSpecPrefix).withID(^jobID) }
func encodeJobProgressKey(jobID uint64) key   { return key(jobProgressPrefix).withID(jobID) }
func encodeActiveJobKey(jobID uint64) key     { return key(activeJobPrefix).withID(jobID) }
func encodeLeaseKey(fence uint64) key         { return key(leasePrefix).withID(fence) }

func encodeQueueJobKey(queue string, jobID uint64) key {
	return key(queueJobPrefix).withString(queue).withID(^jobID)
}

func encodeIdempotencyKey(queue, idempotencyKey string) key {
	return key(idempotencyPrefix).withString(queue).withString(idempotencyKey)
}

func encodeContentKey(queue, contentKey string) key {
	return key(contentPrefix).withString(queue).withString(contentKey)
}

func encodeUniqueValueKey(queue string, digest []byte) key {
	return key(uniqueValuePrefix).withString(queue).withBytes(digest)
}

func encodeDataPrefix(jobID uint64, kind byte) key {
	return append(key(jobDataPrefix).withID(jobID), kind)
}

func encodeChunkKey(jobID uint64, kind byte, lastRow int64) key {
	return encodeDataPrefix(jobID, kind).withNumber(lastRow)
}

func (j *Job) encodeRowKey(row int64) key {
	return encodeDataPrefix(j.Id, trackedRowKind).withNumber(row)
}

func (j *Job) encodeContestedRowKey(row int64) key {
	return encodeDataPrefix(j.Id, contestedRowKind).withNumber(row)
}

func (j *Job) encodeErrorGroupKey(groupID string) key {
	return encodeDataPrefix(j.Id, errorGroupKind).withString(groupID)
}

func (j *Job) encodeUniqueClaimKey(digest []byte) key {
	return encodeDataPrefix(j.Id, uniqueClaimKind).withBytes(digest)
}

func (j *Job) encodeReadyQueuePrefix(readyQueue leasepb.ReadyQueue) key {
	return encodeDataPrefix(j.Id, readyQueueKind).withByte(byte(readyQueue))
}

func (j *Job) encodeTimerPrefix(timer leasepb.Timer) key {
	return encodeDataPrefix(j.Id, timerKind).withByte(byte(timer))
}

func (j *Job) encodeHistoryPrefix(row int64) key {
	return encodeDataPrefix(j.Id, historyKind).withNumber(row)
}

func (j *Job) encodeIndexPrefix(indexNumber int) key {
	return encodeDataPrefix(j.Id, indexKind).withByte(byte(indexNumber))
}

// A key is a sequence of components in an order-preserving encoding. Each with method returns a new key.
type key []byte

func (k key) withBytes(b []byte) key  { return slices.Concat(k, b) }
func (k key) withByte(b byte) key     { return k.withBytes([]byte{b}) }
func (k key) withID(id uint64) key    { return binary.BigEndian.AppendUint64(slices.Clip(k), id) }
func (k key) withNumber(n int64) key  { return k.withID(uint64(max(n, 0))) }
func (k key) withString(s string) key { return append(k.withBytes([]byte(s)), 0) }

func (k key) decodeLastID() uint64    { return binary.BigEndian.Uint64(k[len(k)-8:]) }
func (k key) decodeLastNumber() int64 { return int64(k.decodeLastID()) }

// decodeLastPair returns the last two components, which must be numbers.
func (k key) decodeLastPair() (int64, int64) {
	return k[:len(k)-8].decodeLastNumber(), k.decodeLastNumber()
}

// cutString decodes the string at the start of k.
func (k key) cutString() (s string, rest key) {
	before, after, _ := bytes.Cut(k, []byte{0})
	return string(before), after
}

// getUpperBound returns the smallest key that is greater than every key with the prefix k.
func (k key) getUpperBound() key {
	bound := slices.Clone(k)
	for bound[len(bound)-1] == 0xff {
		bound = bound[:len(bound)-1]
	}
	bound[len(bound)-1]++
	return bound
}

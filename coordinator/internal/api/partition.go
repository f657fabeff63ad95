package api

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/backoff"
	"github.com/sluice/sluice/internal/protocol/ids"
	"github.com/sluice/sluice/internal/protocol/payload"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxKeyReadsPerLock bounds the partitions and backlogs that a call reads while it holds the state's lock.
	maxKeyReadsPerLock = 1024
	// maxRankedKeys bounds the search for a queue's busiest keys.
	maxRankedKeys = 100_000
	// WaitJob polls for blocked keys, because another job's failure can block them. The interval is at least
	// minBlockedPollInterval, and blockedPollCostFactor times the duration of the last check.
	minBlockedPollInterval = 200 * time.Millisecond
	blockedPollCostFactor  = 10
)

// preparePartitionKey validates a command's partition settings, and records which fields the key reads.
func (s *queueService) preparePartitionKey(ctx context.Context, command *leasepb.PutQueue) error {
	settings := command.Settings
	if settings == nil {
		return nil
	}
	if err := validation.CheckKeyLimits(settings); err != nil {
		return err
	}
	if settings.GetPartitionKey() != "" {
		key, err := validation.CompilePartitionKey(settings.GetPartitionKey())
		if err != nil {
			return err
		}
		command.PartitionKeyFields = key.ListAllFields()
	}
	if err := s.checkKeyFieldsDeclared(command.Name, settings); err != nil {
		return err
	}
	if !payload.HasPartitionSettings(settings) {
		return nil
	}
	return s.waitForCommandVersion(ctx, lease.Version2, "a partition key")
}

// checkKeyFieldsDeclared rejects a new key or schema if the key would then need a field outside the schema.
func (s *queueService) checkKeyFieldsDeclared(queue string, settings *pb.QueueSettings) error {
	if settings.PartitionKey == nil && settings.Schema == nil {
		return nil
	}
	current, err := s.validators.Get(queue)
	if err != nil {
		return err
	}
	source := *cmp.Or(settings.PartitionKey, new(current.Settings.GetPartitionKey()))
	if source == "" {
		return nil
	}
	key, err := validation.CompilePartitionKey(source)
	if err != nil {
		return err
	}
	declared := current.Schema
	if settings.Schema != nil {
		declared, _ = schema.Parse([]byte(settings.GetSchema())) // valid by now, or empty
	}
	for _, name := range key.Fields() {
		if declared != nil && !slices.Contains(declared.Names(), name) {
			return apierror.InvalidFormula.Errorf("invalid partition key: %v", formula.NewUnknownFieldError(name, declared.Names()))
		}
	}
	return nil
}

// waitForCommandVersion rejects a feature while a member does not support its command version. If all do, the leader
// is about to raise the version, and the call waits for that.
func (s *queueService) waitForCommandVersion(ctx context.Context, version uint32, feature string) error {
	for {
		var current uint32
		s.state.Read(func(v fsm.View) { current = v.CommandVersion })
		if current >= version {
			return nil
		}
		members, err := s.cluster.ListMembers(ctx)
		if err != nil {
			return err
		}
		var outdated []string
		for _, member := range members {
			if member.CommandVersion < version {
				outdated = append(outdated, member.Address)
			}
		}
		if len(outdated) > 0 {
			return apierror.WrongState.Errorf("%s needs command version %d on every coordinator; upgrade or start %s", feature, version, strings.Join(outdated, ", "))
		}
		if !backoff.Sleep(ctx, 10*time.Millisecond) {
			return ctx.Err()
		}
	}
}

// A keyScanner yields partition keys after a given one, from a view of the state.
type keyScanner func(v fsm.View, after string) (iter.Seq[string], error)

func yieldNoKeys(func(string) bool) {}

// scanKeys calls visit for each key after a given one until it returns a cost of 0, and releases the state's lock after
// each maxKeyReadsPerLock of cost.
func scanKeys(ctx context.Context, state fsm.Reader, after string, scan keyScanner, visit func(v fsm.View, key string) (cost int)) error {
	for hasMore := true; hasMore; {
		hasMore = false
		if err := cmp.Or(ctx.Err(), state.TryRead(func(v fsm.View) error {
			keys, err := scan(v, after)
			if err != nil {
				return err
			}
			totalCost := 0
			for after = range keys {
				cost := visit(v, after)
				if totalCost += cost; cost == 0 || totalCost >= maxKeyReadsPerLock {
					hasMore = cost > 0
					break
				}
			}
			return nil
		})); err != nil {
			return err
		}
	}
	return nil
}

func (s *queueService) ListKeys(ctx context.Context, request *pb.ListKeysRequest) (*pb.ListKeysResponse, error) {
	if err := s.leader.WaitForReadBarrier(ctx); err != nil {
		return nil, err
	}
	response, pageSize := new(pb.ListKeysResponse), clampPageSize(request.PageSize, 100, 1000)
	if request.Blocked {
		return response, s.listBlockedKeys(ctx, request, pageSize, response)
	}
	return response, s.listBusiestKeys(ctx, request.Name, pageSize, response)
}

// newQueueKeyScanner returns a keyScanner that calls one of the state's methods on a partitioned queue.
func newQueueKeyScanner(name string, scan func(*lease.State, *lease.Queue, string) iter.Seq[string]) keyScanner {
	return func(v fsm.View, after string) (iter.Seq[string], error) {
		queue, err := v.GetQueue(name)
		if err != nil {
			return nil, err
		}
		if !queue.IsPartitioned() {
			return nil, apierror.WrongState.Errorf("queue %q has no partition key; create a queue with --partition-key", name)
		}
		return scan(v.State, queue, after), nil
	}
}

func (s *queueService) listBlockedKeys(ctx context.Context, request *pb.ListKeysRequest, pageSize int, response *pb.ListKeysResponse) error {
	scanner := newQueueKeyScanner(request.Name, func(state *lease.State, queue *lease.Queue, after string) iter.Seq[string] {
		if queue.Settings.GetContinueAfterFailure() {
			return yieldNoKeys // any number of keys may still have a blocking record, which no longer applies
		}
		return state.ScanBlockedKeys(queue, after)
	})
	return scanKeys(ctx, s.state, request.PageToken, scanner, func(v fsm.View, key string) int {
		status, cost := getKeyStatus(v, lease.PartitionID{Queue: request.Name, Key: key})
		switch {
		case status.BlockedBy == "":
		case len(response.Keys) == pageSize:
			response.NextPageToken = response.Keys[pageSize-1].Key
			return 0
		default:
			response.Keys = append(response.Keys, status)
		}
		return cost
	})
}

func (s *queueService) listBusiestKeys(ctx context.Context, queue string, pageSize int, response *pb.ListKeysResponse) error {
	truncateToBusiestKeys := func() {
		slices.SortFunc(response.Keys, func(a, b *pb.KeyStatus) int {
			return cmp.Or(cmp.Compare(b.Leased, a.Leased), cmp.Compare(b.Ready, a.Ready), cmp.Compare(a.Key, b.Key))
		})
		response.Keys = response.Keys[:min(pageSize, len(response.Keys))]
	}
	defer truncateToBusiestKeys()
	rankedCount, lastKey := 0, ""
	rank := func(v fsm.View, key string) int {
		status, cost := getKeyStatus(v, lease.PartitionID{Queue: queue, Key: key})
		if status.Ready+status.Leased+status.Delayed > 0 || status.BlockedBy != "" {
			response.Keys = append(response.Keys, status)
		}
		if len(response.Keys) >= 4*pageSize {
			truncateToBusiestKeys()
		}
		return cost
	}
	err := scanKeys(ctx, s.state, "", newQueueKeyScanner(queue, (*lease.State).ScanQueueKeys), func(v fsm.View, key string) int {
		if response.Sampled = rankedCount == maxRankedKeys; response.Sampled {
			return 0
		}
		rankedCount, lastKey = rankedCount+1, key
		return rank(v, key)
	})
	if err != nil || !response.Sampled {
		return err
	}

	var leasedKeys []string
	s.state.Read(func(v fsm.View) {
		for id := range v.ListLeasedPartitions() {
			if id.Queue == queue {
				leasedKeys = append(leasedKeys, id.Key)
			}
		}
	})
	slices.Sort(leasedKeys)
	return scanKeys(ctx, s.state, lastKey, func(_ fsm.View, after string) (iter.Seq[string], error) {
		index, _ := slices.BinarySearch(leasedKeys, after+"\x00")
		return slices.Values(leasedKeys[index:]), nil
	}, rank)
}

// getKeyStatus also returns the number of entries that it read.
func getKeyStatus(v fsm.View, id lease.PartitionID) (status *pb.KeyStatus, cost int) {
	status = &pb.KeyStatus{Key: id.Key}
	queue, err := v.GetQueue(id.Queue)
	partition := v.GetPartition(id)
	if err != nil || partition == nil {
		return status, 1
	}
	counts := v.CountPartitionRecords(partition)
	status.Ready, status.Leased, status.Delayed = counts.Ready, counts.Leased, counts.Delayed
	if v.IsBlocked(queue, partition) {
		status.BlockedBy = ids.FormatRecord(ids.FormatJob(partition.BlockingJob), partition.BlockingRow)
	}
	if partition.HoldUntil > time.Now().UnixNano() {
		status.HoldEndTime = convertTimeToProto(partition.HoldUntil)
	}
	return status, 1 + len(partition.Jobs)
}

// waitUntilEndedOrBlocked returns once a job is not running, a standing job has caught up, or isBlocked.
// timeout does not interrupt a scan of the keys: a caller with a short one would never learn that many keys are blocked.
func (s *jobService) waitUntilEndedOrBlocked(callContext context.Context, jobID uint64, timeout time.Duration) (isBlocked bool, err error) {
	ctx, cancelWait := context.WithTimeout(callContext, timeout)
	defer cancelWait()
	hasEnded := func(job *lease.Job) bool {
		return job.State != lease.Uploading && job.State != lease.Running || job.Standing && lease.CountUnfinished(job.Counts) == 0
	}
	var isOrdered bool
	err = s.leader.WaitForJob(ctx, jobID, func(job *lease.Job) bool {
		isOrdered = job.IsOrdered && !hasEnded(job)
		return isOrdered || hasEnded(job)
	})
	for err == nil && isOrdered {
		startTime := time.Now()
		if isBlocked, err = s.isJobBlocked(callContext, jobID); isBlocked || err != nil {
			break
		}
		pollContext, cancel := context.WithTimeout(ctx, max(minBlockedPollInterval, blockedPollCostFactor*time.Since(startTime)))
		err = s.leader.WaitForJob(pollContext, jobID, hasEnded)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			break
		}
		err = ctx.Err()
	}
	return isBlocked, err
}

// isJobBlocked reports whether a running job has unfinished records, and failed records block the keys of them all.
func (s *jobService) isJobBlocked(ctx context.Context, jobID uint64) (bool, error) {
	var job *lease.Job
	var blockedCount, unfinishedCount int64
	err := scanKeys(ctx, s.state, "", func(v fsm.View, after string) (_ iter.Seq[string], err error) {
		if job, err = v.GetJob(jobID); err != nil {
			return nil, err
		}
		if job.State != lease.Running || job.Counts.Leased > 0 || job.BulkOperation != nil {
			blockedCount = 0
			return yieldNoKeys, nil
		}
		unfinishedCount = lease.CountUnfinished(job.Counts)
		return v.ScanBacklogKeys(job, after), nil
	}, func(v fsm.View, key string) int {
		count := v.CountUnfinishedInJob(job, key)
		if count > 0 && !v.IsBlocked(job.Queue, v.GetPartition(lease.PartitionID{Queue: job.QueueName, Key: key})) {
			blockedCount = 0
			return 0
		}
		blockedCount += count
		return 1
	})
	// The counts differ if a record was added or retried behind the scan, while it did not hold the lock.
	return err == nil && blockedCount > 0 && blockedCount == unfinishedCount, err
}

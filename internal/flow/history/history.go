// Package history records each run of a dropped file, and detects duplicates, partial
// deliveries and conflicting versions. The same logic runs on a coordinator's
// catalog and, without a cluster, on a directory.
package history

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/rowsample"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A Store holds values under ordered keys.
type Store interface {
	// Get returns an entry with a nil Value if key is absent.
	Get(key string) (Entry, error)
	List(prefix, after string, limit int) ([]Entry, error)
	// Put writes entries in order, and deletes those with a nil Value. A store with concurrent
	// writers rejects them all unless each key still has the entry's Version.
	Put(ctx context.Context, entries ...Entry) error
}

// An Entry is a value with the version at which it was read.
type Entry struct {
	Key     string
	Value   []byte
	Version uint64
}

// Keys are stored on disk: a change here needs a migration.
const (
	runPrefix      = "file/run/"      // the id with each digit d as 9-d, so the newest sorts first: a File
	planPrefix     = "file/plan/"     // the hash in a stored File's Definitions: the YAML
	receiptPrefix  = "file/last/"     // a hash of inbox, name and content: the receipt of the last run that was not a duplicate
	waitingPrefix  = "file/waiting/"  // a hash of the inbox, "/", the id: the id
	failurePrefix  = "file/failure/"  // a hash of inbox and name, "/", the id: the summary of an unresolved failure
	deliveryPrefix = "file/delivery/" // as failurePrefix: the summary of a done run that followed an unresolved failure
	indexedKey     = "file/indexed"   // present once the failure index covers every run
)

const (
	redeliverySuffix = "-again" // marks the DeliveryId of a retry with again
	maxRunBytes      = 64 << 10
)

// Limits on the rejected rows in a stored run. The rejects file has all of them, untruncated.
const (
	MaxRejects    = 20
	MaxFieldBytes = 128
	MaxCauseBytes = 512
)

func isOversize(r *pb.FileReject) bool {
	return len(r.GetField()) > MaxFieldBytes || len(r.GetCause()) > MaxCauseBytes
}

// IDPattern is the regular expression for a run's id.
const IDPattern = `\d{8}-\d{6}-\d{10}`

var idRegexp = regexp.MustCompile(`^` + IDPattern + `$`)

// IsID reports whether text has the form of a run's id.
func IsID(text string) bool { return idRegexp.MatchString(text) }

// NewID returns a run id: now in UTC to the microsecond, followed by four random digits.
func NewID(now time.Time) string {
	return fmt.Sprintf("%s-%06d%04d", now.UTC().Format("20060102-150405"), now.Nanosecond()/1000, rand.N(10000))
}

func buildRunKey(id string) string {
	return runPrefix + strings.Map(func(r rune) rune {
		if r == '-' {
			return r
		}
		return '9' - (r - '0')
	}, id)
}

func hashParts(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:16])
}

func buildReceiptKey(f *pb.File) string {
	return receiptPrefix + hashParts(f.InboxId, f.Name, f.Sha256)
}
func buildWaitingKey(f *pb.File) string { return waitingPrefix + hashParts(f.InboxId) + "/" + f.Id }

// HasEnded reports whether a run is done, failed or a duplicate.
func HasEnded(f *pb.File) bool { return f.GetState() > pb.FileState_FILE_STATE_RUNNING }

// A History reads and updates the runs in a Store.
type History struct{ Store Store }

// loadRun returns a run with Definitions as a hash, or nil if it does not exist.
func (h History) loadRun(id string) (*pb.File, Entry, error) {
	if !IsID(id) {
		return nil, Entry{}, apierror.InvalidRequest.Errorf("invalid run id %q; sluice file list shows the ids", id)
	}
	return h.loadEntry(buildRunKey(id))
}

// loadEntry returns the File that is stored under key, or nil.
func (h History) loadEntry(key string) (*pb.File, Entry, error) {
	entry, err := h.Store.Get(key)
	if err != nil || entry.Value == nil {
		return nil, entry, err
	}
	f := new(pb.File)
	return f, entry, proto.Unmarshal(entry.Value, f)
}

// Get returns a run with its definitions.
func (h History) Get(_ context.Context, id string) (*pb.File, error) {
	f, _, err := h.loadRun(id)
	if err != nil {
		return nil, err
	} else if f == nil {
		return nil, apierror.NotFound.Errorf("run %s is not in the file history", id)
	}
	return h.attachDefinitions(f)
}

func (h History) attachDefinitions(f *pb.File) (*pb.File, error) {
	if f.Definitions == "" {
		return f, nil
	}
	planEntry, err := h.Store.Get(planPrefix + f.Definitions)
	f.Definitions = string(planEntry.Value)
	return f, err
}

// Record stores a watcher's update of a run, and returns the resulting run. A run keeps the definitions
// and start time of its first update. An update with no DeliveryId starts the run: the result
// has state DUPLICATE or FAILED if it must deliver nothing, and the watcher then ends it in that state.
func (h History) Record(ctx context.Context, update *pb.File) (*pb.File, error) {
	stored, entry, err := h.loadRun(update.GetId())
	if err != nil {
		return nil, err
	} else if HasEnded(stored) && (!update.Modified || stored.State == pb.FileState_FILE_STATE_FAILED) {
		return h.attachDefinitions(stored)
	} else if err := validateUpdate(update); err != nil {
		return nil, err
	} else if HasEnded(stored) {
		return h.recordModification(ctx, entry, stored, update)
	}
	f, batch := proto.CloneOf(update), &batch{store: h.Store}
	f.OriginId = stored.GetOriginId()
	if stored.GetState() == pb.FileState_FILE_STATE_RUNNING {
		f.Route, f.Version, f.Definitions, f.StartTime = stored.Route, stored.Version, stored.Definitions, stored.StartTime
	} else if f.Definitions != "" {
		f.Definitions = hashParts(update.Definitions)
		batch.set(planPrefix+f.Definitions, []byte(update.Definitions))
	}
	state := f.State
	if HasEnded(f) {
		err = h.endRun(ctx, batch, f)
	} else if f.DeliveryId == "" {
		state, err = h.startRun(f, stored)
	}
	if err != nil {
		return nil, err
	}
	batch.setRun(entry, f)
	if err := batch.commit(ctx); err != nil {
		return nil, err
	}
	f.State = state
	return h.attachDefinitions(f)
}

func validateUpdate(update *pb.File) error {
	switch {
	case update.State < pb.FileState_FILE_STATE_RUNNING || update.State > pb.FileState_FILE_STATE_DUPLICATE || update.Name == "":
		return apierror.InvalidRequest.Errorf("invalid run %s: expected a name and the state RUNNING, DONE, FAILED or DUPLICATE", update.Id)
	case len(update.Definitions) > flow.MaxBytes || proto.Size(update)-len(update.Definitions) > maxRunBytes:
		return apierror.LimitReached.Errorf("run %s exceeds the limit of %d bytes, or of %d bytes of definitions", update.Id, maxRunBytes, flow.MaxBytes)
	case len(update.Rejects) > MaxRejects || slices.ContainsFunc(update.Rejects, isOversize):
		return apierror.LimitReached.Errorf("run %s exceeds the limit of %d rejects, each with a field of %d bytes and a cause of %d bytes", update.Id, MaxRejects, MaxFieldBytes, MaxCauseBytes)
	case max(len(update.RowSample.GetHashes()), len(update.RowSample.GetFirstField().GetHashes())) > rowsample.MaxHashes || update.RowSample.GetFirstField().GetFirstField() != nil:
		return apierror.LimitReached.Errorf("run %s exceeds the limit of %d hashes in row_sample", update.Id, rowsample.MaxHashes)
	}
	return nil
}

// endRun adds the index changes for a run that has ended to batch.
func (h History) endRun(ctx context.Context, batch *batch, f *pb.File) error {
	if f.State != pb.FileState_FILE_STATE_DUPLICATE && f.DeliveryId != "" {
		batch.setFile(buildReceiptKey(f), buildReceipt(f))
	}
	batch.set(buildWaitingKey(f), nil)
	if f.State == pb.FileState_FILE_STATE_FAILED {
		batch.indexFailure(f)
		return nil
	} else if f.RowSample != nil {
		batch.setFile(buildIndexKey(deliveryPrefix, f), buildSummary(f))
	}
	return h.resolveFailures(ctx, f)
}

// recordModification fails a done or duplicate run. The receipt stays, because the content that was read was delivered.
func (h History) recordModification(ctx context.Context, entry Entry, f, update *pb.File) (*pb.File, error) {
	f.State, f.Modified, f.RequiresAgain = pb.FileState_FILE_STATE_FAILED, true, true
	f.Error, f.Path, f.RowSample = update.Error, update.Path, update.RowSample
	batch := &batch{store: h.Store}
	batch.indexFailure(f)
	batch.setRun(entry, f)
	if err := batch.commit(ctx); err != nil {
		return nil, err
	}
	return h.attachDefinitions(f)
}

// buildReceipt returns the fields of an ended run that startRun needs. Prune keeps receipts.
func buildReceipt(f *pb.File) *pb.File {
	if f.State == pb.FileState_FILE_STATE_DONE {
		return &pb.File{Id: f.Id, State: f.State}
	}
	return &pb.File{Id: f.Id, State: f.State, OriginId: f.OriginId, DeliveryId: f.DeliveryId, Outputs: f.Outputs, RequiresAgain: f.RequiresAgain}
}

// startRun links f to the last run with its name and content. It returns
// RUNNING if f may deliver, and otherwise the state in which f must end.
func (h History) startRun(f, stored *pb.File) (pb.FileState, error) {
	f.DeliveryId, f.EarlierId, f.Outputs = f.Id, stored.GetEarlierId(), nil
	failures, err := h.Store.List(buildIndexPrefix(failurePrefix, f), "", 1)
	if err != nil {
		return 0, err
	}
	f.SampleRequired = len(failures) > 0 && f.RowSample == nil
	if isRedelivery(stored) {
		f.DeliveryId = stored.DeliveryId
		return pb.FileState_FILE_STATE_RUNNING, nil
	}
	earlier, _, err := h.loadEntry(buildReceiptKey(f))
	if err != nil {
		return 0, err
	}
	if earlier.GetState() == pb.FileState_FILE_STATE_DONE {
		f.EarlierId = earlier.Id
		return pb.FileState_FILE_STATE_DUPLICATE, nil
	} else if earlier != nil {
		f.EarlierId, f.OriginId = earlier.Id, cmp.Or(f.OriginId, getOriginID(earlier))
	}
	if f.Error, err = h.findConflict(f, stored, earlier); f.Error != "" || err != nil {
		f.RequiresAgain = true
		return pb.FileState_FILE_STATE_FAILED, err
	}
	if earlier != nil {
		f.DeliveryId, f.Outputs = earlier.DeliveryId, earlier.Outputs
	}
	return pb.FileState_FILE_STATE_RUNNING, nil
}

// isRedelivery reports whether f is a retry that was requested with again.
func isRedelivery(f *pb.File) bool { return f.GetDeliveryId() == f.GetId()+redeliverySuffix }

// HasStarted reports whether a watcher has read the run's file. It is false for a retry that failed to find it.
func HasStarted(f *pb.File) bool { return f.StartTime != nil || f.EarlierId == "" }

// Retry stores a new WAITING run of the file of run id, for a watcher of its inbox to start.
// If an equal retry is pending, it returns that one.
func (h History) Retry(ctx context.Context, id string, again bool, now time.Time) (*pb.File, error) {
	earlier, err := h.Get(ctx, id)
	if err == nil && HasEnded(earlier) && !HasStarted(earlier) {
		id = earlier.EarlierId // the run that has the file's hash
		earlier, err = h.Get(ctx, id)
	}
	switch {
	case err != nil:
		return nil, err
	case !HasEnded(earlier):
		return nil, apierror.WrongState.Errorf("run %s of %s has not ended; retry it after it has", id, earlier.Name)
	case again:
	case earlier.State != pb.FileState_FILE_STATE_FAILED:
		return nil, apierror.WrongState.Errorf("%s was already delivered; use --again to deliver all its rows to every target again", earlier.Name)
	case earlier.ResolvedById != "":
		return nil, apierror.WrongState.Errorf("run %s of %s was resolved by run %s, so a retry may duplicate rows; use --again to deliver it to every target", id, earlier.Name, earlier.ResolvedById)
	case earlier.RequiresAgain:
		return nil, apierror.WrongState.Errorf("a target may hold rows of another version of %s, so a retry may duplicate them; delete those rows, then use --again to deliver it to every target", earlier.Name)
	}
	pending, err := h.listPendingRetries(earlier.InboxId)
	if err != nil {
		return nil, err
	}
	for _, f := range pending {
		if f.EarlierId == id && isRedelivery(f) == again {
			return h.attachDefinitions(f)
		}
	}
	f := &pb.File{
		Id: NewID(now), Name: earlier.Name, State: pb.FileState_FILE_STATE_WAITING,
		Inbox: earlier.Inbox, InboxId: earlier.InboxId, Path: earlier.Path, EarlierId: id, OriginId: getOriginID(earlier),
	}
	if again {
		f.DeliveryId = f.Id + redeliverySuffix
	}
	batch := &batch{store: h.Store}
	batch.set(buildWaitingKey(f), []byte(f.Id))
	batch.setRun(Entry{Key: buildRunKey(f.Id)}, f)
	return f, batch.commit(ctx)
}

package cause

import "github.com/sluice/sluice/internal/protocol/apierror"

type message struct {
	// reason is zero for a code that is never the error of a call.
	reason apierror.Reason
	format string
}

// messages holds the text that users read. It is not replicated, so it can be reworded in any release.
// Advice that names a CLI command belongs in Hints.
var messages = map[Code]message{
	JobNotFound:               {apierror.NotFound, "no job %s"},
	QueueNotFound:             {apierror.NotFound, "no queue %q"},
	UploadNotFound:            {apierror.NotFound, "upload %s was cancelled, replaced or abandoned; submit again"},
	RecordNotFound:            {apierror.NotFound, "no record %s/%s: the job has %s rows"},
	RecordDeleted:             {apierror.NotFound, "record %s/%s is done and was deleted"},
	ErrorGroupNotFound:        {apierror.NotFound, "job %s has no error group %q"},
	QueueExists:               {apierror.AlreadyExists, "queue %q exists"},
	TooManyQueues:             {apierror.LimitReached, "queue %q would exceed the limit of %s queues; delete unused queues"},
	TooManyIndexes:            {apierror.LimitReached, "queue %q would have %s indexes; the limit is %s"},
	QueueHasJobs:              {apierror.WrongState, "queue %q still has jobs (%s); delete them first"},
	UniqueFieldFixed:          {apierror.WrongState, "queue %q has jobs, so its unique field cannot change; delete them or use a new queue"},
	NoUniqueField:             {apierror.WrongState, "queue %q has no unique field to upsert by"},
	UploadCommitted:           {apierror.WrongState, "job %s is committed and accepts no more records"},
	UploadRowGap:              {apierror.InvalidRequest, "upload %s expected first_row %s, got %s"},
	UploadRowCount:            {apierror.InvalidRequest, "upload %s has %s rows, not %s"},
	JobUploading:              {apierror.WrongState, "job %s is still uploading"},
	JobFinished:               {apierror.WrongState, "job %s is finished"},
	JobCancelled:              {apierror.WrongState, "job %s is cancelled"},
	JobUnfinished:             {apierror.WrongState, "job %s has %s unfinished records; cancel it first"},
	JobBulkInProgress:         {apierror.WrongState, "job %s has a retry, cancellation or upsert in progress; try again when it has finished"},
	JobPreparing:              {apierror.WrongState, "job %s has a cancellation or upsert in progress; try again when it has finished"},
	BlockOutOfRange:           {apierror.InvalidRequest, "job %s has blocks 1 to %s, not %s to %s"},
	RecordLeased:              {apierror.WrongState, "record %s/%s is leased; its holder must release it first"},
	RecordUnreadable:          {apierror.WrongState, "record %s/%s could not be read, so there is nothing to run"},
	RecordNotRetryable:        {apierror.WrongState, "record %s/%s is not failed, delayed or cancelled"},
	SavedFieldsTooLarge:       {apierror.InvalidRecord, "the saved fields of record %s/%s would exceed the limit of 1 MiB"},
	LeaseSavesTooLarge:        {apierror.LimitReached, "the saved fields of the records in lease %s would exceed %s MiB in total; release some of its records, or lease fewer at a time"},
	UniqueFieldChanged:        {apierror.InvalidRecord, "%s is the unique field of queue %q and cannot change; delete the record and add another"},
	UniqueValueRepeated:       {apierror.AlreadyExists, "%s %.80q occurs twice, and queue %q keeps it unique"},
	UniqueValueRepeatsRow:     {apierror.AlreadyExists, "%s %.80q repeats %s, and queue %q keeps it unique"},
	UniqueValueInUpload:       {apierror.AlreadyExists, "%s %.80q is also in row %s of upload %s, and queue %q keeps it unique"},
	UniqueValueTaken:          {apierror.AlreadyExists, "%s %.80q is taken by record %s/%s"},
	UniqueValueLostToUpsert:   {apierror.AlreadyExists, "an upsert took one of its unique values meanwhile; submit again"},
	UniqueConflictAt:          {apierror.AlreadyExists, "%s: %s"},
	UniqueConflict:            {0, "the unique field is taken"},
	AtLine:                    {0, "line %s"},
	AtRow:                     {0, "row %s"},
	LeaseEnded:                {apierror.LeaseEnded, "lease %s has ended (it expired, was released or was cancelled); another holder may have its records"},
	RecordNotInLease:          {apierror.LeaseEnded, "lease %s does not hold record %s/%s, or has already released it"},
	ResultsWithoutRecordID:    {apierror.InvalidRequest, "an outcome with a chunk of results needs the record_id of its first row"},
	EmitFromManyRecords:       {apierror.InvalidRequest, "an outcome that emits must name one record, not %s"},
	OutcomeTooLarge:           {apierror.LimitReached, "%s bytes for each of %s records exceeds 3 MiB; name fewer records at a time"},
	OutcomeRejected:           {0, "its outcome was rejected"},
	LeaseExpired:              {0, "the lease expired before the record was released"},
	AgentLost:                 {0, "its agent crashed or stopped responding while it ran this record in isolation"},
	OtherCauses:               {0, "other causes"},
	PartitionKeyFixed:         {apierror.WrongState, "queue %q has jobs, so its partition key and order cannot change; delete them or use a new queue"},
	NoPartitionKey:            {apierror.InvalidRequest, "queue %q has no partition key, so it cannot be ordered or have limits for each key; set one"},
	QueueNotOrdered:           {apierror.InvalidRequest, "queue %q is not ordered, so a failure blocks no key; remove continue_after_failure, or set ordered"},
	OrderedConcurrency:        {apierror.InvalidRequest, "queue %q is ordered, so each key runs one record at a time; remove the higher cap for keys, or do not set ordered"},
	TooManyKeyOverrides:       {apierror.LimitReached, "queue %q would have limits for more than %s named keys; remove some, or move those keys to another queue"},
	AdmissionWithPartitionKey: {apierror.InvalidRequest, "queue %q has a partition key, so a watermark, block interval or canary would make one key wait for another's rows; limit the job with a cap or a rate, and pause it on errors"},
	UpsertWithPartitionKey:    {apierror.InvalidRequest, "an upsert could change the partition key of a record in queue %q; submit without upsert, or derive the key from the unique field alone"},
	PartitionKeyReplaced:      {apierror.Conflict, "the partition key of queue %q changed during the call; send the records again"},
	PartitionKeyFieldChanged:  {apierror.InvalidRecord, "%s is part of the partition key of queue %q and cannot change; delete the record and add another"},
	CatalogConflict:           {apierror.Conflict, "%s was modified concurrently; read it again and retry the change"},
	SessionEnded:              {apierror.SessionEnded, "the session has ended, so the outcome of any earlier attempt is unknown"},
	CallForgotten:             {apierror.InvalidRequest, "call %s is below its session's forget_below"},
	TooManyResponses:          {apierror.LimitReached, "the session stores %s responses, which is the limit; raise forget_below"},
}
